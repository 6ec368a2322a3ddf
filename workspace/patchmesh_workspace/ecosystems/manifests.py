"""The files in which a project says what it depends on and how it is tested."""

import asyncio
import configparser
import json
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from patchmesh_domain.text import read_text
from patchmesh_workspace.git.mirror import Mirror
from patchmesh_workspace.git.tree import Tree

LOCK_FILES = (
    *("uv.lock", "poetry.lock", "package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml"),
    *("yarn.lock", "go.mod", "go.sum", "Cargo.lock"),
)
_MANIFEST = re.compile(
    r"""(?x) (.*/)? (pyproject\.toml | setup\.(py|cfg) | [^/]*requirements[^/]*\.txt
    | tox\.ini | requirements/[^/]*\.txt
    | package\.json | pnpm-workspace\.yaml | go\.work | Cargo\.toml)"""
)
# Lists of what the tests need, which only a task runner would install.
RUNNERS_REQUIREMENTS = (
    *("tool.tox.env_run_base.deps", "tool.uv.dev-dependencies", "tool.pdm.dev-dependencies.test"),
    *("tool.hatch.envs.default.dependencies", "tool.hatch.envs.test.dependencies"),
    "tool.hatch.envs.hatch-test.extra-dependencies",
)
# A change to any other part of these, such as a version or a script, needs no new install.
_DEPENDENCY_KEYS = {
    "pyproject.toml": """project.dependencies project.optional-dependencies project.entry-points
        project.scripts dependency-groups build-system tool.uv tool.poetry.dependencies
        tool.poetry.group tool.poetry.dev-dependencies tool.poetry.extras """
    + " ".join(RUNNERS_REQUIREMENTS),
    "package.json": """dependencies devDependencies optionalDependencies peerDependencies
        workspaces overrides resolutions pnpm packageManager""",
}
_NATIVE = (".c", ".cc", ".cpp", ".h", ".hpp", ".pyx", ".pxd", ".rs", ".f90")
_NATIVE_BUILD = re.compile(
    r"(?i)ext[_-]modules|cython|maturin|meson|scikit.build|pybind11|setuptools.rust"
)
_READ = (
    *("pyproject.toml", "setup.py", "setup.cfg", "tox.ini"),
    *("package.json", "pnpm-lock.yaml", "Cargo.toml", "Makefile"),
)


@dataclass(frozen=True)
class Manifests:
    """What is at the root of one commit."""

    tree: Tree
    texts: dict[str, str]

    @classmethod
    async def of(cls, mirror: Mirror, commit: str) -> "Manifests":
        tree = await mirror.tree(commit)
        present = [name for name in _READ if name in tree]
        contents = await asyncio.gather(*(mirror.read(commit, name) for name in present))
        return cls(tree, dict(zip(present, map(_text, contents), strict=True)))

    def has(self, *paths: str) -> bool:
        return any(path in self.tree for path in paths)

    def text(self, name: str) -> str:
        return self.texts.get(name, "")

    def table(self, name: str, key: str) -> dict[str, Any]:
        """The table at a dotted key of a JSON, TOML or INI file, or an empty one."""
        found = self.value(name, key)
        return found if isinstance(found, dict) else {}

    def value(self, name: str, key: str) -> Any:
        return _at(self._parsed.get(name), key)

    def compiled_by_setup(self, paths: Iterable[str]) -> list[str]:
        """Sources of extension modules. Without a new install, tests would run the old code."""
        build = f"{self.text('setup.py')} {self.value('pyproject.toml', 'build-system')}"
        builds = self.has("binding.gyp") or _NATIVE_BUILD.search(build)
        return [path for path in paths if path.endswith(_NATIVE)] if builds else []

    @cached_property
    def _parsed(self) -> dict[str, Any]:
        return {name: _parse(name, text) for name, text in self.texts.items()}


def manifests_among(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if path.endswith(LOCK_FILES) or _MANIFEST.fullmatch(path)]


async def dependencies_differ(mirror: Mirror, old: str, new: str) -> bool:
    changed = await mirror.changed(old, new) if old != new else ()
    native = [path for path in changed if path.endswith(_NATIVE)]
    if native and (await Manifests.of(mirror, new)).compiled_by_setup(native):
        return True
    for path in manifests_among(changed):
        name = path.rpartition("/")[2]
        if name not in _DEPENDENCY_KEYS:
            return True
        before, after = [_parse(name, _text(await mirror.read(c, path))) for c in (old, new)]
        if any(_at(before, key) != _at(after, key) for key in _DEPENDENCY_KEYS[name].split()):
            return True
    return False


def _text(content: bytes | None) -> str:
    return read_text(content or b"", "", strict=False)


def _parse(name: str, text: str) -> Any:
    """A file that does not parse is left for the project's own tools to complain of."""
    try:
        if name.endswith(".json"):
            return json.loads(text)
        if name.endswith(".ini"):
            parser = configparser.ConfigParser(interpolation=None, strict=False)
            parser.read_string(text)
            return {section: dict(parser[section]) for section in parser}
        return tomllib.loads(text) if name.endswith(".toml") else None
    except (ValueError, RecursionError, configparser.Error):
        return None


def _at(data: Any, key: str) -> Any:
    for part in key.split("."):
        data = data.get(part) if isinstance(data, dict) else None
    return data
