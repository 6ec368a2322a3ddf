"""Builds a task's lesson from its steps, with no model call."""

from collections.abc import Iterable
from itertools import islice

import msgspec
from msgspec.structs import replace

from patchmesh_domain.events import ACTIVE
from patchmesh_domain.memory import MAX_LESSON_BYTES, Lesson
from patchmesh_domain.memory.incidents import setbacks
from patchmesh_domain.memory.relevance import keywords, topic
from patchmesh_domain.settings.flows import traits_of
from patchmesh_domain.task.plans import Plan, PlanStep
from patchmesh_domain.task.project import Project
from patchmesh_domain.task.results import Delivered, Finished, Specification
from patchmesh_domain.task.state import Task
from patchmesh_domain.text import headline, list_names

_MAX_ITEMS = 30
_MAX_LINE = 240


def lesson_of(task: Task) -> Lesson | None:
    """Return the lesson of a task that has ended, or None if it has nothing to teach.

    Reviews, retrospectives and tasks in which no agent finished a step have none.
    """
    if task.outcome.status in (*ACTIVE, "waiting") or task.request.review:
        return None
    project, done = task.latest(Project), list(task.results(Finished))
    if project is None or not done or traits_of(project.settings.flow).is_advisory:
        return None
    reports = [finished.report for finished in reversed(done)]
    plans = [report for report in reports if isinstance(report, Plan)]
    specification = next((r for r in reports if isinstance(r, Specification)), None)
    delivered = task.latest(Delivered)
    paths = [f.path for f in delivered.stat] if delivered else [p for d in done for p in d.paths]
    summary = task.summary()
    lesson = Lesson(
        id=task.id,
        title=summary.title,
        flow=project.settings.flow,
        outcome=task.outcome.status,
        ended=max(step.ended_at or 0 for step in task.steps.values()),
        log_seq=task.seq,
        tokens=summary.spend.tokens,
        plan=_lines(_shape(step) for plan in plans[:1] for step in plan.steps),
        revisions=_lines(text for _, text in setbacks(task)),
        files=_lines(paths),
        words=keywords(topic(task.request.text, task.replies, specification)),
    )
    return _within_size(lesson)


def _shape(step: PlanStep) -> str:
    after = f", after {list_names(step.needs, 5)}" if step.needs else ""
    return f"{step.id} ({step.role}{after}): {headline(step.title)}"


def _lines(texts: Iterable[str]) -> tuple[str, ...]:
    lines = (headline(" ".join(text[: 8 * _MAX_LINE].split()), _MAX_LINE) for text in texts)
    return tuple(islice(dict.fromkeys(lines), _MAX_ITEMS))


def _within_size(lesson: Lesson) -> Lesson:
    """Drop items from the lesson's longest lists until it fits in `MAX_LESSON_BYTES`."""
    while len(msgspec.json.encode(lesson)) > MAX_LESSON_BYTES:
        lists = {name: getattr(lesson, name) for name in ("plan", "revisions", "files", "words")}
        longest = max(lists, key=lambda name: len(msgspec.json.encode(lists[name])))
        lesson = replace(lesson, **{longest: lists[longest][:-1]})
    return lesson
