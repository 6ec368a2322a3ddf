"""Python packages of one repository that depend on each other."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from patchmesh_workspace.ecosystems.project_files import ProjectFiles
from patchmesh_workspace.ecosystems.projects.discovery import DetectedProject, is_inside
from patchmesh_workspace.ecosystems.python import uv_member_installs
from patchmesh_workspace.ecosystems.record import Commands

_NAME = re.compile(r"""(?m)(?:^|[\s(])name *= *["']?([\w.-]++)["']?\s*+(?:,|$)""")
_REQUIRED = re.compile(r"""(?m)(?:["']|^[ \t]++)([A-Za-z][\w.-]*+) *+(?:[][<>=!~;"']|$)""")
_INSTALL_REQUIRES = re.compile(r"install_requires *=((?s:\s*\[.*?]\s*[,)]\s)|.*(\n[ \t].*)*)")


def with_local_packages(
    commands: Commands, folder: str, packages: Mapping[str, ProjectFiles]
) -> Commands:
    """Make a pip project's set-up begin with the repository's packages that it needs.

    From an index, pip would install their last releases: the tests would not run the repository's
    own code, and a version that is not yet published would not be found.
    """
    paths = _needed_by(folder, packages) if commands.setup and len(packages) > 1 else []
    if not paths:
        return commands
    create, *rest = commands.setup
    install = "pip install -q --no-deps" + "".join(f" -e {shlex.quote(path)}" for path in paths)
    return commands._replace(setup=[create, f"{install} || true", *rest])


def with_members(
    commands: Commands, root: DetectedProject, projects: Sequence[DetectedProject]
) -> Commands:
    """Add to a uv project's set-up what the tests of the projects that share it need."""
    installs = (
        command
        for each in projects
        if each.language == "python" and not each.commands.setup
        if is_inside(each.folder, root.folder)
        for command in uv_member_installs(
            posixpath.relpath(each.folder, root.folder or "."), each.files
        )
    )
    return commands._replace(setup=[*commands.setup, *dict.fromkeys(installs)])


def _needed_by(folder: str, packages: Mapping[str, ProjectFiles]) -> list[str]:
    """Return the relative paths of the packages that a project needs, directly or not."""
    by_name = {name: other for other, files in packages.items() if (name := _name(files))}
    needed = [folder]
    for each in needed:
        wanted = (by_name.get(_canonical(name)) for name in _requirements(packages[each]))
        needed += dict.fromkeys(o for o in wanted if o is not None and o not in needed)
    return [f"./{posixpath.relpath(other or '.', folder or '.')}" for other in needed[1:]]


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _name(files: ProjectFiles) -> str:
    declared = (files.value("pyproject.toml", f"{t}.name") for t in ("project", "tool.poetry"))
    scripted = _NAME.findall(files.text("setup.cfg") + "\n" + files.text("setup.py"))
    return _canonical(str(next(filter(None, (*declared, *scripted)), "")))


def _requirements(files: ProjectFiles) -> Iterator[str]:
    lists = [
        files.value("pyproject.toml", "project.dependencies"),
        *(
            listed
            for table in ("project.optional-dependencies", "dependency-groups")
            for name, listed in files.table("pyproject.toml", table).items()
            if name.startswith(("test", "dev"))
        ),
    ]
    yield from _REQUIRED.findall(str(lists))
    for name in ("setup.py", "setup.cfg"):
        section = _INSTALL_REQUIRES.search(files.text(name))
        yield from _REQUIRED.findall(section[1] if section else "")
