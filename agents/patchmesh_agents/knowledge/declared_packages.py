"""Lists the dependencies that a project's manifests declare, so that their docs can be read."""

import asyncio
import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from configparser import ConfigParser, Error
from contextlib import suppress

from patchmesh_domain.agent.knowledge import Package
from patchmesh_domain.text import read_text
from patchmesh_workspace.ecosystems.manifests import manifests_among
from patchmesh_workspace.git.mirror import Mirror

_MAX_MANIFESTS = 12
_MAX_PACKAGES = 400
_INSTALL_REQUIRES = re.compile(r"""install_requires\s*=\s*[\[(]((?:\s|,|#.*|"[^"]*"|'[^']*')*)""")
_NAME = re.compile(r"\s*((?:@[\w.-]+/)?[A-Za-z0-9][\w.-]{0,100})\s*(?:$|[\[(<>=!~;@#\\])")
# Build and test tools. A task mentions them to say how to check the work, and needs no docs.
_TOOLS = re.compile(
    r"""(?ix) @types/.* | types-.* | python | pip | setuptools | wheel | build | pytest | tox
    | coverage | ruff | mypy | black | flake8 | typescript | jest | vitest | mocha | eslint
    | prettier"""
)


def _in_pyproject(text: str) -> Iterator[str]:
    manifest = tomllib.loads(text)
    project = manifest.get("project", {})
    yield from project.get("dependencies", ())
    yield from manifest.get("tool", {}).get("poetry", {}).get("dependencies", ())
    for groups in (project.get("optional-dependencies", {}), manifest.get("dependency-groups", {})):
        for group in groups.values():
            # An extra can require the project itself, with other extras.
            yield from (one for one in group if not str(one).startswith(f"{project.get('name')}["))


def _in_setup_cfg(text: str) -> Iterator[str]:
    parser = ConfigParser(interpolation=None, strict=False)
    parser.read_string(text)
    yield from parser.get("options", "install_requires").splitlines()


def _in_setup_py(text: str) -> Iterator[str]:
    if listed := _INSTALL_REQUIRES.search(text):
        yield from (string for _, string in re.findall(r"""(["'])(.*?)\1""", listed[1]))


def _in_package_json(text: str) -> Iterator[str]:
    manifest = json.loads(text)
    for kind in ("dependencies", "peerDependencies", "optionalDependencies", "devDependencies"):
        yield from (n for n, v in manifest.get(kind, {}).items() if not v.startswith("workspace:"))


# By the end of a manifest's path: its ecosystem, and a function that lists its requirements.
_MANIFESTS: dict[str, tuple[str, Callable[[str], Iterable[str]]]] = {
    "pyproject.toml": ("python", _in_pyproject),
    "setup.cfg": ("python", _in_setup_cfg),
    "setup.py": ("python", _in_setup_py),
    ".txt": ("python", str.splitlines),
    "package.json": ("npm", _in_package_json),
}


async def declared_packages(mirror: Mirror, commit: str) -> tuple[Package, ...]:
    """Return the dependencies in the manifests that are nearest to the repository's root."""
    manifests = manifests_among((await mirror.tree(commit)).paths)
    supported = (p for p in manifests if p.endswith(tuple(_MANIFESTS)) and p.isprintable())
    paths = sorted(supported, key=lambda path: path.count("/"))[:_MAX_MANIFESTS]
    contents = await asyncio.gather(*(mirror.read(commit, path) for path in paths))
    packages: dict[tuple[str, str], Package] = {}
    for path, content in zip(paths, contents, strict=True):
        ecosystem, parse = next(row for end, row in _MANIFESTS.items() if path.endswith(end))
        # Skip a malformed manifest. The project's own tools will report it.
        with suppress(ValueError, TypeError, AttributeError, RecursionError, Error):
            for requirement in parse(read_text(content or b"", path, strict=False)):
                if (name := _NAME.match(str(requirement))) and not _TOOLS.fullmatch(name[1]):
                    package = Package(ecosystem, name[1], posixpath.dirname(path))
                    packages.setdefault((ecosystem, name[1].lower()), package)
    return tuple(packages.values())[:_MAX_PACKAGES]
