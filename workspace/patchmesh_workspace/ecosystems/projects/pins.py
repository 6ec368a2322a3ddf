"""The toolchain versions that a project asks for."""

import re
from collections.abc import Iterable, Iterator, Sequence

from patchmesh_domain.task.project import Pin
from patchmesh_workspace.ecosystems.declared.paths import PIPELINE, workflow_paths
from patchmesh_workspace.ecosystems.project_files import ProjectFiles
from patchmesh_workspace.ecosystems.projects.discovery import DetectedProject
from patchmesh_workspace.ecosystems.projects.versions import DEFAULT_RUST

PIN_FILES = (
    *(".python-version", ".nvmrc", ".node-version", ".tool-versions"),
    *("rust-toolchain.toml", "rust-toolchain", "go.mod"),
    *("runtime.txt", "Dockerfile", "pom.xml", "build.gradle", "build.gradle.kts"),
)
_PLAIN = re.compile(r"[\w.*<>=!~^|, -]{1,100}", re.ASCII)
# As in `python-version: [3.12, 3.13]`, a YAML list of those, `python:3.12` and `python-3.12.1`.
_NAMES_PYTHON = re.compile(
    r"(?i)\bpy(?:thon)?(?:[-_]versions?)?[:-]\s*+"
    r"(\[[^][]*+]|(?>(?:- [\"'\w.-]++(?: *#.*)?\s++)+)|\S++)"
)
_JAVA_RELEASE = re.compile(
    r"<(?:maven\.compiler\.(?:release|source|target)|java\.version|release)>(\d\d)<"
    r"|(?:JavaLanguageVersion\.of\(|jvmToolchain\(|JavaVersion\.VERSION_)(\d\d)\b"
)


def find_pins(projects: Sequence[DetectedProject], repository: ProjectFiles) -> list[Pin]:
    """Return the pins of the first project in each language that has any, the strictest first.

    If no project of a language has one, the root's files count, and then what CI uses.
    """
    places = [(project.language, project.folder, project.files) for project in projects]
    places += [(project.language, "", repository) for project in projects if project.folder]
    pins: dict[str, list[Pin]] = {}
    for language, folder, files in places:
        pins[language] = pins.get(language) or [
            Pin(language, version, f"{folder}/{source}".lstrip("/"))
            for source, version in _declared(language, files)
            if isinstance(version, str) and _PLAIN.fullmatch(version)
            if re.search(r"\d|^[a-z]+$", version)
        ]
    if pins.get("python") == []:
        pins["python"] = _python_in_use(repository)
    return [pin for each in pins.values() for pin in each]


def _python_in_use(files: ProjectFiles) -> list[Pin]:
    """Return the range of versions that CI tests, or else the one that is deployed.

    An application seldom declares a range, though its pinned packages may only install within one.
    """
    for paths in ([*workflow_paths(files.tree), PIPELINE], ["runtime.txt"], ["Dockerfile"]):
        minors = {
            int(minor): path
            for path in reversed(paths)
            for value in _NAMES_PYTHON.findall(files.text(path))
            for minor in re.findall(r"(?<![\w.])3\.(\d\d?)\b", value)
        }
        if minors:
            low, high = min(minors), max(minors)
            wanted = f"3.{low}" if low == high else f">=3.{low},<=3.{high}"
            return [Pin("python", wanted, minors[low])]
    return []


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
    elif language == "java":
        for name in ("pom.xml", "build.gradle", "build.gradle.kts"):
            # A profile may compile some classes for a later release, if the JDK has it.
            text = re.sub(r"(?s)<profiles>.*</profiles>", "", files.text(name))
            if releases := ["".join(groups) for groups in _JAVA_RELEASE.findall(text)]:
                yield name, f">={max(releases)}"
