"""Which files may say how a project's tests are run. Their readers are imported only if needed."""

import posixpath
import re
from collections.abc import Sequence

from patchmesh_workspace.ecosystems.project_files import ProjectFiles
from patchmesh_workspace.git.tree import Tree

PIPELINE = ".gitlab-ci.yml"
ACTION_FILES = ("action.yml", "action.yaml")
DEVCONTAINERS = (".devcontainer/devcontainer.json", ".devcontainer.json")
# The usual ways to run the tests, each with the files that may define it.
ENTRY_POINTS = {
    "tox": ("tox.ini", "tox.toml", "pyproject.toml"),
    "nox": ("noxfile.py",),
    "hatch test": ("hatch.toml", "pyproject.toml"),
    "just test": ("justfile", "Justfile", ".justfile"),
    "make test": ("Makefile",),
}

_OTHER_PURPOSE = r"(?i)release|publish|deploy|docs|codeql|stale|label|bench|fuzz|nightly|e2e|merge"
_SCRIPTS = ("test", "tests", "tests-start", "run-tests", "run_tests", "prestart", "install")
_COMPOSE_VARIANTS = ("", ".test", ".ci", ".dev", "-test")
_MAX_WORKFLOWS = 12
_MAX_INCLUDED = 30
_PIPELINE_PART = re.compile(r"(\.gitlab[^/]*|\.?ci)/.*\.ya?ml|.+gitlab-ci[^/]*\.ya?ml")


def source_paths(tree: Tree, folders: Sequence[str]) -> list[str]:
    """Return the files to read, for the projects in these folders."""
    names = [name for files in ENTRY_POINTS.values() for name in files]
    paths = [posixpath.join(folder, name) for folder in folders for name in names]
    paths += [path for folder in folders for path in django_settings(tree, folder)]
    if in_ci := [*workflow_paths(tree), *filter(tree.__contains__, (PIPELINE, *DEVCONTAINERS))]:
        scripts = [
            f"{f}{n}{e}" for f in ("", "scripts/", "script/") for n in _SCRIPTS for e in ("", ".sh")
        ]
        compose = [
            f"{name}{variant}.{extension}"
            for name in ("compose", "docker-compose")
            for variant in _COMPOSE_VARIANTS
            for extension in ("yml", "yaml")
        ]
        paths += [posixpath.join(folder, n) for folder in folders for n in (*scripts, *compose)]
        paths += [*in_ci, ".env", *(f".devcontainer/{name}" for name in compose)]
        paths += [p for p in tree.under(".github") if p.endswith(ACTION_FILES)][:_MAX_INCLUDED]
        paths += pipeline_parts(tree)
    return [path for path in paths if path in tree]


def has_sources(files: ProjectFiles, folders: Sequence[str]) -> bool:
    """Return whether any file defines a job."""
    return any(
        any(f"tool.{name}" in files.text(path) for name in ("tox", "hatch.envs"))
        if path.endswith("pyproject.toml")
        else "settings" not in path
        for path in source_paths(files.tree, folders)
    )


def workflow_paths(tree: Tree) -> list[str]:
    """Return the GitHub workflows that may run the tests, the likeliest first."""
    paths = (path for path in tree.under(".github/workflows") if path.endswith((".yml", ".yaml")))
    wanted = [path for path in paths if not re.search(_OTHER_PURPOSE, path)]
    return sorted(wanted, key=lambda path: ("test" not in path, len(path)))[:_MAX_WORKFLOWS]


def pipeline_parts(tree: Tree) -> list[str]:
    """Return the files that a GitLab pipeline may include, judging by their paths."""
    paths = (path for path in tree.paths if path.endswith("ml")) if PIPELINE in tree else ()
    return list(filter(_PIPELINE_PART.fullmatch, paths))[:_MAX_INCLUDED]


def django_settings(tree: Tree, folder: str) -> list[str]:
    """Return the settings that a Django project in the folder uses in every environment."""
    if posixpath.join(folder, "manage.py") not in tree:
        return []
    pattern = (
        re.escape(posixpath.join(folder, "")) + r"([^/]+/)?settings(/(__init__|base|common))?\.py"
    )
    return [path for path in tree.paths if "settings" in path and re.fullmatch(pattern, path)][:5]
