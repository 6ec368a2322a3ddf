"""The dependencies that a project's manifests declare."""

import asyncio
import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Iterator
from configparser import ConfigParser, Error
from contextlib import suppress

from patchmesh_domain.agent.knowledge import Package
from patchmesh_domain.text import read_text
from patchmesh_workspace.ecosystems.manifests import manifests_among
from patchmesh_workspace.git.mirror import Mirror

_MAX_MANIFESTS = 12
_MAX_PACKAGES = 400
_NAME = re.compile(r"\s*((?:@[\w.-]+/)?[A-Za-z0-9][\w.-]{0,100})\s*(?:$|[\[(<>=!~;@#\\])")
# Tasks name these for how the work is checked, and seldom for what it is.
_TOOLS = re.compile(
    r"""(?ix) @types/.* | types-.* | python | pip | setuptools | wheel | build | pytest | tox
    | coverage | ruff | mypy | black | flake8 | typescript | jest | vitest | mocha | eslint
    | prettier"""
)


def _in_pyproject(text: str) -> Iterator[str]:
    found = tomllib.loads(text)
    project = found.get("project", {})
    yield from project.get("dependencies", ())
    yield from found.get("tool", {}).get("poetry", {}).get("dependencies", ())
    for groups in (project.get("optional-dependencies", {}), found.get("dependency-groups", {})):
        for group in groups.values():
            # An extra can require the project itself, with other extras.
            yield from (one for one in group if not str(one).startswith(f"{project.get('name')}["))


def _in_setup_cfg(text: str) -> Iterator[str]:
    parser = ConfigParser(interpolation=None, strict=False)
    parser.read_string(text)
    yield from parser.get("options", "install_requires").splitlines()


def _in_setup_py(text: str) -> Iterator[str]:
    if listed := re.search(
        r"""install_requires\s*=\s*[\[(]((?:\s|,|#.*|"[^"]*"|'[^']*')*)""", text
    ):
        yield from (found[1] for found in re.findall(r"""(["'])(.*?)\1""", listed[1]))


def _in_requirements(text: str) -> Iterator[str]:
    yield from text.splitlines()


def _in_package_json(text: str) -> Iterator[str]:
    found = json.loads(text)
    for kind in ("dependencies", "peerDependencies", "optionalDependencies", "devDependencies"):
        yield from (n for n, v in found.get(kind, {}).items() if not v.startswith("workspace:"))


_MANIFESTS: dict[str, tuple[str, Callable[[str], Iterator[str]]]] = {
    "pyproject.toml": ("python", _in_pyproject),
    "setup.cfg": ("python", _in_setup_cfg),
    "setup.py": ("python", _in_setup_py),
    ".txt": ("python", _in_requirements),
    "package.json": ("npm", _in_package_json),
}


async def declared_packages(mirror: Mirror, commit: str) -> tuple[Package, ...]:
    """From the manifests that are nearest to the root."""
    manifests = manifests_among((await mirror.tree(commit)).paths)
    known = (path for path in manifests if path.endswith(tuple(_MANIFESTS)) and path.isprintable())
    paths = sorted(known, key=lambda path: path.count("/"))[:_MAX_MANIFESTS]
    contents = await asyncio.gather(*(mirror.read(commit, path) for path in paths))
    found: dict[tuple[str, str], Package] = {}
    for path, content in zip(paths, contents, strict=True):
        ecosystem, read = next(row for end, row in _MANIFESTS.items() if path.endswith(end))
        # A manifest that is malformed is left for the project's own tools to complain of.
        with suppress(ValueError, TypeError, AttributeError, RecursionError, Error):
            for requirement in read(read_text(content or b"", path, strict=False)):
                if (name := _NAME.match(str(requirement))) and not _TOOLS.fullmatch(name[1]):
                    package = Package(ecosystem, name[1], posixpath.dirname(path))
                    found.setdefault((ecosystem, name[1].lower()), package)
    return tuple(found.values())[:_MAX_PACKAGES]
