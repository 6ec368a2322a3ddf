"""What every front door takes: the command line, the Python client, NATS and HTTP."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from patchmesh_domain.agent.knowledge import Upload
from patchmesh_domain.errors import UsageError
from patchmesh_domain.events import Status
from patchmesh_domain.settings.flows import FLOWS
from patchmesh_domain.settings.parsing import convert, from_environment
from patchmesh_domain.settings.schema import APPROVALS, ProjectSettings
from patchmesh_domain.settings.values import Count, Dollars, Location, Name, Timestamp
from patchmesh_domain.text import read_text

S = TypeVar("S", bound=Struct)

_Argument = Annotated[str, Meta(max_length=20_000)]
_Several = _Argument | Annotated[tuple[_Argument, ...], Meta(max_length=100)]
_CHECKED_WHEN_READ = ("text", "doc")  # a text may hold a NUL, and a file's name any bytes


def require_plain_strings(request: Struct) -> None:
    """Refuse strings that git, the file system or the bus cannot take. For `__post_init__`."""
    for name in request.__struct_fields__:
        value = () if name in _CHECKED_WHEN_READ else getattr(request, name)
        for item in value if isinstance(value, tuple) else (value,):
            if isinstance(item, str) and "\0" in item:
                raise UsageError(f"`{name}` has a NUL character in it")
            if isinstance(item, str) and re.search("[\ud800-\udfff]", item):
                raise UsageError(f"`{name}` is not valid UTF-8")


class Submission(Struct, frozen=True, omit_defaults=True):
    """A task as it is asked for. Each option is that of `patchmesh run`."""

    text: Annotated[str, Meta(description="What should change")] = ""
    repo: Annotated[
        Location, Meta(description="A URL, or an absolute path on the mesh's machine")
    ] = "."
    review: Annotated[Name | None, Meta(description="In place of text: a ref to review")] = None
    base: Annotated[Name | None, Meta(description="The commit to start from")] = None
    flow: Annotated[Name | None, Meta(description=", ".join(FLOWS))] = None
    check: Annotated[_Several, Meta(description="Commands that must pass")] = ()
    model: Annotated[_Several, Meta(description="PROVIDER:NAME, or ROLE=PROVIDER:NAME")] = ()
    fallback_model: Name | None = None
    budget: Dollars | None = None
    token_cap: Count | None = None
    approve: Annotated[Name | None, Meta(description=", ".join(APPROVALS))] = None
    attempts: Count | None = None
    parallel: Annotated[bool, Meta(description="Build a team's independent modules at once")] = (
        False
    )
    doc: _Argument | Upload | tuple[_Argument | Upload, ...] = ()
    key: Annotated[Name | None, Meta(description="An owner's same key gives the same task")] = None
    pr: Annotated[bool, Meta(description="Open a pull request")] = False
    ci: Annotated[bool, Meta(description="Also wait for its CI, and mend what fails")] = False
    merge: Annotated[bool, Meta(description="Also merge it once CI is green")] = False
    dirty: Annotated[bool, Meta(description="Never over HTTP or NATS")] = False
    no_sandbox: Annotated[bool, Meta(description="Never over HTTP or NATS")] = False

    def __post_init__(self) -> None:
        require_plain_strings(self)

    def with_defaults(self, env: Mapping[str, str]) -> "Submission":
        found, models = from_environment(env), _several(self.model)
        if "model" in found and "model" not in _models(models):
            models = (*models, found["model"])
        budget = self.budget or (float(found["budget"]) if "budget" in found else None)
        return replace(self, flow=self.flow or found.get("flow"), budget=budget, model=models)

    def flags(self) -> ProjectSettings:
        names = ("flow", "fallback_model", "budget", "token_cap", "approve", "attempts")
        raw = {name: getattr(self, name) for name in names} | _models(_several(self.model))
        raw |= {"checks": _several(self.check) or None, "parallel": self.parallel or None}
        return convert(raw, ProjectSettings, "options")


class Listing(Struct, frozen=True, omit_defaults=True):
    """Which tasks to list, newest first."""

    limit: Annotated[int, Meta(ge=1, le=2 * 10**9)] = 100
    before: Annotated[
        Timestamp | None, Meta(description="For the next page: `created` of the last task")
    ] = None
    status: Status | None = None
    owner: Name | None = None
    repo: Location | None = None

    def __post_init__(self) -> None:
        require_plain_strings(self)


def from_json(data: bytes, kind: type[S]) -> S:
    """A request's body. An empty one is `{}`."""
    try:
        raw = msgspec.json.decode(read_text(data, "the request").strip() or "{}")
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"the request is not valid JSON: {error}") from None
    return convert(raw, kind, "the request")


def _several(given: str | tuple[str, ...]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else given


def _models(choices: tuple[str, ...]) -> dict[str, Any]:
    found: dict[str, Any] = {"roles": {}}
    for choice in choices:
        role, equals, model = choice.partition("=")
        if equals and ":" not in role:
            found["roles"][role] = {"model": model}
        elif "model" in found:
            raise UsageError("two models are given for all roles; use ROLE=PROVIDER:NAME for one")
        else:
            found["model"] = choice
    return found
