"""Cost and success statistics, aggregated from the digests of tasks."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import date
from functools import cache
from statistics import median
from typing import Annotated

from msgspec import Meta, Struct

from patchmesh_domain.errors import UsageError
from patchmesh_domain.events import ACTIVE
from patchmesh_domain.settings.schema import require_known
from patchmesh_domain.settings.submission import require_plain_strings
from patchmesh_domain.settings.values import Location, Name
from patchmesh_domain.spend.amounts import NANO, Tokens
from patchmesh_domain.spend.digest import Counts
from patchmesh_observability.reports.digests import ADVISORY, TaskDigest

GROUPS = ("role", "model", "repository", "owner", "day", "flow")
_DAY_SECONDS = 24 * 3600
_EPOCH = date(1970, 1, 1).toordinal()


class StatsQuery(Struct, frozen=True, omit_defaults=True):
    """The filters and groupings of a request for statistics."""

    by: Annotated[Name, Meta(description=f"With commas between: {', '.join(GROUPS)}")] = ""
    since: Annotated[Name | None, Meta(description="A UTC day, or days such as 7d")] = None
    repo: Location | None = None
    owner: Name | None = None

    def __post_init__(self) -> None:
        require_plain_strings(self)

    def groups(self) -> list[str]:
        """Return the distinct groupings in `by`. Raises `UsageError` for an unknown one."""
        names = [*dict.fromkeys(filter(None, map(str.strip, self.by.lower().split(","))))]
        for name in names:
            require_known("grouping", name, GROUPS)
        return names

    def start(self) -> float:
        """Return `since` as the Unix time at which that UTC day starts, or 0 if it is not set."""
        if self.since is None:
            return 0
        since = self.since.strip().lower()
        if re.fullmatch("[1-9][0-9]{0,5}d", since):
            return (time.time() // _DAY_SECONDS - int(since[:-1]) + 1) * _DAY_SECONDS
        with suppress(ValueError):
            return (date.fromisoformat(since).toordinal() - _EPOCH) * _DAY_SECONDS
        raise UsageError(
            f"since is {self.since[:80]!r}; give a day such as 2027-01-31, or days such as 7d"
        )


class Figures(Struct, frozen=True):
    """The statistics of one group of tasks."""

    key: str
    tasks: int
    statuses: dict[str, int]
    success_rate: float | None
    cost_usd: Annotated[float | None, Meta(description="Null if a model had no known price")]
    priced_usd: float
    unpriced_tokens: int
    cost_per_passed_usd: float | None
    tokens: Tokens
    cache_hit_rate: float | None
    revisions: int
    handoffs: int
    handoff_success_rate: float | None
    median_seconds_to_ship: float | None
    p90_seconds_to_ship: float | None


class Stats(Struct, frozen=True):
    """Statistics for all selected tasks, and the rows of each requested grouping."""

    total: Figures
    by: dict[str, list[Figures]]


class _Outcome(Struct, gc=False):
    """The fields of a task that every grouping reads, copied out once for speed."""

    status: str
    flow: str
    seconds: float | None


def compute_stats(tasks: Sequence[TaskDigest], groups: Iterable[str]) -> Stats:
    """Return the statistics of `tasks`, in total and for each of `groups`.

    The row of a role or a model counts the tasks that it took part in, but only its own usage.
    """
    day = cache(lambda number: date.fromordinal(_EPOCH + number).isoformat())
    keys: dict[str, Callable[[TaskDigest], str]] = {
        "repository": lambda task: task.summary.repo,
        "owner": lambda task: task.summary.owner,
        "day": lambda task: day(int(task.summary.created // _DAY_SECONDS)),
        "flow": lambda task: task.digest.flow,
    }
    outcomes = [_Outcome(t.summary.status, t.digest.flow, t.digest.seconds_to_ship) for t in tasks]
    by = {}
    for name in groups:
        members = defaultdict[str, list[_Outcome]](list)
        counts = defaultdict[str, list[Counts]](list)
        for task, outcome in zip(tasks, outcomes, strict=True):
            if name in keys:
                members[key := keys[name](task)].append(outcome)
                counts[key] += task.digest.models.values()
                continue
            for key, part in (task.digest.roles if name == "role" else task.digest.models).items():
                members[key].append(outcome)
                counts[key].append(part)
        rows = [_figures(key, members[key], Counts.sum(counts[key])) for key in sorted(members)]
        by[name] = rows if name == "day" else sorted(rows, key=lambda row: -row.priced_usd)
    total = Counts.sum(part for task in tasks for part in task.digest.models.values())
    return Stats(_figures("all", outcomes, total), by)


def _figures(key: str, tasks: list[_Outcome], counts: Counts) -> Figures:
    statuses = Counter[str]([task.status for task in tasks])
    rated = statuses - Counter([task.status for task in tasks if task.flow in ADVISORY])
    ended = sum(n for status, n in rated.items() if status not in (*ACTIVE, "waiting"))
    times = sorted([task.seconds for task in tasks if task.seconds is not None])
    tokens = Tokens(counts.input, counts.output, counts.cache_read, counts.cache_write)
    priced, unpriced = counts.nano_usd / NANO, counts.unpriced_tokens
    return Figures(
        key=key,
        tasks=len(tasks),
        statuses=dict(statuses.most_common()),
        success_rate=_ratio(rated["passed"], ended),
        cost_usd=None if unpriced else priced,
        priced_usd=priced,
        unpriced_tokens=unpriced,
        cost_per_passed_usd=None if unpriced else _ratio(priced, rated["passed"]),
        tokens=tokens,
        cache_hit_rate=_ratio(tokens.cache_read, tokens.total - tokens.output),
        revisions=counts.revisions,
        handoffs=counts.handoffs,
        handoff_success_rate=_ratio(counts.accepted, counts.handoffs),
        median_seconds_to_ship=median(times) if times else None,
        p90_seconds_to_ship=times[(9 * len(times) - 1) // 10] if times else None,
    )


def _ratio(part: float, total: int) -> float | None:
    return part / total if total else None
