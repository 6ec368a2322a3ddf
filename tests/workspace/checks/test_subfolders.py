"""Checks and set-ups of projects in subfolders, and the services and versions they ask for."""

import json
import os
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from patchmesh_domain.task.project import Check, Pin
from patchmesh_workspace.checks.running import run_checks
from patchmesh_workspace.checks.subfolders import selection_in
from patchmesh_workspace.ecosystems.record import Selection
from patchmesh_workspace.environments import installs
from patchmesh_workspace.environments.installs import InstallFailed
from patchmesh_workspace.environments.services import installed_service
from patchmesh_workspace.git.tree import Tree
from tests.workspace.ecosystems.surveys import PYTHON, detect

PYENV_PYTHONS = list(Path.home().glob(".pyenv/versions/3.9.*"))
TESTS = "def test_a():\n    pass\n\ndef test_b():\n    open('made')\n"


async def run(workspace, project, commit, *commands, selection=None):
    await workspace.mirror(project.repo, commit)
    async with workspace.checkout(project, commit, os.environ) as checkout:
        return await run_checks(checkout, [*map(Check, commands)], 60, selection)


@pytest.mark.parametrize("settings", ["pytest.ini", "my api/pytest.ini"])
async def test_tests_are_named_and_selected_from_the_root(workspace, repo, settings):
    files = {"my api/test_x.py": TESTS, "my api/test_y.py": TESTS, "web/test_x.py": TESTS}
    commit = repo.commit(files | {settings: ""})
    commands = [f"cd {f} && (touch made || true) && python3 -m pytest" for f in ("'my api'", "web")]
    selection = Selection(tests=["my api/test_x.py::test_b"])
    api, web = await run(workspace, repo.project(), commit, *commands, selection=selection)
    assert (api.tests, api.narrowed) == ({"my api/test_x.py::test_b": "passed"}, True)
    assert (web.tests, web.seconds) == ({}, 0)


def test_a_folders_part_of_a_selection_keeps_its_titles():
    files = ["api/test_x.py", "web/test_x.py"]
    part = selection_in("api", Selection(files, titles=["test_b"]), Tree.of_paths(files))
    assert part == Selection(["test_x.py"], [], [], ["test_b"])


@pytest.mark.skipif(not shutil.which("go"), reason="needs go")
async def test_a_failed_setup_stops_only_its_own_project(workspace, repo, home, monkeypatch):
    repo.git("rm", "-r", ".")
    files = {
        "a/go.mod": "module a\n",
        "b/go.mod": "nonsense\n",
        "a/a_test.go": "",
        "b/b_test.go": "",
    }
    base = repo.commit(files)
    project = repo.project(installed=True)
    project = replace(project, settings=replace(project.settings, setup=None))
    works, fails = await run(workspace, project, base, "cd a && true", "cd b && true")
    assert (works.exit_code, fails.could_not_start) == (0, True)
    assert "`cd b && go mod download` failed" in fails.output
    (marker,) = home.glob("work/repos/*/installs/*/incomplete")
    first = marker.stat().st_mtime_ns
    await run(workspace, project, base)
    assert marker.stat().st_mtime_ns == first
    monkeypatch.setattr(installs, "_RETRY_SECONDS", 0)
    await run(workspace, project, base)
    assert marker.stat().st_mtime_ns > first
    with pytest.raises(InstallFailed, match="cd a && go mod download"):
        await run(workspace, project, repo.commit({"a/go.mod": "broken by the change\n"}))


@pytest.mark.skipif(not installed_service("postgres"), reason="needs PostgreSQL")
async def test_a_declared_database_has_its_user_and_name(workspace, repo):
    server = {"image": "postgres", "env": {"POSTGRES_USER": "app", "POSTGRES_DB": "shop-test"}}
    env = {"DATABASE_URL": "postgres://app:secret@db:5432/shop-test"}
    job = {"services": {"db": server}, "env": env, "steps": [{"run": "pytest"}]}
    found = detect(
        PYTHON | {".github/workflows/a.yml": json.dumps({"on": "push", "jobs": {"a": job}})}
    )
    project = repo.project()
    environment = replace(project.environment, declared_services=found.services)
    query = 'psql "$DATABASE_URL" -Atc "select current_user, current_database()"'
    create = """psql -qc "create role other login password 'right'" """
    log_in = "for p in wrong right; do PGPASSWORD=$p psql -U other postgres -c '' && echo $p; done"
    script = f"{query}; {create}; {log_in} 2>/dev/null"
    (done,) = await run(workspace, replace(project, environment=environment), project.base, script)
    assert done.output.split() == ["app|shop-test", "right"]


@pytest.mark.skipif(not PYENV_PYTHONS, reason="needs Python 3.9 from pyenv")
async def test_a_pinned_python_runs_in_the_sandbox(workspace, repo):
    project, pins = repo.project(), (Pin("python", "3.9", ".python-version"),)
    variables = {"PATH": "/usr/bin:/bin"}
    environment = replace(project.environment, pins=pins, variables=variables)
    project = replace(project, environment=environment)
    (done,) = await run(workspace, project, project.base, "python3 --version")
    assert done.output.startswith("Python 3.9.")
