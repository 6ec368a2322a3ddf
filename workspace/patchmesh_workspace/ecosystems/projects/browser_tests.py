"""Recognizing the packages whose only tests drive a browser, which the sandbox does not have."""

import re
from collections.abc import Mapping

from patchmesh_workspace.ecosystems.project_files import ProjectFiles
from patchmesh_workspace.ecosystems.projects.discovery import DetectedProject, is_inside

_DRIVES_BROWSER = re.compile(r"[\w =]*\b(playwright test|cypress run)\b[^;&|]*")
_DELEGATES = re.compile(r"(npm|pnpm|yarn|bun|turbo|lerna) [^;&|]*")


def needs_browser(project: DetectedProject, folders: Mapping[str, ProjectFiles]) -> bool:
    """Return whether a package's test script, or that of each of its members, drives a browser."""
    if project.language != "node" or not project.commands.test:
        return False
    scripts = [_test_script(project.files)]
    is_workspace = project.files.has("pnpm-workspace.yaml") or project.files.value(
        "package.json", "workspaces"
    )
    if is_workspace and (not scripts[0] or _DELEGATES.fullmatch(scripts[0])):
        members = (f for f in folders if f != project.folder and is_inside(f, project.folder))
        scripts = [script for member in members if (script := _test_script(folders[member]))]
    return bool(scripts) and all(map(_DRIVES_BROWSER.fullmatch, scripts))


def _test_script(files: ProjectFiles) -> str:
    return str(files.value("package.json", "scripts.test") or "")[:1000]
