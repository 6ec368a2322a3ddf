"""When each step ran, on a clock that stands still while the task waits for a person."""

from collections.abc import Iterable
from typing import NamedTuple

from patchmesh_domain.task.state import StepState


class StepSpan(NamedTuple):
    """In seconds since the first step was queued."""

    queued: float
    started: float
    ended: float


def spans(steps: Iterable[StepState], now: float) -> dict[str, StepSpan]:
    found, idle, busy_until = {}, 0.0, 0.0
    for step in sorted(steps, key=lambda step: step.queued_at):
        # The times come from several machines' clocks.
        ended = max(step.ended_at or now, step.queued_at)
        started = min(max(step.started_at or ended, step.queued_at), ended)
        idle += max(0, step.queued_at - busy_until)
        busy_until = max(busy_until, ended)
        found[step.name] = StepSpan(step.queued_at - idle, started - idle, ended - idle)
    return found
