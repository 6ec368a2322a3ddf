"""Derives metrics and spans from the orchestrator's decisions.

Only the orchestrator that appended an entry to the task's log records it, so nothing counts twice.
"""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from patchmesh_domain import events as ev
from patchmesh_domain.settings.flows import AGENT_ROLES, ROLES
from patchmesh_domain.task.evidence import Evidence
from patchmesh_domain.task.handoffs import CHECKS, MERGE, USER
from patchmesh_domain.task.plans import Plan, overlap
from patchmesh_domain.task.results import Failed, Finished, Stopped
from patchmesh_domain.task.state import StepState, Task
from patchmesh_observability.reports.digests import flow_of, seconds_to_ship
from patchmesh_observability.telemetry.outputs import Telemetry
from patchmesh_observability.telemetry.trace import Attributes, Span, span_id

if TYPE_CHECKING:
    from patchmesh_observability.telemetry.metrics import Metrics

_PLANNED = re.compile(r"(?:r\d+-)?step-([\w.-]+)")


class TaskSnapshot(NamedTuple):
    """The parts of a task to compare with after a decision, which changes the task in place."""

    outcome: ev.Outcome = ev.Outcome("queued")
    since: float | None = None
    handoffs: int = 0
    revisions: int = 0

    @classmethod
    def of(cls, task: Task | None) -> "TaskSnapshot":
        if task is None:
            return cls()
        tally = task.tally
        return cls(task.outcome, tally.since, len(tally.handoffs), len(tally.revisions))


def observe(telemetry: Telemetry, before: TaskSnapshot, task: Task, entry: ev.LogEntry) -> None:
    """Record the metrics and spans of a log entry that changed the task from `before`."""
    if telemetry.metrics:
        _count(telemetry.metrics, before, task, entry)
    if telemetry.send:
        for span in _spans(before, task, entry):
            telemetry.send(span)


def _count(metrics: "Metrics", before: TaskSnapshot, task: Task, entry: ev.LogEntry) -> None:
    def label(role: str) -> str:
        """Return a role's metric label. A custom role counts as the one whose queue it uses."""
        step = next((step for step in task.steps.values() if step.role == role), None)
        name = task.queue_of(step) if step else role
        return name if name in (*ROLES, CHECKS, MERGE, USER) else "other"

    tally, outcome = task.tally, task.outcome
    for revision in tally.revisions[before.revisions :]:
        metrics.revisions.labels(label(revision.role), label(revision.cause)).inc()
    for handoff in tally.handoffs[before.handoffs :]:
        result = "success" if handoff.accepted else "sent_back"
        metrics.handoffs.labels(label(handoff.from_role), label(handoff.to_role), result).inc()
    for step in _steps(task, entry, ev.StepEnded):
        started = step.started_at or step.queued_at
        metrics.step_time.labels(label(step.role)).observe(entry.at - started)
    for step, ready in _lock_waits(task, entry):
        metrics.lock_wait.labels(label(step.role)).observe(entry.at - ready)
    if outcome != before.outcome and outcome.status == "waiting":
        metrics.waits.labels(outcome.reason).inc()
    elif outcome != before.outcome and outcome.status not in ev.ACTIVE:
        metrics.tasks.labels(flow_of(task), outcome.status).inc()
    if tally.first_ended == entry.at:
        metrics.task_time.observe(entry.at - task.created)
    if tally.first_shipped == entry.at and (seconds := seconds_to_ship(task)):
        metrics.ship_time.observe(seconds)


def _spans(before: TaskSnapshot, task: Task, entry: ev.LogEntry) -> Iterator[Span]:
    """Yield the spans that end with this log entry.

    The root span ends when the task first finishes or waits. Each wait, and each later run of the
    task, is a child of the root.
    """
    trace, now, root = task.trace, entry.at, span_id(task.trace)
    was_active, since = before.outcome.status in ev.ACTIVE, before.since or task.created
    began = since if was_active else now
    run = root if began == task.created else span_id(trace, began)
    task_id: Attributes = {"patchmesh.task": task.id}
    for step in _steps(task, entry, ev.StepEnded, ev.StepCancelled):
        is_agent = task.queue_of(step) in AGENT_ROLES
        name = f"invoke_agent {step.role}" if is_agent else _kind(step)
        attributes = task_id | _step_attributes(step, is_agent)
        step_span = span_id(trace, step.name, step.attempt)
        yield Span(trace, name, step.queued_at, now, attributes, run, step_span)
    for step, ready in _lock_waits(task, entry):
        yield Span(trace, "lock wait", ready, now, task_id | {"patchmesh.step": step.name}, run)
    if before.outcome.status == "waiting" and task.outcome != before.outcome:
        cause: Attributes = {"patchmesh.reason": before.outcome.reason or ""}
        yield Span(trace, "wait for a person", since, now, task_id | cause, root)
    if was_active and task.outcome.status not in ev.ACTIVE:
        name, parent = f"invoke_workflow {flow_of(task)}", None if run == root else root
        yield Span(trace, name, began, now, task_id | _task_attributes(task), parent, run)


def _task_attributes(task: Task) -> Attributes:
    attributes: Attributes = {
        "gen_ai.operation.name": "invoke_workflow",
        "gen_ai.workflow.name": flow_of(task),
        "patchmesh.owner": task.owner,
        "patchmesh.repository": task.request.repo,
        "patchmesh.status": task.outcome.status,
    }
    if reason := task.outcome.reason:
        attributes["error.type" if task.outcome.status == "failed" else "patchmesh.reason"] = reason
    return attributes


def _step_attributes(step: StepState, is_agent: bool) -> Attributes:
    """Return a step's attributes. They omit usage, which a backend would add to the calls'."""
    attributes: Attributes = {
        "patchmesh.step": step.name,
        "patchmesh.attempt": step.attempt,
        "patchmesh.status": step.status,
    }
    if is_agent:
        attributes |= {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": step.role}
    match step.result:
        case Failed(reason=reason):
            attributes["error.type"] = reason
        case Stopped(reason=reason):
            attributes["patchmesh.reason"] = reason
        case Finished(report=report) if verdict := getattr(report, "verdict", None):
            attributes["patchmesh.verdict"] = verdict
        case Evidence(reports=reports):
            attributes["patchmesh.checks.green"] = all(report.green for report in reports)
    return attributes


def _kind(step: StepState) -> str:
    """Return a step's span name, without the round, number or commit that would make it unique."""
    word = re.sub(r"^(r?\d+-)+", "", step.name).partition("-")[0].partition("~")[0]
    return f"{step.role} {word}"


def _steps(
    task: Task, entry: ev.LogEntry, *kinds: type[ev.StepQueued | ev.StepEnded | ev.StepCancelled]
) -> list[StepState]:
    return [task.steps[event.step] for event in entry.events if isinstance(event, kinds)]


def _lock_waits(task: Task, entry: ev.LogEntry) -> Iterator[tuple[StepState, float]]:
    """Yield each new plan step that waited for another step's files, and when it was ready.

    A flow queues a step only once its paths are free, so the wait can only be inferred afterwards:
    a step with overlapping paths ended after all of this step's dependencies had.
    """
    queued = [s for s in _steps(task, entry, ev.StepQueued) if _plan_id(s) and s.attempt == 1]
    if not queued or (plan := task.report(Plan)) is None:
        return
    planning = next(
        s for s in task.steps.values() if isinstance(s.result, Finished) and s.result.report is plan
    )
    work = [
        s for s in task.visible_steps() if _plan_id(s) and s.queued_at >= (planning.ended_at or 0)
    ]
    ended = {_plan_id(step): step.ended_at for step in work if step.ended_at}
    planned = {step.id: step for step in plan.steps}
    for name, step in {_plan_id(step): step for step in queued}.items():
        if wanted := planned.get(name):
            ready = max([min(s.queued_at for s in work), *(ended.get(n, 0) for n in wanted.needs)])
            later = (planned[n] for n, at in ended.items() if at > ready and n in planned)
            if any(overlap(wanted.paths, other.paths) for other in later):
                yield step, ready


def _plan_id(step: StepState) -> str:
    """Return the id of the plan's step that this step implements, or ""."""
    found = _PLANNED.match(step.name)
    return found[1] if found else ""
