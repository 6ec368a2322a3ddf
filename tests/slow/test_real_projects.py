"""Other people's projects, fetched by name, with no settings: `make test-slow`."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from patchmesh_models.scripted import by_role
from tests.support import DONE, PASS, Call, Repo, write

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture(autouse=True)
def users_own_path(home, monkeypatch):
    """Otherwise a project would borrow patchmesh's own pytest."""
    ours = str(Path(sys.executable).parent)
    monkeypatch.setenv("PATH", ":".join(p for p in os.environ["PATH"].split(":") if p != ours))
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)


@pytest.fixture
def fetch(tmp_path, cli):
    def fetch(name, version):
        pip = ["python3", "-m", "pip", "download", "-q", "--no-deps", "--no-binary", name]
        subprocess.run([*pip, "-d", tmp_path, f"{name}=={version}"], check=True)
        with tarfile.open(tmp_path / f"{name}-{version}.tar.gz") as archive:
            archive.extractall(tmp_path, filter="data")
        cli.cwd = tmp_path / f"{name}-{version}"
        return Repo(cli.cwd, {".gitignore": ".venv\n__pycache__\n*.egg-info\n"})

    return fetch


@pytest.fixture
def attempt(cli, model):
    async def attempt(*calls, end=DONE, options=()):
        model.script = by_role({"coder-1": [*calls, end], "coder": [DONE], "reviewer": [PASS]})
        return await cli.json("run", "Fix the failing tests", *options)

    return attempt


def edit(path, old, new):
    return Call("Edit", file_path=path, old_string=old, new_string=new)


def put_in_bug(repo, path, right, bug):
    repo.commit({path: (repo.path / path).read_text().replace(right, bug)})


def assert_refused(report, failing_test):
    assert (report["status"], report["reason"]) == ("waiting", "revision_limit"), report["detail"]
    assert failing_test in report["detail"]


async def test_an_editable_install_in_the_users_venv(fetch, attempt):
    repo = fetch("itsdangerous", "2.2.0")
    path, right, bug = "src/itsdangerous/encoding.py", 'rstrip(b"=")', 'lstrip(b"=")'
    put_in_bug(repo, path, right, bug)
    install = "python3 -m venv .venv && .venv/bin/pip install -q -e . -r requirements/tests.txt"
    subprocess.run(install, shell=True, cwd=repo.path, check=True)

    assert_refused(await attempt(edit(path, bug, 'rstrip(b"-")')), "test_itsdangerous")
    report = await attempt(edit(path, bug, right))
    assert report["status"] == "passed", report["detail"]
    assert repo.changed(report["branch"]) == [path]


async def test_a_url_with_nothing_to_borrow(fetch, attempt):
    repo = fetch("cachetools", "5.5.2")
    path, right, bug = "src/cachetools/keys.py", "type(v) for v in args", "object for v in args"
    put_in_bug(repo, path, right, bug)
    url = ["--repo", repo.path.as_uri()]

    assert_refused(await attempt(edit(path, bug, "v for v in args"), options=url), "typed")
    report = await attempt(edit(path, bug, right), options=url)
    assert report["status"] == "passed", report["detail"]


async def test_a_task_adds_a_dependency_to_a_uv_project(fetch, attempt):
    repo = fetch("markupsafe", "3.0.3")
    use = write(
        "tests/test_sniffio.py",
        "import sniffio\n\n\ndef test_it() -> None:\n    assert sniffio.__doc__\n",
    )
    declare = edit(
        "pyproject.toml",
        "\nrequires-python",
        '\ndependencies = ["sniffio==1.3.1"]\nrequires-python',
    )

    assert_refused(await attempt(use), "test_sniffio")
    done = Call("Finish", summary="Adds sniffio.", behavior_unchanged=True)
    report = await attempt(declare, Call("Install"), use, end=done)
    assert report["status"] == "passed", report["detail"]
    assert repo.changed(report["branch"]) == ["pyproject.toml", "tests/test_sniffio.py", "uv.lock"]
