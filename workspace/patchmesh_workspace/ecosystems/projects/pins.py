"""The toolchain versions that a project asks for."""

import re
from collections.abc import Iterable, Iterator, Sequence

from patchmesh_domain.task.project import Pin
from patchmesh_workspace.ecosystems.project_files import ProjectFiles
from patchmesh_workspace.ecosystems.projects.discovery import DetectedProject
from patchmesh_workspace.ecosystems.projects.versions import DEFAULT_RUST

PIN_FILES = (
    *(".python-version", ".nvmrc", ".node-version", ".tool-versions"),
    *("rust-toolchain.toml", "rust-toolchain", "go.mod"),
)
_PLAIN = re.compile(r"[\w.*<>=!~^|, -]{1,100}", re.ASCII)


def find_pins(projects: Sequence[DetectedProject]) -> list[Pin]:
    """Return the pins of the first project in each language that has any, the strictest first."""
    pins: dict[str, list[Pin]] = {}
    for project in projects:
        for source, version in _declared(project.language, project.files):
            if (
                isinstance(version, str)
                and _PLAIN.fullmatch(version)
                and re.search(r"\d|^[a-z]+$", version)
            ):
                pins.setdefault(f"{project.language}/{project.folder}", []).append(
                    Pin(project.language, version, f"{project.folder}/{source}".lstrip("/"))
                )
    first = {each[0].language: each for each in reversed(pins.values())}
    return [pin for each in first.values() for pin in each]


def _declared(language: str, files: ProjectFiles) -> Iterator[tuple[str, object]]:
    def lines(names: Iterable[str], pattern: str) -> Iterator[tuple[str, str]]:
        for name in names:
            if match := re.search(f"(?m)^{pattern}", files.text(name)):
                yield name, match[1]

    if language == "python":
        yield from lines([".python-version"], r"(\d[\d.]*+)(?!\S)")
        yield from lines([".tool-versions"], r"python ++(\d[\d.]*+)")
        for key in ("project.requires-python", "tool.poetry.dependencies.python"):
            yield "pyproject.toml", files.value("pyproject.toml", key)
        yield from lines(
            ["setup.py", "setup.cfg"], r"[ \t]*+python_requires *+= *+[\"']?([<>=~][^\"'\r\n]*+)"
        )
    elif language == "node":
        yield from lines([".nvmrc", ".node-version"], r"v?(\d[\d.]*+)")
        yield from lines([".tool-versions"], r"node(?:js)? ++(\d[\d.]*+)")
        yield "package.json", files.value("package.json", "engines.node")
    elif language == "rust":
        names = ["rust-toolchain", "rust-toolchain.toml"]
        channels = [*lines(names, r"(?:channel *+= *+[\"'])?([\w.-]++)(?:[\"']|\s*$)")]
        lists_parts = lines(names, r"(components|targets) *+=")
        yield from channels or ((name, DEFAULT_RUST) for name, _ in lists_parts)
    elif language == "go":
        yield from (
            (name, f">={version}") for name, version in lines(["go.mod"], r"go ++(\d[\d.]*+)")
        )
