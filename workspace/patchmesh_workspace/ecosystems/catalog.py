"""The table of ecosystems, and the functions that combine their records."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from patchmesh_workspace.ecosystems.project_files import ProjectFiles
    from patchmesh_workspace.ecosystems.record import Commands, Ecosystem
    from patchmesh_workspace.git.commit_filter import GeneratedNames

T = TypeVar("T")

# One row per ecosystem: the module that defines its `ECOSYSTEM` record, and the variables of the
# user's environment that locate its toolchain. The variables are listed here because submitting a
# task needs only them, and must not pay for importing the records.
# The order is that of a project's commands, of PATH entries, and in which fallbacks are tried.
TABLE = {
    ".make": [],
    ".python": ["CONDA_PREFIX", "PYENV_VERSION", "VIRTUAL_ENV"],
    ".conda": [],
    ".node": [],
    ".go": ["GOPATH", "GOROOT"],
    ".rust": ["CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"],
    ".jvm.maven": ["JAVA_HOME"],
    ".jvm.gradle": [],
    ".ruby.bundler": ["GEM_HOME", "GEM_PATH", "RBENV_VERSION"],
    ".php": [],
    ".cmake.cmake": [],
}
# Package managers that do the work of one in another ecosystem.
_REPLACES = {"conda": "pip"}

_COMMON_OUTPUT = r"""build | dist | target | coverage | \.cache | nohup\.out | a\.out
    | .*\.(o|a|so|class|log|pid|orig|rej|swp)"""


def ecosystems() -> list[Ecosystem]:
    """Return every ecosystem's record, importing them on first use."""
    return [import_module(module, __package__).ECOSYSTEM for module in TABLE]


def recognize(files: ProjectFiles) -> dict[str, Commands]:
    """Return a project's commands by package manager, with at most one manager per ecosystem."""
    recognized, unmatched = {}, []
    for ecosystem in ecosystems():
        if manager := next((m for m in ecosystem.package_managers if m.detect(files)), None):
            recognized[manager.name] = manager.commands(files)
        elif ecosystem.fallback:
            unmatched.append(ecosystem.fallback)
    for manager in unmatched:
        if not any(commands.test for commands in recognized.values()) and manager.detect(files):
            recognized[manager.name] = manager.commands(files)
    replaced = {_REPLACES.get(name) for name in recognized}
    return {name: commands for name, commands in recognized.items() if name not in replaced}


def combine(several: Iterable[Commands]) -> Commands:
    """Concatenate the commands of several package managers. `can_borrow` is not combined."""
    from patchmesh_workspace.ecosystems.record import Commands

    combined: dict[str, Any] = {name: [] for name in Commands._fields if name != "can_borrow"}
    for commands in several:
        for name, column in combined.items():
            column += getattr(commands, name)
    return Commands(**combined)


def collect(field: Callable[[Ecosystem], Iterable[T]]) -> list[T]:
    """Return the items of one field of every ecosystem, in order and without repeats."""
    return list(dict.fromkeys(item for ecosystem in ecosystems() for item in field(ecosystem)))


def merge(field: Callable[[Ecosystem], Mapping[str, T]]) -> dict[str, T]:
    """Return the entries of one mapping field of every ecosystem."""
    return {key: value for ecosystem in ecosystems() for key, value in field(ecosystem).items()}


def name_pattern(field: Callable[[Ecosystem], str], common: str = "") -> re.Pattern[str]:
    """Return a pattern that fully matches the paths named by `common` or by any ecosystem."""
    return re.compile(f"(?:.*/)?(?:{_any_of(field, common)})", re.VERBOSE)


def output_pattern(field: Callable[[Ecosystem], str], common: str = "") -> re.Pattern[str]:
    """Return a pattern that finds the messages of `common` or of any ecosystem in output."""
    return re.compile(_any_of(field, common), re.MULTILINE)


def _any_of(field: Callable[[Ecosystem], str], common: str) -> str:
    return "|".join(filter(None, [common, *map(field, ecosystems())])) or "(?!)"


def generated_names() -> GeneratedNames:
    """Return the patterns for file names that the commit filter leaves out."""
    from patchmesh_workspace.git.commit_filter import SECRET_NAMES, GeneratedNames

    caches = _any_of(lambda e: e.caches, r"\.DS_Store")
    never = _any_of(lambda e: e.dependency_folders, f"{caches} | {SECRET_NAMES}")
    output = _any_of(lambda e: e.build_output, _COMMON_OUTPUT)
    return GeneratedNames(*(re.compile(names, re.VERBOSE) for names in (caches, never, output)))
