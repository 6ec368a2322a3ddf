"""What is kept of a repository's tasks. It is stored: a field may be added, with a default."""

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
    id: str  # the task's
    title: str
    flow: str
    outcome: Status
    ended: float
    log_seq: int  # the position in the task's log that it reflects
    tokens: Tokens = Tokens()
    plan: tuple[str, ...] = ()
    revisions: tuple[str, ...] = ()  # the findings and failed checks that sent work back
    files: tuple[str, ...] = ()
    words: tuple[str, ...] = ()  # what it is found by


class Memory(Struct, frozen=True):
    lessons: tuple[Lesson, ...] = ()  # newest first
    forgotten: tuple[tuple[str, float], ...] = ()  # each task's id and end, in order of deletion
    forgotten_up_to: float = 0  # the latest end among the deletions that no longer fit
    format: int = FORMAT

    def learn(self, lesson: Lesson) -> "Memory":
        """A repeat, a late copy and a forgotten task all change nothing."""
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
