"""Remote callers, the limits on what they may ask for, and the errors that refuse a request."""

import re

from msgspec import Struct

from patchmesh_domain.errors import PatchmeshError, UsageError
from patchmesh_domain.settings.values import Count, Dollars

ANY_REPO = "*"
NATS_OWNER = "nats"
OPERATOR = "operator"


class Forbidden(UsageError):
    """The caller is not allowed to do this (HTTP 403)."""


class NotFound(UsageError):
    """The thing does not exist, or the caller is not allowed to see it (HTTP 404)."""


class InvalidState(UsageError):
    """The task's state does not allow this command (HTTP 409)."""


class TryLater(PatchmeshError):
    """A queue or a budget is full for the moment (HTTP 429). Nothing was stored."""

    seconds = 10


def require_name(name: str) -> str:
    """Validate and return a caller's name.

    It has no colon, so that it cannot be mistaken for `nats:NAME` or `github:LOGIN`.
    """
    if not re.fullmatch("[a-z0-9][a-z0-9._-]{0,63}", name):
        raise UsageError(f"the name {name[:80]!r} is not 1 to 64 of a-z, 0-9, `.`, `_` and `-`")
    return name


def _require_patterns(patterns: tuple[str, ...]) -> None:
    for pattern in patterns:
        if not re.fullmatch(r"\*|(/|[^*/]+:)[^*]*(/\*)?", pattern):
            raise ValueError("a repository is a URL or an absolute path, with `*` only as PARENT/*")


class Caller(Struct, frozen=True):
    """Whoever sends a request over HTTP or NATS, and what they may do."""

    name: str  # the owner of its tasks
    repos: tuple[str, ...] = ()
    budget: Dollars | None = None  # for all its tasks together, each UTC day
    operator: bool = False  # it may steer anyone's task
    grants: bool = False  # its tasks get what `patchmesh trust` has granted

    def __post_init__(self) -> None:
        _require_patterns(self.repos)

    @classmethod
    def operating(cls, name: str = OPERATOR) -> "Caller":
        """Return a caller with an operator's rights."""
        return cls(name, (ANY_REPO,), operator=True, grants=True)


class NatsSettings(Struct, frozen=True):
    """The operator's limits for each caller over NATS."""

    repos: tuple[str, ...] | None = None  # None means any on a local mesh, and none on any other
    budget: Dollars | None = None
    grants: bool = False

    def __post_init__(self) -> None:
        _require_patterns(self.repos or ())


class ApiSettings(Struct, frozen=True):
    """The operator's `[api]` table."""

    max_active: Count = 20_000
    max_active_per_owner: Count = 2_000
    nats: NatsSettings = NatsSettings()

    def __post_init__(self) -> None:
        if self.max_active_per_owner >= self.max_active:
            raise ValueError(
                f"max_active_per_owner ({self.max_active_per_owner}) must be below max_active, "
                "or one caller could fill the queue"
            )


class OrchestratorTimeout(UsageError):
    """A command was stored, but no orchestrator has logged it yet (HTTP 504)."""
