"""The common form into which every source of commands is read."""

import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from patchmesh_domain.settings.schema import Service

# Stands for a value that is known only when the job runs, such as a secret.
UNKNOWN = "\ufffd"

_VARIABLE = re.compile(r"\$(?:\{([\w@*]++)(?:(:?[-?])([^{}]*+))?\}|(\w++|[@*]))|\$\([^()]*+\)")
_MAX_VALUE = 10_000


class Step(NamedTuple):
    """A shell script, with the folder and the variables that it runs with."""

    script: str
    folder: str = ""  # relative to the folder of whatever calls it
    variables: Mapping[str, str] = {}


class Container(NamedTuple):
    """A server that a job runs beside its steps."""

    host: str
    image: str
    variables: Mapping[str, str] = {}
    port: str = ""  # the port that it is published on, if that is given


class Job(NamedTuple):
    """Steps that run one after another on one machine."""

    source: str  # the file that defines it
    steps: Sequence[Step]
    containers: Sequence[Container] = ()


class Candidate(NamedTuple):
    """One way in which a project says that its tests are run."""

    source: str
    folder: str
    language: str  # empty, as are `words`, for a development container
    words: Sequence[str]
    variables: Mapping[str, str]
    installs: Sequence[Sequence[str]]  # the pip and uv commands that come before it
    preparations: Sequence[str]  # other commands that come before it, such as a build
    containers: Sequence[Container]
    database_steps: Sequence[str] = ()  # the commands before it that create roles or databases
    has_extra_tools: bool = False  # its job installs system packages, or uses a nightly compiler


class Needs(NamedTuple):
    """What a project's tests need, apart from its dependencies."""

    variables: dict[str, str]
    services: dict[str, Service]
    missing: list[str]  # the servers that cannot be provided


# Given the name of a built-in service, returns it if this machine can run it.
BuiltIn = Callable[[str], Service | None]


def table(value: Any) -> dict[str, Any]:
    """Return the value if it is a table, or else an empty one."""
    return value if isinstance(value, dict) else {}


def items(value: Any) -> list[Any]:
    """Return a value that may be one item or a list of them, as a list."""
    return value if isinstance(value, list) else [value] if value else []


def texts(value: Any) -> list[str]:
    return [item for item in items(value) if isinstance(item, str)]


def text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def variables_of(value: Any) -> dict[str, str]:
    """Return variables that are given as a table, or as a list of `NAME=value`."""
    rows = (row.partition("=") for row in texts(value))
    listed = {name.strip(): given.strip() for name, equals, given in rows if equals}
    return listed | {name: v for name, v in table(value).items() if isinstance(v, str)}


def substitute(template: str, variables: Mapping[str, str]) -> str:
    """Expand the shell's `$NAME`, `${NAME}` and `${NAME:-default}`. Scripts get no arguments."""

    def value(match: re.Match[str]) -> str:
        name = match[1] or match[4] or ""
        absent = "" if name in ("@", "*") else UNKNOWN
        found = variables.get(name, match[3] if match[2] in ("-", ":-") else absent)
        return found if len(found) * template.count("$") < _MAX_VALUE else UNKNOWN

    return _VARIABLE.sub(value, template)


def join(folder: str, path: str) -> str:
    """Return a path relative to the repository's root, which is itself ""."""
    joined = posixpath.normpath(posixpath.join(folder, path))
    return "" if joined == "." else joined


def published_port(ports: Any) -> str:
    """Return the host's port in a list such as `["5433:5432"]`."""
    match = re.search(r"(\d+):\d+(/tcp)?$", next(iter(texts(ports)), "")[-30:])
    return match[1] if match else ""
