"""What went wrong in a task, read from its steps."""

from collections.abc import Iterator

from patchmesh_domain.events import COMPLETE
from patchmesh_domain.settings.flows import traits_of
from patchmesh_domain.task.evidence import Evidence, some
from patchmesh_domain.task.project import Project
from patchmesh_domain.task.results import CodeReport, Failed, Finished, Result, Review, Stopped
from patchmesh_domain.task.state import StepState, Task
from patchmesh_domain.team.reports import ModuleReport, QaReport
from patchmesh_domain.text import clip, headline

UNDESCRIBED = "Look back on this repository's tasks"  # a retrospective's text, if it is given none
_MAX_CHARACTERS = 1000


def setbacks(task: Task) -> Iterator[tuple[str, str]]:
    """Each time that work was sent back: the step that did it, and why."""
    steps = task.standing()
    last_edit = {step.round: step.place for step in steps if _is_edit(step)}
    for step in steps:
        # Failures that nobody was asked to mend, in a task that was accepted, were old ones.
        held_up = step.place < last_edit.get(step.round, 0) or task.outcome.status not in COMPLETE
        if held_up or not isinstance(step.result, Evidence):
            yield from ((step.name, text) for text in _objections(step.role, step.result))


def incidents(task: Task) -> dict[str, str]:
    """By ids that say where each is recorded: the task, and a step or a reply."""
    project, text = task.latest(Project), task.request.text
    if project and traits_of(project.settings.flow).is_advisory:
        described = clip(f"The person describes this: {text}", 10 * _MAX_CHARACTERS)
        return {} if text == UNDESCRIBED else {f"{task.id[:8]}/described": described}
    found: dict[str, list[str]] = {}
    for name, why in setbacks(task):
        found.setdefault(name, []).append(why)
    for step in task.standing():
        if isinstance(step.result, Failed | Stopped):
            found[step.name] = [f"the {step.role} stopped: {step.result.detail}"]
    if rewound := [step.name for step in task.steps.values() if step.hidden]:
        found["rewind"] = [f"the person threw away {some(rewound)}"]
    for number, reply in enumerate(task.replies, 1):
        found[f"reply-{number}"] = [f"the person answered or added: {reply}"]
    about = f"In {headline(text)!r} ({task.outcome.status}),"
    return {
        f"{task.id[:8]}/{place}": clip(" ".join([about, *texts]), _MAX_CHARACTERS)
        for place, texts in found.items()
    }


def _objections(role: str, result: Result | None) -> Iterator[str]:
    match result:
        case Finished(report=Review(verdict="revise" | "reject", findings=findings)):
            yield from (f"the {role}: {finding}" for finding in findings)
        case Finished(report=CodeReport(plan_problem=problem)) if problem:
            yield f"the {role}, of the plan: {problem}"
        case Finished(report=ModuleReport(spec_problem=problem)) if problem:
            yield f"the {role}, of the specification: {problem}"
        case Finished(report=QaReport(verdict="bug" | "spec_problem") as report):
            yield f"{role}, of a {report.verdict}: {report.summary}"
        case Finished(team_documents=team_documents) if team_documents and role == "doc-sync":
            yield from (f"{role}, of the PRD: {question}" for question in team_documents.questions)
        case Evidence():
            for check in result.reports:
                if not check.green and (check.check.kind == "test" or check.regressed):
                    tests = some(check.broken or check.still_failing, 3)
                    yield f"the checks: `{headline(check.check.command)}` failed {tests}"


def _is_edit(step: StepState) -> bool:
    result = step.result
    return isinstance(result, Finished) and isinstance(result.report, CodeReport | ModuleReport)
