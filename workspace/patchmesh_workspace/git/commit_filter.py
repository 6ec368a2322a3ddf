"""Deciding which files of a checkout belong in a commit."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

from pathspec import GitIgnoreSpec
from pathspec.patterns.gitignore import GitIgnorePatternError

from patchmesh_domain.task.project import FileChange
from patchmesh_workspace.git.tree import Tree

# A verbose pattern for the names of files that usually hold secrets.
SECRET_NAMES = r"""\.env (\.(?!example$|sample$|template$|dist$).*)? | \.netrc | \.pypirc
    | id_(rsa|dsa|ecdsa|ed25519) | .*\.(key|p12|pfx|jks)"""
PRIVATE_KEY = re.compile(rb"^-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----\r?\n.{40}", re.M | re.S)
# A folder with one of these in it is an environment or a cache, whatever its name.
ENVIRONMENT_MARKERS = ("pyvenv.cfg", "CACHEDIR.TAG", "conda-meta")
# What `python -m venv` adds to a folder that has source files too.
VENV_ENTRIES = ("pyvenv.cfg", "bin", "include", "lib", "lib64", "share")
# Git refuses every name that Windows would take for `.git`.
_LIKE_GIT = re.compile(r"(?i)(^|[/\\])(\.git|git~1)[ .]*($|[/\\:])")


class GeneratedNames(NamedTuple):
    """Patterns for the names of new files and folders to leave out, built from the ecosystems."""

    routine: re.Pattern[str]  # caches that tools always leave behind; not worth reporting
    never: re.Pattern[str]  # the routine names, dependency folders and secrets
    output: re.Pattern[str]  # can also be source, so left out only if a command created them


def why_git_refuses(path: str, is_link: bool = False) -> str | None:
    """Return why git would refuse to store a path, or None if it accepts it."""
    if _LIKE_GIT.search(path):
        return "git reserves that name"
    if is_link and ".gitmodules" in path.lower().split("/"):
        return "git refuses a link of that name"
    return None


@dataclass
class CommitFilter:
    """Keeps caches, build output, secrets and ignored files out of commits.

    The rules apply only to new files: a tracked file is always committed, even after a move. The
    `why_not` methods return the reason for leaving a path out, or None to commit it.
    """

    generated: GeneratedNames
    tree: Tree
    read: Callable[[str], bytes]  # returns a .gitignore's content
    foreign: Iterable[str]  # paths to leave out, such as dependencies
    exists: Callable[[str], bool]

    def __post_init__(self) -> None:
        self._moved: set[str] = set()
        self._moved_into: set[str] = set()
        self._foreign = {*self.foreign, *self.tree.submodules}
        self._deliberate: set[str] = set()
        self._rules: dict[str, GitIgnoreSpec | None] = {}
        self._verdicts: dict[tuple[str, bool], str | None] = {}

    def note_deliberate(self, path: str) -> bool:
        """Record that a new file was written on purpose. Return False if it is known or tracked."""
        if path in self._deliberate or path in self.tree:
            return False
        self._deliberate.update([path, *map(str, PurePosixPath(path).parents)])
        self._verdicts.clear()
        return True

    def track(self, path: str) -> None:
        """Record that a tracked file was moved or copied to this path."""
        self._moved.add(path)
        self._moved_into.update(map(str, PurePosixPath(path).parents))

    def untrack(self, path: str) -> None:
        self._moved.discard(path)

    def is_tracked(self, path: str) -> bool:
        return path in self._moved or path in self.tree

    def forget_rules(self) -> None:
        """Drop the cached rules and verdicts, as is needed after a .gitignore changes."""
        self._rules.clear()
        self._verdicts.clear()

    def may_hold_changes(self, folder: str) -> bool:
        """Return whether a folder can contain anything to commit, and so must be scanned."""
        has_tracked_files = self.tree.has_folder(folder) or folder in self._moved_into
        return has_tracked_files or not self.why_not(folder, is_folder=True)

    def why_not(self, path: str, is_folder: bool = False) -> str | None:
        if path in self._foreign:
            return "it is a submodule or a dependency"
        if not is_folder and path in self.tree:
            return None
        if not is_folder and path in self._moved:
            return why_git_refuses(path)
        if (path, is_folder) not in self._verdicts:
            self._verdicts[path, is_folder] = self._apply_rules(path, is_folder)
        return self._verdicts[path, is_folder]

    def why_not_content(self, path: str, content: bytes) -> str | None:
        if b"PRIVATE KEY" in content and not self.is_tracked(path) and PRIVATE_KEY.search(content):
            return "it holds a private key"
        return None

    def why_not_entry(self, path: str, entry: FileChange) -> str | None:
        if entry.kind == "link":
            return why_git_refuses(path, is_link=True)
        return self.why_not_content(path, entry.content)

    def _apply_rules(self, path: str, is_folder: bool) -> str | None:
        folder, _, name = path.rpartition("/")
        if folder and (reason := self.why_not(folder, is_folder=True)):
            return reason
        if reason := why_git_refuses(name):
            return reason
        if not (is_folder and self.tree.has_folder(path)):
            if self.generated.never.fullmatch(name):
                return "it looks like a cache or a secret"
            if self.generated.output.fullmatch(name) and path not in self._deliberate:
                return "it looks like build output"
            if self._is_environment(path, is_folder):
                return "it is an environment or a cache"
        return "it is ignored by .gitignore" if self._is_ignored(path, is_folder) else None

    def _is_environment(self, path: str, is_folder: bool) -> bool:
        """Return whether the path is a virtual environment or cache folder, whatever its name."""
        markers = [f"{path}/{name}" for name in ENVIRONMENT_MARKERS] if is_folder else []
        if (name := path.rpartition("/")[2]) in VENV_ENTRIES and path not in self._deliberate:
            markers.append(f"{path.removesuffix(name)}pyvenv.cfg")
        return any(
            marker not in self._deliberate and not self.is_tracked(marker) and self.exists(marker)
            for marker in markers
        )

    def _is_ignored(self, path: str, is_folder: bool) -> bool:
        for parent in PurePosixPath(path).parents:  # the nearest .gitignore decides
            prefix = "" if parent.name == "" else f"{parent}/"
            if rules := self._rules_in(prefix):
                verdict = rules.check_file(path[len(prefix) :] + ("/" if is_folder else "")).include
                if verdict is not None:
                    return verdict
        return False

    def _rules_in(self, prefix: str) -> GitIgnoreSpec | None:
        if prefix not in self._rules:
            text = self.read(f"{prefix}.gitignore").decode("utf-8-sig", "replace")
            lines = [line for line in text.splitlines() if _is_pattern(line)]
            self._rules[prefix] = GitIgnoreSpec.from_lines(lines) if lines else None
        return self._rules[prefix]


def _is_pattern(line: str) -> bool:
    """Return whether a .gitignore line is valid. Git skips invalid lines, but pathspec raises."""
    try:
        return bool(GitIgnoreSpec.from_lines([line]))
    except (GitIgnorePatternError, re.error):
        return False
