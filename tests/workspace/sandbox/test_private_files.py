"""What a user added to a borrowed folder or a toolchain stays out of the sandbox."""

import os
import subprocess
import sys

import pytest

from patchmesh_workspace.sandbox.seatbelt import seatbelt
from patchmesh_workspace.workspace import Workspace
from tests.support import DONE, FIX, Repo, bash
from tests.workspace.sandbox.overlays import needs_overlays
from tests.workspace.sandbox.test_sandbox import fake_bubblewrap

KEY = "sk-added-by-the-user"
PACKAGES = "lib/python{}.{}/site-packages".format(*sys.version_info)
SCRIPTS = ("activate", "activate.csh", "activate.fish", "Activate.ps1", "activate_this.py")
SCRIPTS += ("postactivate", "predeactivate", "activate.bak", "keys.sh")


def append(folder, names, text=f"\nexport OPENAI_API_KEY={KEY}\n"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("a") as file:
            file.write(text)


def make_venv(path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", path], check=True)
    append(path, [*(f"bin/{name}" for name in SCRIPTS), ".env", "secrets.sh"])
    (path / "bin/postactivate").chmod(0o755)
    hooks = [f"{PACKAGES}/sitecustomize.py", f"{PACKAGES}/keys.pth"]
    append(path, hooks, f"import os; os.environ['OPENAI_API_KEY'] = '{KEY}'\n")
    return path


async def assert_clean_and_usable(checkout, venv):
    show = "python -c 'import os, sys; print(sys.prefix, os.environ)'"
    done = await checkout.run(
        f"grep -rl {KEY} '{venv}'; PATH=/usr/bin:/bin; source '{venv}/bin/activate' && {show} && "
        'deactivate && echo "$PATH"',
        30,
    )
    assert done.text.startswith(f"{venv} environ(")
    assert done.text.endswith("\n/usr/bin:/bin\n")
    assert KEY not in done.text
    script = "import runpy, sys; runpy.run_path(sys.argv[1]); print(sys.prefix)"
    done = await checkout.run(f"python3 -c '{script}' '{venv}/bin/activate_this.py'", 30)
    assert done.text == f"{venv}\n"


@pytest.mark.parametrize("overlays", [True, False])
async def test_a_borrowed_environment_activates_without_the_key(
    home, tmp_path, monkeypatch, overlays
):
    if not overlays:
        fake_bubblewrap(tmp_path, monkeypatch, '[[ $* != *--overlay* ]] && exec $real "$@"')
    repo = Repo(tmp_path / "a b é", {"a.py": ""})
    venv = make_venv(repo.path / ".venv")
    project = repo.project(folders=(".venv",))
    async with Workspace(home) as workspace, workspace.checkout(project, repo.head) as checkout:
        await assert_clean_and_usable(checkout, venv)
        assert KEY.encode() not in checkout.files.read(".venv/bin/activate")
    assert KEY in (venv / "bin/activate").read_text()


async def test_so_does_an_activated_one_outside_the_repository(
    workspace, repo, tmp_path, monkeypatch
):
    venv = make_venv(tmp_path / "virtualenvs/app")
    monkeypatch.setenv("PATH", f"{venv}/bin:{os.environ['PATH']}")
    async with workspace.checkout(repo.project(), repo.head) as checkout:
        await assert_clean_and_usable(checkout, venv)


async def test_condas_scripts_and_variables_are_emptied(workspace, repo, tmp_path, monkeypatch):
    conda = tmp_path / "miniconda"
    private = ["etc/conda/activate.d/env_vars.sh", "conda-meta/state", ".condarc"]
    append(conda, [*private, *(f"envs/other/{name}" for name in private)])
    append(conda, ["bin/python"], "#!/bin/sh\necho conda\n")
    (conda / "bin/python").chmod(0o755)
    monkeypatch.setenv("PATH", f"{conda}/bin:{os.environ['PATH']}")
    async with workspace.checkout(repo.project(), repo.head) as checkout:
        done = await checkout.run(f"grep -r {KEY} {conda}; ls {conda}/envs; python", 30)
    assert done.text == "other\nconda\n"


@needs_overlays
async def test_secret_files_are_emptied_at_any_depth_and_stay_so_when_moved(workspace, repo):
    modules = repo.path / "node_modules"
    append(modules, [".npmrc", ".env.local", "@me/lib/.env", "@me/lib/node_modules/x/.npmrc"])
    append(modules, ["@me/lib/index.js"], "code\n")
    async with workspace.checkout(repo.project(folders=("node_modules",)), repo.head) as checkout:
        done = await checkout.run("cd node_modules; mv @me you; grep -rh .", 30)
    assert done.text == "code\n"


async def test_what_packages_installed_is_left_as_it_is(workspace, repo):
    venv = make_venv(repo.path / ".venv")
    append(venv / PACKAGES, ["cov.pth"], "import os; os.environ['COV'] = 'on'\n")
    append(venv / PACKAGES, ["cov-1.dist-info/RECORD"], "cov.pth,sha256=x,1\n")
    append(venv / PACKAGES, ["keys.pth"], f"{repo.path}\n")
    append(venv, ["bin/activate-completion"], "#!/bin/sh\necho tool\n")
    (venv / "bin/activate-completion").chmod(0o755)
    async with workspace.checkout(repo.project(folders=(".venv",)), repo.head) as checkout:
        done = await checkout.run(
            "cd /; activate-completion; python -c 'import os, slug; print(os.environ[\"COV\"])'", 30
        )
    assert done.text == "tool\non\n"


async def test_the_key_reaches_no_request_to_the_model(team):
    team.repo.commit({".gitignore": ".venv/\n"})
    make_venv(team.repo.path / ".venv")
    await team.run({"coder": [[bash("source .venv/bin/activate && env"), FIX], DONE]})
    sent = b"".join(request.raw for request in team.model.requests).decode()
    assert f"VIRTUAL_ENV={team.repo.path}/.venv" in sent
    assert KEY not in sent


def test_seatbelt_denies_them_last_and_allows_what_git_and_tls_need(tmp_path):
    profile = seatbelt([tmp_path], [], tmp_path, [], [tmp_path / "bin/activate"])[2]
    assert profile.endswith(f'(deny file-read* (literal "{tmp_path.resolve()}/bin/activate"))')
    for needed in ("trustd.agent", "bsd.dirhelper", "com.apple.dt.Xcode.plist", "/T/xcrun_db"):
        assert needed in profile
