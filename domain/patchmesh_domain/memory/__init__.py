"""Long-term memory: a lesson from each of a repository's tasks, for the researchers of later ones.

It is stored, so a struct may gain a field with a default, but may change in no other way.
"""

from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

from patchmesh_domain.events import FORMAT, Status
from patchmesh_domain.spend.amounts import Tokens

# Together these keep a repository's memory within one message.
MAX_LESSONS = 100
MAX_LESSON_BYTES = 4096
MAX_FORGOTTEN = 1000


class Lesson(Struct, frozen=True):
    """What is remembered of one task that has ended."""

    id: str  # the task's id
    title: str
    flow: str
    outcome: Status
    ended: float
    log_seq: int  # the task's id
    tokens: Tokens = Tokens()
    plan: tuple[str, ...] = ()
    revisions: tuple[str, ...] = ()  # the findings and failed checks that sent work back
    files: tuple[str, ...] = ()
    words: tuple[str, ...] = ()  # the keywords that it is matched by


class Memory(Struct, frozen=True):
    """All the lessons of one repository, and a record of those that the user deleted.

    Deletions are remembered so that a redelivered signal or a follow-up cannot store a lesson
    again.
    """

    lessons: tuple[Lesson, ...] = ()  # newest first
    # Each deleted lesson's task id and end time, oldest deletion first.
    forgotten: tuple[tuple[str, float], ...] = ()
    # The latest end time among the deletions that were dropped from that list.
    forgotten_up_to: float = 0
    format: int = FORMAT

    def learn(self, lesson: Lesson) -> "Memory":
        """Return the memory with the lesson added, unless it is outdated or was deleted."""
        others = [known for known in self.lessons if known.id != lesson.id]
        if (
            lesson.id in dict(self.forgotten)
            or lesson.ended <= self.forgotten_up_to
            or any(k.id == lesson.id and k.log_seq > lesson.log_seq for k in self.lessons)
        ):
            return self
        lessons = sorted([lesson, *others], key=lambda known: (known.ended, known.id), reverse=True)
        return replace(self, lessons=tuple(lessons[:MAX_LESSONS]))

    def forget(self, tasks: Collection[str]) -> "Memory":
        """Return the memory without these tasks' lessons."""
        gone = [*self.forgotten, *((k.id, k.ended) for k in self.lessons if k.id in tasks)]
        passed = [ended for _, ended in gone[:-MAX_FORGOTTEN]]
        return Memory(
            tuple(known for known in self.lessons if known.id not in tasks),
            tuple(gone[-MAX_FORGOTTEN:]),
            max([self.forgotten_up_to, *passed]),
        )


def describe_lesson(lesson: Lesson) -> str:
    facts = f"{lesson.outcome}, {lesson.flow} flow, {lesson.tokens.total:,} tokens"
    lines = [f"{lesson.id}: {lesson.title} ({facts})"]
    lines += [f"  Plan step: {step}" for step in lesson.plan]
    lines += [f"  Sent back by {cause}" for cause in lesson.revisions]
    lines += [f"  Changed: {', '.join(lesson.files)}"] if lesson.files else []
    return "\n".join(lines)
