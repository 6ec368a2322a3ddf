"""Builds the JSON from which the web page draws one task."""

import sys
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from patchmesh.server.page.graph import Node, graph
from patchmesh_domain import events as ev
from patchmesh_domain.errors import UsageError
from patchmesh_domain.settings.callers import Caller
from patchmesh_domain.settings.flows import EXECUTOR, INDEXER
from patchmesh_domain.task.evidence import CheckReport, Evidence
from patchmesh_domain.task.evidence_text import (
    describe_check,
    describe_outcome,
    missing_evidence,
    ran_no_test,
)
from patchmesh_domain.task.project import Project
from patchmesh_domain.task.results import Finding, Finished, Review
from patchmesh_domain.task.state import StepState, Task
from patchmesh_domain.team.reports import FAULTLESS, QaReport
from patchmesh_domain.text import headline
from patchmesh_observability.reports.current_evidence import current_evidence, waivers_for
from patchmesh_observability.reports.step_summary import summarize
from patchmesh_observability.reports.task_report import StepReport, TaskReport


class StepSpan(NamedTuple):
    """A step's times, in seconds since the first step was queued, not counting idle time."""

    queued: float
    started: float
    ended: float


class Bar(Struct):
    """One step on the timeline. `gist` summarizes its result; `sent_back` marks an objection."""

    step: StepReport
    is_agent: bool
    gist: str
    sent_back: bool
    lacks_evidence: bool
    queued: float
    started: float
    ended: float


class Opinion(Struct):
    """The verdict and findings of one review step."""

    step: str
    role: str
    verdict: str
    findings: list[Finding]
    current: bool  # whether its line numbers refer to the task's current commit


class CheckView(Struct):
    """One check's report, with the lines that describe it."""

    report: CheckReport
    status: str  # "passed", "failed", or "unverified" if it passed with no test or only some
    outcome: str
    lines: list[str]


class CheckRunView(Struct):
    """The checks of one commit. `current` marks those of the task's current commit."""

    step: str
    commit: str
    current: bool
    checks: list[CheckView]


class Overview(Struct):
    """Everything that the page shows for a task, apart from its diff and its agents' turns."""

    report: TaskReport
    whole_evidence: list[str]  # the text of each line of `report.evidence`, with its whole lists
    title: str
    seq: int
    active: bool
    pause: str | None
    orders: list[str]  # the commands that the caller can send now
    replies: list[str]
    graph: list[Node]
    timeline: list[Bar]
    opinions: list[Opinion]
    check_runs: list[CheckRunView]


def overview(task: Task, report: TaskReport, caller: Caller, now: float) -> Overview:
    """Return the page's view of a task, as this caller may see it."""
    reported, bars = {step.id: step for step in report.steps}, list[Bar]()
    for name, span in spans(task.steps.values(), now).items():
        step = task.steps[name]
        if bars and isinstance(step.result, Project):
            continue  # a team reads the repository again before each of its moves
        is_agent = step.role not in (EXECUTOR, INDEXER)
        gist = headline(summarize(step.result), 200)
        marks = _is_objection(task, step), _lacks_evidence(task, step)
        bars.append(Bar(reported[name], is_agent, gist, *marks, *span))
    return Overview(
        report,
        [line.text for line in current_evidence(task).lines(sys.maxsize)],
        headline(task.request.text, 160),
        task.seq,
        task.outcome.status in ev.ACTIVE,
        task.outcome.pause,
        _possible_commands(task) if caller.operator or caller.name == task.owner else [],
        task.replies,
        graph(task),
        bars,
        _opinions(task, report),
        _check_runs(task),
    )


def spans(steps: Iterable[StepState], now: float) -> dict[str, StepSpan]:
    """Return each step's span. Time with no open step, as when the task waits, is left out."""
    by_name, idle, busy_until = {}, 0.0, 0.0
    for step in sorted(steps, key=lambda step: step.queued_at):
        # The times come from several machines' clocks, so they are forced into order.
        ended = max(step.ended_at or now, step.queued_at)
        started = min(max(step.started_at or ended, step.queued_at), ended)
        # For the first step the gap is its whole timestamp, which moves the origin to zero.
        idle += max(0, step.queued_at - busy_until)
        busy_until = max(busy_until, ended)
        by_name[step.name] = StepSpan(step.queued_at - idle, started - idle, ended - idle)
    return by_name


def _possible_commands(task: Task) -> list[str]:
    status = task.outcome.status
    commands: dict[str, ev.Command] = {"reply": ev.Replied("")}
    commands["approve"] = ev.Approved(task.outcome.pause or "")
    if status not in (*ev.ACTIVE, *ev.COMPLETE) and task.outcome.reason not in ev.APPROVABLE:
        commands["resume"] = ev.Resumed()
    if done := [step.name for step in task.visible_steps() if step.status == "done"]:
        commands["rewind"] = ev.Rewound(done[0])
    if status != "cancelled":
        commands["cancel"] = ev.Cancelled()
    return [name for name, command in commands.items() if _is_possible(task, command)]


def _is_possible(task: Task, command: ev.Command) -> bool:
    try:
        task.require_possible(command)
    except UsageError:
        return False
    return True


def _opinions(task: Task, report: TaskReport) -> list[Opinion]:
    opinions = []
    for step in task.visible_steps():
        match step.result:
            case Finished(report=Review() as review):
                findings = [Finding(f) if isinstance(f, str) else f for f in review.findings]
                current = review in (report.review, report.verification)
                opinions.append(Opinion(step.name, step.role, review.verdict, findings, current))
    return opinions


def _check_runs(task: Task) -> list[CheckRunView]:
    current = current_evidence(task).evidence
    return [
        CheckRunView(
            step.name,
            evidence.commit,
            evidence is current,
            [_check_view(report) for report in evidence.reports],
        )
        for step in reversed(task.visible_steps())
        if isinstance(evidence := step.result, Evidence)
    ]


def _check_view(report: CheckReport) -> CheckView:
    is_whole = not (report.partial or ran_no_test(report))
    status = "failed" if not report.green else "passed" if is_whole else "unverified"
    return CheckView(report, status, describe_outcome(report), describe_check(report, sys.maxsize))


def _is_objection(task: Task, step: StepState) -> bool:
    match step.result:
        case Finished(report=Review(verdict=verdict) | QaReport(verdict=verdict)):
            return verdict not in FAULTLESS
        case Evidence(commit=commit, reports=reports):
            return commit in task.tally.sent_back or any(report.regressed for report in reports)
    return False


def _lacks_evidence(task: Task, step: StepState) -> bool:
    found = step.result
    return isinstance(found, Evidence) and bool(missing_evidence(found, waivers_for(task, found)))
