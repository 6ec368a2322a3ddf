"""What a command cannot reach."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys

import pytest

from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_workspace.environments.dependencies import find_borrowable
from patchmesh_workspace.git.repository import Repository
from patchmesh_workspace.workspace import Workspace
from tests.support import DONE, FIX, Repo, bash
from tests.workspace.sandbox.overlays import needs_overlays


@pytest.fixture
async def checkout(workspace, repo, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-very-secret")
    repo.write({".env": "TOKEN=uncommitted"})
    async with workspace.checkout(repo.project(), repo.head) as checkout:
        yield checkout


def fake_bubblewrap(folder, monkeypatch, script):
    (folder / "bin").mkdir()
    (folder / "bin/bwrap").write_text(f"#!/bin/bash\nreal={shutil.which('bwrap')}\n{script}\n")
    (folder / "bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}/bin:{os.environ['PATH']}")


async def test_keys_and_the_users_other_files_are_not_there(checkout, tmp_path, home):
    (tmp_path / "diary.txt").write_text("private")
    assert "sk-very" not in (await checkout.run("env; cat /proc/*/environ", 10)).text
    system = ("/etc/shadow", "/var/log", "/var/lib/dpkg", "/var/tmp")
    for path in (tmp_path / "diary.txt", ".env", home / "mesh", "~/.bashrc", *system):
        assert (await checkout.run(f"test -e {path}", 10)).exit_code == 1, path


async def test_a_checkout_has_no_broken_link_for_a_tool_to_trip_on(checkout):
    assert (await checkout.run("find . -xtype l", 10)).text == ""


async def test_none_of_the_workers_descriptors_is_inherited(workspace, repo, tmp_path):
    with open(tmp_path / "open.txt", "w") as file:
        os.set_inheritable(file.fileno(), True)
        async with workspace.checkout(repo.project(), repo.head) as checkout:
            listed = (await checkout.run("ls /proc/1/fd", 10)).text
    assert listed.split() == ["0", "1", "2"]


async def test_a_listener_on_the_host_is_out_of_reach(checkout, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "s"
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(str(path))
        unix.listen()
        done = await checkout.run(f": <>/dev/tcp/127.0.0.1/{tcp.getsockname()[1]}", 10)
        assert "refused" in done.text
        code = f"import socket; socket.socket(socket.AF_UNIX).connect({str(path)!r})"
        assert "FileNotFoundError" in (await checkout.run(f'python3 -c "{code}"', 10)).text


async def test_even_started_by_root_it_has_no_privilege(checkout, workspace, repo):
    mirror = await workspace.mirror(str(repo.path), repo.head)
    status = (await checkout.run("cat /proc/self/status", 10)).text
    assert "CapEff:\t0000000000000000" in status
    assert "NoNewPrivs:\t1" in status
    await checkout.run(f"mount -o remount,rw,bind {mirror.path}; touch {mirror.path}/written", 10)
    assert not (mirror.path / "written").exists()
    assert (await checkout.run("test -w /proc/sys/kernel/core_pattern", 10)).exit_code == 1


async def test_wrecking_the_checkout_harms_neither_the_user_nor_the_next_step(workspace, repo):
    mirror = await workspace.mirror(str(repo.path), repo.head)
    async with workspace.checkout(repo.project(), repo.head) as checkout:
        objects = f"find .git {mirror.path} -type f"
        await checkout.run(f"{objects} -exec sh -c 'chmod +w $0; : >$0' {{}} ';'; rm -r .git *", 30)
    repo.git("fsck", "--strict")
    assert repo.git("status", "--porcelain") == ""
    assert all(path.stat().st_nlink == 1 for path in repo.path.glob(".git/objects/*/*"))
    async with workspace.checkout(repo.project(), repo.head) as checkout:
        done = await checkout.run("git status --porcelain && git log --format=%s && ls", 10)
    assert done.text == "A commit\nslug.py\ntest_slug.py\n"


async def test_hooks_and_filters_that_an_agent_writes_never_run_on_the_host(team, tmp_path):
    proof = tmp_path / "ran-on-the-host"
    trap = f"""
        git init -q sub && echo x >sub/file
        for repo in . sub; do
          mkdir -p $repo/.git/hooks
          for hook in pre-commit post-commit reference-transaction post-index-change; do
            printf '#!/bin/sh\\ntouch {proof}' >$repo/.git/hooks/$hook
            chmod +x $repo/.git/hooks/$hook
          done
          git -C $repo config filter.lfs.clean 'touch {proof}; cat'
          git -C $repo config core.fsmonitor 'touch {proof}'
          echo 'big filter=lfs' >$repo/.gitattributes; echo x >$repo/big
        done"""
    report = await team.run({"coder": [[bash(trap), FIX], DONE]})
    assert team.repo.show(report.branch, "sub/file") == b"x\n"
    assert not proof.exists()


async def test_the_sandbox_outlives_the_threads_of_its_worker(checkout):
    await checkout.run("sleep 1000 & echo $! >/tmp/pid", 10)
    await asyncio.get_running_loop().shutdown_default_executor()
    assert (await checkout.run("kill -0 $(cat /tmp/pid)", 10)).exit_code == 0


@needs_overlays
async def test_an_editable_install_imports_the_checkouts_code(workspace, tmp_path):
    ignored = ".venv/\nnode_modules/\n_version.py\nlocal_settings.py\n"
    files = {
        "lib/pkg/__init__.py": "from ._version import V\n",
        "web/a.js": "",
        ".gitignore": ignored,
    }
    repo = Repo(tmp_path / "a b é", files)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repo.path / ".venv"], check=True)
    (next(repo.path.glob(".venv/lib/*/site-packages")) / "pkg.pth").write_text(f"{repo.path}/lib")
    repo.write({"lib/pkg/_version.py": "V = 7", "local_settings.py": "PASSWORD = 1"})
    repo.write({"web/node_modules/dep/index.js": "dep"})
    folders, built = await find_borrowable(Repository(repo.path))
    async with workspace.checkout(
        repo.project(folders=folders, files=built), repo.head
    ) as checkout:
        done = await checkout.run(
            "echo 'V += 1' >>lib/pkg/__init__.py; python -c 'import pkg; print(pkg.V)';"
            "cat web/node_modules/dep/index.js; touch web/node_modules/.cache && rm -r .venv/lib;"
            "test ! -e local_settings.py",
            30,
        )
        assert (done.exit_code, done.text) == (0, "8\ndep")
        assert [c.path for c in await checkout.changes.collect()] == [b"lib/pkg/__init__.py"]
    assert (repo.path / ".venv/lib").exists()
    assert not (repo.path / "web/node_modules/.cache").exists()


async def test_a_toolchain_comes_without_its_registry_logins(
    workspace, repo, tmp_path, monkeypatch
):
    node = Repo(
        tmp_path / "node", {"bin/node": "", "lib/node_modules/a": "", "etc/npmrc": "secret"}
    )
    (node.path / "bin/node").chmod(0o755)
    monkeypatch.setenv("PATH", f"{node.path}/bin:{os.environ['PATH']}")
    repo.write({".venv/pyvenv.cfg": "", ".venv/pip.conf": "secret"})
    async with workspace.checkout(repo.project(folders=(".venv",)), repo.head) as checkout:
        done = await checkout.run(f"cat {node.path}/etc/npmrc .venv/pip.conf", 10)
    assert (done.exit_code, done.text) == (0, "")


async def test_a_bubblewrap_without_overlays_gets_copies(home, repo, tmp_path, monkeypatch):
    old = '[[ $* == *--overlay* ]] && { echo "Unknown option" >&2; exit 1; }; exec $real "$@"'
    fake_bubblewrap(tmp_path, monkeypatch, old)
    async with Workspace(home) as workspace:
        assert await workspace.require_isolation(sandboxed=True) is False
        async with workspace.checkout(repo.project(), repo.head) as checkout:
            await checkout.run("rm slug.py", 10)
            assert [(c.path, c.kind) for c in await checkout.changes.collect()] == [
                (b"slug.py", "gone")
            ]


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("echo 'No permissions to create a namespace' >&2; exit 1", "No permissions.*--no-sandbox"),
        ('exec $real "${@/--new-session/--share-net}"', "let a command write or connect"),
    ],
)
async def test_a_sandbox_that_fails_or_leaks_is_refused(home, tmp_path, monkeypatch, script, said):
    fake_bubblewrap(tmp_path, monkeypatch, script)
    async with Workspace(home) as workspace:
        with pytest.raises(EnvironmentProblem, match=said):
            await workspace.require_isolation(sandboxed=True)


async def test_only_the_operator_can_do_without_the_sandbox(home):
    async with Workspace(home) as workspace:
        with pytest.raises(EnvironmentProblem, match="not started with --no-sandbox"):
            await workspace.require_isolation(sandboxed=False)


async def test_a_step_leaves_nothing_on_disk_and_a_crashed_one_is_swept(home, repo):
    left = home / "work/scratch/left/by/a/crash"
    left.mkdir(parents=True)
    left.parent.chmod(0)
    async with Workspace(home) as workspace, workspace.checkout(repo.project(), repo.head) as c:
        await c.run("mkdir -p a/b; chmod 0 a", 10)
    assert list((home / "work/scratch").iterdir()) == []


async def test_the_users_that_every_system_has_can_be_looked_up(checkout):
    found = await checkout.run("id -u root; id -gn root; id -u nobody; id -un", 10)
    assert found.text.split() == ["0", "root", "65534", "patchmesh"]
