"""A task as the page shows it."""

from msgspec import Struct

from patchmesh.server.page.graph import Node, graph
from patchmesh.server.page.timeline import spans
from patchmesh_domain import events as ev
from patchmesh_domain.errors import UsageError
from patchmesh_domain.settings.callers import Caller
from patchmesh_domain.settings.flows import EXECUTOR, INDEXER
from patchmesh_domain.task.evidence import Baseline, CheckReport, Evidence, describe
from patchmesh_domain.task.plans import Plan
from patchmesh_domain.task.project import Project
from patchmesh_domain.task.results import (
    Delivered,
    Failed,
    Finding,
    Finished,
    Merged,
    Research,
    Result,
    Review,
    Specification,
    Stopped,
)
from patchmesh_domain.task.state import Task
from patchmesh_domain.team.reports import FAULTLESS, QaReport
from patchmesh_domain.text import counted, headline
from patchmesh_observability.reports.task_report import StepReport, TaskReport


class Bar(Struct):
    step: StepReport
    is_agent: bool
    gist: str
    sent_back: bool
    queued: float
    started: float
    ended: float


class Opinion(Struct):
    step: str
    role: str
    verdict: str
    findings: list[Finding]
    current: bool  # its lines are those of the work as it stands


class CheckView(Struct):
    report: CheckReport
    green: bool
    lines: list[str]


class CheckRunView(Struct):
    step: str
    commit: str
    current: bool
    checks: list[CheckView]


class Overview(Struct):
    report: TaskReport
    title: str
    seq: int
    active: bool
    pause: str | None
    orders: list[str]  # what the caller can do now
    replies: list[str]
    graph: list[Node]
    timeline: list[Bar]
    opinions: list[Opinion]
    check_runs: list[CheckRunView]


def overview(task: Task, report: TaskReport, caller: Caller, now: float) -> Overview:
    reported, bars = {step.id: step for step in report.steps}, list[Bar]()
    for name, span in spans(task.steps.values(), now).items():
        step = task.steps[name]
        if bars and isinstance(step.result, Project):
            continue  # a team reads the repository again before each of its moves
        is_agent = step.role not in (EXECUTOR, INDEXER)
        gist, sent_back = headline(_gist(step.result), 200), _is_objection(step.result)
        bars.append(Bar(reported[name], is_agent, gist, sent_back, *span))
    return Overview(
        report,
        headline(task.request.text, 160),
        task.seq,
        task.outcome.status in ev.ACTIVE,
        task.outcome.pause,
        _orders(task) if caller.operator or caller.name == task.owner else [],
        task.replies,
        graph(task),
        bars,
        _opinions(task, report),
        _check_runs(task, report),
    )


def _orders(task: Task) -> list[str]:
    status = task.outcome.status
    orders: dict[str, ev.Command] = {"reply": ev.Replied("")}
    orders["approve"] = ev.Approved(task.outcome.pause or "")
    if status not in (*ev.ACTIVE, *ev.COMPLETE) and task.outcome.reason not in ev.APPROVABLE:
        orders["resume"] = ev.Resumed()
    if done := [step.name for step in task.standing() if step.status == "done"]:
        orders["rewind"] = ev.Rewound(done[0])
    if status != "cancelled":
        orders["cancel"] = ev.Cancelled()
    return [name for name, order in orders.items() if _is_possible(task, order)]


def _is_possible(task: Task, order: ev.Command) -> bool:
    try:
        task.require_possible(order)
    except UsageError:
        return False
    return True


def _opinions(task: Task, report: TaskReport) -> list[Opinion]:
    opinions = []
    for step in task.standing():
        match step.result:
            case Finished(report=Review() as review):
                findings = [Finding(f) if isinstance(f, str) else f for f in review.findings]
                current = review in (report.review, report.verification)
                opinions.append(Opinion(step.name, step.role, review.verdict, findings, current))
    return opinions


def _check_runs(task: Task, report: TaskReport) -> list[CheckRunView]:
    return [
        CheckRunView(
            step.name,
            evidence.commit,
            evidence.reports == report.checks,
            [CheckView(each, each.green, describe(each)) for each in evidence.reports],
        )
        for step in reversed(task.standing())
        if isinstance(evidence := step.result, Evidence)
    ]


def _is_objection(result: Result | None) -> bool:
    match result:
        case Finished(report=Review(verdict=verdict) | QaReport(verdict=verdict)):
            return verdict not in FAULTLESS
        case Evidence():
            return any(report.regressed for report in result.reports)
    return False


def _gist(result: Result | None) -> str:
    match result:
        case Finished(report=Review() as review):
            return f"{review.verdict}, {counted(len(review.findings), 'finding')}"
        case Finished(report=QaReport() as tested):
            return f"{tested.verdict}: {tested.summary}"
        case Finished(report=Plan() as plan):
            return f"A plan of {counted(len(plan.steps), 'step')}"
        case Finished(report=Specification() as wanted):
            return wanted.question or counted(len(wanted.requirements), "requirement")
        case Finished(report=Research() as found):
            return found.summary or counted(len(found.findings), "finding")
        case Finished():
            return getattr(result.report, "question", "") or getattr(result.report, "summary", "")
        case Baseline():
            return f"Red before the change: {', '.join(result.red)}" if result.red else ""
        case Evidence():
            green = sum(report.green for report in result.reports)
            return f"{green} of {counted(len(result.reports), 'check')} green"
        case Merged() if result.conflicts:
            return f"Conflicts in {counted(len(result.conflicts), 'file')}"
        case Delivered():
            return f"Commit {result.commit[:10]}"
        case Stopped() | Failed():
            return f"{result.reason}: {result.detail}"
    return ""
