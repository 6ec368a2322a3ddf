"""Settings: what each source may say, and how the sources combine."""

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from patchmesh_domain.callers import ApiSettings
from patchmesh_domain.embedding import SearchSettings
from patchmesh_domain.errors import UsageError
from patchmesh_domain.github import GitHubSettings
from patchmesh_domain.knowledge import KnowledgeSettings
from patchmesh_domain.matrix import DEFAULT_PRD, FOLDER, MATRIX
from patchmesh_domain.operation import MeshSettings, SandboxSettings
from patchmesh_domain.plans import is_plain_path, within
from patchmesh_domain.roles import Role
from patchmesh_domain.spend import NANO, Amount
from patchmesh_domain.text import read_text
from patchmesh_domain.values import Command, Count, Dollars, Port, Price, Value, Variable

PROVIDERS = ("anthropic", "openai", "openai-chat")
FLOWS = ("auto", "solo", "quick", "standard", "team", "retro")
APPROVALS = ("none", "plan", "all")
SPECIALISTS = ("backend-architect", "frontend-specialist", "devops-engineer", "tester", "debugger")
TASK_ROLES = ("translator", "researcher", "planner", "coder", *SPECIALISTS, "verifier", "reviewer")
TEAM_ROLES = tuple(MATRIX)
AGENT_ROLES = (*TASK_ROLES, *TEAM_ROLES)
SERVICES = ("postgres", "redis")
EXECUTOR = "executor"
INDEXER = "indexer"
ROLES = (*AGENT_ROLES, EXECUTOR, INDEXER)

PROJECT_FILE = "patchmesh.toml"
OPERATOR_FILE = "config.toml"
DAY_SPENT = "The day's budget"  # how a wait for it starts, to tell it from one for the task's
MAX_FILE_BYTES = 256 * 1024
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

S = TypeVar("S", bound=Struct)
T = TypeVar("T")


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

    start: Command
    port: Port
    ready: Command | None = None  # None: it is ready once it takes connections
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
    checks: tuple[Command, ...] | None = None
    check_timeout: Count | None = None
    roles: dict[str, RoleSettings] = {}
    lint: tuple[Command, ...] | None = None
    setup: tuple[Command, ...] | None = None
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


def convert(raw: Any, kind: type[S], source: str) -> S:
    """Turn plain data into `kind`, or say which key of `source` is wrong."""
    try:
        value = msgspec.convert(raw, kind, strict=False)
        _require_known_keys(raw, value)
        if isinstance(value, ProjectSettings):
            _require_known_values(value)
    except (msgspec.ValidationError, UsageError) as error:
        problem = str(error).replace("`$.", "`").replace(" | null`", "`")
        raise UsageError(f"{source}: {problem}") from None
    except UnicodeEncodeError:
        raise UsageError(f"{source}: a value is not valid UTF-8") from None
    return value


def parse(data: bytes, kind: type[S], source: str) -> S:
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"{source} is larger than {MAX_FILE_BYTES // 1024} KB")
    try:
        return convert(tomllib.loads(read_text(data, source)), kind, source)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{source} is not valid TOML: {error}") from None


def from_environment(env: Mapping[str, str]) -> dict[str, str]:
    names = {key: f"PATCHMESH_{key.upper()}" for key in ("flow", "budget", "model")}
    found = {key: env[name] for key, name in names.items() if env.get(name)}
    for key, value in found.items():
        convert({key: value}, ProjectSettings, names[key])
    return found


def require_within_limit(budget: float | None, limit: float | None) -> None:
    if budget and limit and budget > limit:
        raise UsageError(f"a budget of ${budget:g} is over the operator's max_budget of ${limit:g}")


def resolve(
    flags: ProjectSettings, project: ProjectSettings, operator: OperatorSettings
) -> Settings:
    sources = (flags, project, operator)
    require_within_limit(flags.budget, operator.max_budget)
    # A repository is untrusted input: it can lower these two, and never raise them.
    budget = operator.budget or DEFAULT_BUDGET
    budget = min(budget, project.budget or budget, operator.max_budget or budget)
    token_cap = operator.token_cap or DEFAULT_TOKEN_CAP
    token_cap = min(token_cap, project.token_cap or token_cap)
    flow = _first(source.flow for source in sources) or "auto"
    if flags.approve == "plan" and flow in ("solo", "quick"):
        raise UsageError(f"the {flow} flow makes no plan to approve; use --approve all")
    if (flags.attempts or 1) > 1 and flow in ("team", "retro"):
        raise UsageError(f"the {flow} flow makes one attempt at each step; leave out --attempts")
    return Settings(
        flow=flow,
        budget=flags.budget or budget,
        max_budget=operator.max_budget,
        token_cap=flags.token_cap or token_cap,
        checks=_first(source.checks for source in sources),
        check_timeout=_first(source.check_timeout for source in sources) or 1800,
        roles={role: _resolve_role(role, sources) for role in AGENT_ROLES},
        models=operator.models,
        # A person who names the checks on the command line means those and no others.
        lint=() if flags.checks else _first(source.lint for source in sources),
        setup=_first(source.setup for source in sources),
        env=_first(source.env for source in sources) or {},
        services={
            **dict.fromkeys(_first(source.services for source in sources) or ()),
            **(_first(source.service for source in sources) or {}),
        },
        grants=_first((flags.grants, project.grants)) or Grants(),
        approve=flags.approve or _approval(project, operator, "all" if flow == "team" else "none"),
        attempts=_first(source.attempts for source in sources) or 1,
        embeds=operator.search.embedding_model is not None,
        reranks=operator.search.rerank_model is not None,
        knowledge=operator.knowledge,
        prd=_first(source.prd for source in sources) or DEFAULT_PRD,
        parallel=bool(_first(source.parallel for source in sources)),
    )


def _approval(project: ProjectSettings, operator: OperatorSettings, default: str) -> str:
    """A repository can ask for more approvals than the operator does, and never for fewer."""
    return max(project.approve or "none", operator.approve or default, key=APPROVALS.index)


def _resolve_role(role: str, sources: Iterable[ProjectSettings]) -> RoleSettings:
    layers = []
    for source in sources:
        layers.append(source.roles.get(role, RoleSettings()))
        layers.append(source.for_every_role)
    return RoleSettings(*map(_first, zip(*map(msgspec.structs.astuple, layers), strict=True)))


def _first(values: Iterable[T | None]) -> T | None:
    return next((value for value in values if value is not None), None)


def _require_known_keys(raw: Any, value: Any) -> None:
    if isinstance(value, Struct) and isinstance(raw, Mapping):
        for key, inner in raw.items():
            require_known("key", key, value.__struct_fields__)
            _require_known_keys(inner, getattr(value, key))
    elif isinstance(value, dict):
        for key, inner in raw.items():
            _require_known_keys(inner, value[key])


def _require_known_values(settings: ProjectSettings) -> None:
    if settings.flow is not None:
        require_known("flow", settings.flow, FLOWS)
    for role in settings.roles:
        require_known("role", role, AGENT_ROLES)
    for chosen in (settings.for_every_role, *settings.roles.values()):
        require_model(chosen.model)
        require_model(chosen.fallback_model)
        require_model(chosen.stronger_model)
    if settings.approve is not None:
        require_known("approval", settings.approve, APPROVALS)
    for name in settings.services or ():
        require_known("service", name, [*SERVICES, *(settings.service or ())])
    _require_grantable(settings.grants or Grants())
    if settings.prd is not None:
        _require_path(settings.prd)
        if within(settings.prd, FOLDER):
            raise UsageError(f"the PRD cannot be in {FOLDER}, which is for the other roles")
    if isinstance(settings, OperatorSettings):
        if settings.grants:
            raise UsageError("grants belong in a repository's patchmesh.toml")
        require_model(settings.search.rerank_model)
        for provider in settings.providers:
            require_known("provider", provider, PROVIDERS)
        for model, facts in settings.models.items():
            require_model(model)
            if (facts.input_usd_per_million is None) != (facts.output_usd_per_million is None):
                raise UsageError(f"give {model} both an input and an output price, or neither")


def _require_grantable(grants: Grants) -> None:
    for name in grants.variables:
        if name.startswith(KEY_PREFIXES):
            raise UsageError(f"{name} cannot be granted: model, git and mesh keys enter no sandbox")
    for path in grants.files:
        _require_path(path)


def _require_path(path: str) -> None:
    if not is_plain_path(path):
        raise UsageError(f"{path!r} is not a file's path from the repository's root")
