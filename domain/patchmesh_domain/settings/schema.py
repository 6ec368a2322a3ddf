"""Settings: what each source may say, and how the sources combine."""

import difflib
from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct

from patchmesh_domain.agent.knowledge import KnowledgeSettings
from patchmesh_domain.agent.roles import Role
from patchmesh_domain.errors import UsageError
from patchmesh_domain.settings.callers import ApiSettings
from patchmesh_domain.settings.code_search import SearchSettings
from patchmesh_domain.settings.mesh import MeshSettings, SandboxSettings
from patchmesh_domain.settings.values import (
    Count,
    Dollars,
    Port,
    Price,
    ShellCommand,
    Value,
    Variable,
)
from patchmesh_domain.spend.amounts import NANO, Amount
from patchmesh_domain.task.forge import GitHubSettings
from patchmesh_domain.team.scopes import DEFAULT_PRD

PROVIDERS = ("anthropic", "openai", "openai-chat")
APPROVALS = ("none", "plan", "all")
SERVICES = ("postgres", "redis")

PROJECT_FILE = "patchmesh.toml"
OPERATOR_FILE = "config.toml"
DEFAULT_BUDGET = 5.0
DEFAULT_TOKEN_CAP = 10_000_000
KEY_PREFIXES: tuple[str, ...] = (
    "ANTHROPIC_",
    "OPENAI_",
    "PATCHMESH_",
    "GITHUB_TOKEN",
    "GH_TOKEN",
    "GIT_",
)
KEY_PREFIXES += ("ELICIT_API_KEY", "OPENALEX_API_KEY")


def require_known(kind: str, name: str, known: Iterable[str]) -> None:
    names = list(known)
    if not names:
        raise UsageError(f"unknown {kind} {name[:200]!r}; none is expected here")
    if name not in names:
        nearest = difflib.get_close_matches(name[:200].lower(), names, n=1, cutoff=0)[0]
        raise UsageError(f"unknown {kind} {name[:200]!r}; the nearest known one is {nearest!r}")


def require_model(model: str | None) -> None:
    if model is None:
        return
    provider, _, name = model.partition(":")
    if not name.strip():
        raise UsageError(
            f"model {model!r} is not PROVIDER:NAME; the providers are {', '.join(PROVIDERS)}"
        )
    require_known("provider", provider, PROVIDERS)


class RoleSettings(Struct, frozen=True):
    """None leaves the choice to the role's own file."""

    model: str | None = None
    fallback_model: str | None = None
    max_tokens: Count | None = None
    max_turns: Count | None = None
    stronger_model: str | None = None  # for the try after a revision has failed


class ModelFacts(Struct, frozen=True):
    """What the operator knows of a model that the price list lacks or has wrong."""

    context_window: Annotated[int, Meta(ge=2048)] | None = None
    input_usd_per_million: Price | None = None
    output_usd_per_million: Price | None = None


class ProviderLimits(Struct, frozen=True):
    """Across all workers."""

    concurrency: Count | None = None
    requests_per_minute: Count | None = None


class Service(Struct, frozen=True):
    """A server that runs inside the sandbox. `{port}` in a text stands for its port."""

    start: ShellCommand
    port: Port
    ready: ShellCommand | None = None  # None: it is ready once it takes connections
    env: dict[Variable, Value] = {}


class Grants(Struct, frozen=True):
    """What a repository asks for from outside the sandbox. It counts once a person trusts it."""

    variables: Annotated[tuple[Variable, ...], Meta(max_length=100)] = ()
    files: Annotated[tuple[Value, ...], Meta(max_length=100)] = ()
    ports: Annotated[tuple[Port, ...], Meta(max_length=100)] = ()


class ProjectSettings(Struct, frozen=True):
    """One source of settings: a repository's file, the environment, or the flags."""

    version: Annotated[int, Meta(ge=1, le=1)] = 1
    flow: str | None = None
    budget: Dollars | None = None
    token_cap: Count | None = None
    model: str | None = None
    fallback_model: str | None = None
    checks: tuple[ShellCommand, ...] | None = None
    check_timeout: Count | None = None
    roles: dict[str, RoleSettings] = {}
    lint: tuple[ShellCommand, ...] | None = None
    setup: tuple[ShellCommand, ...] | None = None
    env: dict[Variable, Value] | None = None
    services: Annotated[tuple[str, ...], Meta(max_length=20)] | None = None
    service: Annotated[dict[str, Service], Meta(max_length=20)] | None = None
    grants: Grants | None = None
    stronger_model: str | None = None
    approve: str | None = None
    attempts: Annotated[int, Meta(ge=1, le=8)] | None = None
    prd: Value | None = None
    parallel: bool | None = None

    @property
    def for_every_role(self) -> RoleSettings:
        return RoleSettings(self.model, self.fallback_model, stronger_model=self.stronger_model)


class OperatorSettings(ProjectSettings, frozen=True):
    max_budget: Dollars | None = None
    daily_budget: Dollars | None = None
    providers: dict[str, ProviderLimits] = {}
    models: dict[str, ModelFacts] = {}
    search: SearchSettings = SearchSettings()
    knowledge: KnowledgeSettings = KnowledgeSettings()
    github: GitHubSettings = GitHubSettings()
    api: ApiSettings = ApiSettings()
    mesh: MeshSettings = MeshSettings()
    sandbox: SandboxSettings = SandboxSettings()

    @property
    def day_cap(self) -> int | None:
        """In nanodollars."""
        return max(1, round(self.daily_budget * NANO)) if self.daily_budget else None


class Settings(Struct, frozen=True):
    """What a task runs with."""

    flow: str
    budget: float
    max_budget: float | None
    token_cap: int
    checks: tuple[str, ...] | None  # None: look at the project's files
    check_timeout: int
    roles: dict[str, RoleSettings]
    models: dict[str, ModelFacts]
    lint: tuple[str, ...] | None = None
    setup: tuple[str, ...] | None = None
    env: dict[str, str] = {}
    services: dict[str, Service | None] = {}  # None: one of SERVICES
    grants: Grants = Grants()
    approve: str = "none"
    attempts: int = 1
    embeds: bool = False  # code search has an embedding model
    reranks: bool = False
    knowledge: KnowledgeSettings = KnowledgeSettings()
    prd: str = DEFAULT_PRD
    parallel: bool = False  # a team's modules

    def of(self, role: Role) -> RoleSettings:
        """A repository's own role has the settings of the one that it resembles."""
        return self.roles.get(role.name) or self.roles.get(role.like or "", RoleSettings())

    def cap(self) -> Amount:
        return Amount(round(self.budget * NANO), self.token_cap)


def require_within_limit(budget: float | None, limit: float | None) -> None:
    if budget and limit and budget > limit:
        raise UsageError(f"a budget of ${budget:g} is over the operator's max_budget of ${limit:g}")
