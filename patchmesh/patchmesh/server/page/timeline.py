"""Computes when each step ran, for the page's timeline."""

from collections.abc import Iterable
from typing import NamedTuple

from patchmesh_domain.task.state import StepState


class StepSpan(NamedTuple):
    """A step's times, in seconds since the first step was queued."""

    queued: float
    started: float
    ended: float


def spans(steps: Iterable[StepState], now: float) -> dict[str, StepSpan]:
    """Return each step's span. Time with no open step, as when the task waits, is left out."""
    by_name, idle, busy_until = {}, 0.0, 0.0
    for step in sorted(steps, key=lambda step: step.queued_at):
        # The times come from several machines' clocks, so they are forced into order.
        ended = max(step.ended_at or now, step.queued_at)
        started = min(max(step.started_at or ended, step.queued_at), ended)
        idle += max(0, step.queued_at - busy_until)
        busy_until = max(busy_until, ended)
        by_name[step.name] = StepSpan(step.queued_at - idle, started - idle, ended - idle)
    return by_name
