"""The repository as a task found it, and the changes that the task makes to it."""

from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from patchmesh_domain.agent.extensions import McpServer, SkillFile
from patchmesh_domain.agent.knowledge import Package
from patchmesh_domain.agent.roles import Role
from patchmesh_domain.settings.schema import Settings
from patchmesh_domain.team.documents import TeamDocuments
from patchmesh_domain.team.scopes import Scope


class Check(Struct, frozen=True):
    command: str
    kind: Literal["test", "lint"] = "test"


class Environment(Struct, frozen=True):
    """What the sandbox takes from the machine. Paths are relative to the repository's root."""

    sandbox: bool = True
    variables: dict[str, str] | None = None  # the person's PATH and its like; None: the worker's
    folders: tuple[str, ...] = ()  # ignored dependency folders, such as .venv
    files: tuple[str, ...] = ()  # ignored files that a build made, such as _version.py
    installed: bool = False  # the project's set-up makes the dependencies; none is borrowed
    installable: bool = False  # it has a set-up to fall back on


class Project(Struct, frozen=True, tag="project"):
    repo: str
    base: str
    settings: Settings
    checks: tuple[Check, ...]
    environment: Environment
    memory: str  # CLAUDE.md and AGENTS.md, with their imports
    author: tuple[str, str]
    lacking: tuple[str, ...] = ()  # submodules and LFS contents that could not be had
    under_review: "tuple[FileStat, ...]" = ()  # in a review: what the person changed
    roles: dict[str, Role] = {}  # the repository's own, and the built-in ones that it replaces
    skills: dict[str, SkillFile] = {}
    servers: tuple[McpServer, ...] = ()  # only those that the person trusts
    notices: tuple[str, ...] = ()  # for the person: what of these three is not used, and why

    first_base: str = ""  # in a follow-up: the task's own base, which no agent has changed
    packages: tuple[Package, ...] = ()  # the dependencies that its manifests declare
    team_documents: TeamDocuments | None = field(default=None, name="papers")  # in the team flow
    scope: Scope | None = None  # of the role that a step is for

    @property
    def trusted(self) -> str:
        """The commit that settings, roles, skills and servers are read from."""
        return self.first_base or self.base

    def with_installed_dependencies(self) -> "Project":
        return replace(self, environment=replace(self.environment, installed=True))


class Commit(Struct, frozen=True):
    sha: str
    pack: str  # the blob with the git objects that the project's base lacks


class FileStat(Struct, frozen=True):
    path: str
    added: int | None  # None for a binary file
    removed: int | None


class FileChange(Struct, frozen=True):
    path: bytes  # a file's name need not be text
    kind: Literal["file", "executable", "link", "gone"]
    content: bytes = b""
    left_out: str = ""  # if set, this only records why the path is not committed; nothing changes


class Omission(Struct, frozen=True):
    """A path that was made or changed, or that a tool refused to write, and is not committed."""

    path: str  # a folder's ends in a slash
    reason: str
    routine: bool = False  # a cache that tools leave in any project, such as __pycache__


def with_folders(paths: Iterable[str]) -> set[str]:
    """The paths and the folders above them, spelled as an `Omission` spells them."""
    return {
        name for path in paths for name in (path, *(f"{up}/" for up in PurePosixPath(path).parents))
    }
