"""A sandbox's memory, disk and process limits. Each command here is bounded without them too."""

import asyncio
import os
import shutil
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from patchmesh_agents.executor.base_checks import try_base
from patchmesh_domain.errors import EnvironmentProblem, UsageError
from patchmesh_domain.settings.mesh import SandboxSettings
from patchmesh_domain.settings.parsing import parse
from patchmesh_domain.settings.schema import ProjectSettings
from patchmesh_domain.task.project import Check
from patchmesh_workspace.checks.running import run_checks
from patchmesh_workspace.sandbox import cgroups, limits
from patchmesh_workspace.sandbox.limits import Limits
from tests.support import DONE, FIX, bash, until
from tests.workspace.sandbox.overlays import needs_overlays

GB = 1 << 30
SMALL = "[sandbox]\nmemory_gb = 0.125\ndisk_gb = 0.03125\nprocesses = 40\n"
HOG = (
    'python3 -c \'import time; kept = [(b"x" * 2**23, time.sleep(0.01)) for _ in range(40)]; '
    "time.sleep(60)'"
)
MEMORY = "memory limit of 128 MB (`memory_gb` under [sandbox]"
DISK = "disk limit of 32 MB (`disk_gb` under [sandbox]"


@pytest.fixture(autouse=True)
def small_limits(home):
    home.mkdir(exist_ok=True)
    (home / "config.toml").write_text(SMALL)


@pytest.fixture
def no_cgroups(monkeypatch):
    monkeypatch.setattr(cgroups, "usable_parents", lambda _: {})


@pytest.fixture
async def checkout(no_cgroups, workspace, repo):
    repo.write({"node_modules/dep.js": ""})
    async with workspace.checkout(repo.project(folders=("node_modules",)), repo.head) as checkout:
        yield checkout


async def test_a_command_that_takes_memory_is_ended_and_all_else_carries_on(
    checkout, workspace, repo
):
    await checkout.run("sleep 600 & echo $! >/tmp/server", 10)
    async with workspace.checkout(repo.project(), repo.head) as other:
        waiting = asyncio.create_task(other.run("until [ -e go ]; do sleep .05; done", 60))
        done = await checkout.run(f"echo began; {HOG}", 30)
        other.files.write("go", b"")
        assert (await waiting).exit_code == 0
    assert (done.cut_short, done.exceeded.resource) == ("limit", "memory")
    assert done.text.startswith("began\n")
    assert MEMORY in done.text
    assert (await checkout.run("kill -0 $(cat /tmp/server)", 10)).exit_code == 0


@pytest.mark.skipif(not shutil.which("ps"), reason="needs ps")
async def test_memory_is_limited_with_no_namespace_too(workspace, repo):
    async with workspace.checkout(repo.project(sandbox=False), repo.head) as checkout:
        assert MEMORY in (await checkout.run(HOG, 30)).text


async def test_address_space_and_pages_that_forks_share_are_not_held_against_it(checkout):
    code = (
        "import mmap, os, time; room = mmap.mmap(-1, 2**34, mmap.MAP_PRIVATE, prot=0); "
        "kept = b'x' * 50 * 2**20; os.fork(); os.fork(); time.sleep(1)"
    )
    assert (await checkout.run(f'python3 -c "{code}"', 30))[::2] == (0, None)


async def test_a_background_process_is_held_to_the_limit_between_commands(checkout):
    await checkout.run(f"echo kept >file.txt; {HOG} &", 10)
    await until(lambda: not checkout._shell.alive)
    assert (await checkout.run("cat file.txt", 10)).text == "kept\n"
    assert MEMORY in checkout.take_notice()
    assert checkout.take_notice() == ""


@pytest.mark.parametrize(
    ("background", "said"),
    [(HOG, MEMORY), ("for i in {1..40}; do head -c 4M /dev/zero; sleep .1; done >/tmp/log", DISK)],
)
async def test_it_is_ended_too_while_another_command_runs(checkout, background, said):
    await checkout.run(f"{background} &", 10)
    done = await checkout.run("sleep 60", 30)
    assert said in done.text
    assert "any background process has ended too" in done.text
    assert (await checkout.run("sleep 0.3; echo next", 10)).text == "next\n"


@pytest.mark.parametrize("folder", [".", "/tmp", "~", "/dev/shm", "node_modules"])
@needs_overlays
async def test_a_command_that_fills_a_folder_is_ended_and_can_clean_up(checkout, folder):
    done = await checkout.run(f"head -c 48M /dev/zero >{folder}/big; sleep 60", 30)
    assert DISK in done.text
    assert (await checkout.run(f"sleep 0.3; rm {folder}/big", 10)).exit_code == 0
    assert (await checkout.run("head -c 1M /dev/zero >small; sleep 0.3", 10)).exit_code == 0


async def test_a_deleted_file_that_is_still_open_counts(checkout):
    fill = "exec 3>/tmp/big; rm /tmp/big; head -c 48M /dev/zero >&3; sleep 60"
    assert DISK in (await checkout.run(fill, 30)).text


async def test_no_other_place_is_writable(checkout):
    writable = "find / -path /proc -prune -o -path /usr -prune -o -type d -writable -prune -print"
    found = (await checkout.run(f"{writable} 2>/dev/null", 60)).text.split()
    home = os.path.expanduser("~")
    assert set(found) <= {"/tmp", "/dev/shm", "/dev/pts", home, str(checkout.root)}
    assert "Read-only" in (await checkout.run("touch /dev/file", 10)).text


async def test_a_sandbox_leaves_some_of_a_disk_that_is_smaller_than_its_limit(
    tmp_path, monkeypatch
):
    free = shutil.disk_usage(tmp_path)._replace(free=100 << 20)
    monkeypatch.setattr(limits.shutil, "disk_usage", lambda _: free)
    meter = limits.DiskMeter(tmp_path, 32 * GB)
    (tmp_path / "big").write_bytes(os.urandom(1 << 20) * 95)
    assert not meter.may_be_over()
    free = free._replace(free=5 << 20)
    assert meter.may_be_over()
    assert "nearly filled the machine's disk" in str(await meter.measure(None))


async def test_too_many_processes_are_ended_whoever_runs_patchmesh(checkout):
    done = await checkout.run("for i in {1..50}; do sleep 60 & done; wait", 30)
    assert "limit of 40 processes" in done.text
    assert (await checkout.run("echo next", 10)).text == "next\n"


@pytest.mark.parametrize(
    ("controller", "command", "said"),
    [
        ("memory", HOG, MEMORY),
        ("pids", "perl -e 'fork // exit 1 or sleep 60, exit for 1..80'", "of 40"),
    ],
)
async def test_a_cgroup_holds_where_the_watcher_sees_nothing(
    workspace, repo, monkeypatch, controller, command, said
):
    if controller not in workspace.limits().cgroups:
        pytest.skip(f"no {controller} cgroup can be made here")
    monkeypatch.setattr(limits.usage, "namespace_usage", lambda *_: limits.usage.Usage(0, 0))
    joined = "until [ $(grep -c patchmesh-sandbox /proc/self/cgroup) != 0 ]; do sleep .05; done"
    async with workspace.checkout(repo.project(), repo.head) as checkout:
        done = await checkout.run(f"{joined}; sleep .2; {command}", 30)
        made = list(checkout._shell._watcher._cgroup._locks)
        assert said in done.text
        assert {path.parent for path in made} == {p.path for p in cgroups.own_groups().values()}
    assert not any(path.exists() for path in made)


@pytest.mark.parametrize("delegated", [True, False])
def test_a_cgroup_v2_subtree_is_used_only_if_it_was_delegated(tmp_path, monkeypatch, delegated):
    own = tmp_path / "cgroup/app.slice/run.scope"
    own.mkdir(parents=True)
    for name, text in {"controllers": "cpu memory", "subtree_control": "", "procs": "7\n"}.items():
        (own / f"cgroup.{name}").write_text(text)
    (own.parent / "memory.max").write_text(str(GB // 2))
    (tmp_path / "mountinfo").write_text(f"30 1 0:26 / {tmp_path}/cgroup rw - cgroup2 cgroup2 rw\n")
    (proc := tmp_path / "proc").mkdir()
    (tmp_path / "mountinfo").rename(proc / "mountinfo")
    (proc / "cgroup").write_text("0::/app.slice/run.scope\n")
    monkeypatch.setattr(os, "listxattr", lambda _: ["user.delegate"] if delegated else [])
    groups = cgroups.own_groups(proc)
    assert cgroups.memory_ceiling(groups) == GB // 2
    parents = cgroups.usable_parents(groups)
    if not delegated:
        assert parents == {}
        assert not (own / "patchmesh-main").exists()
        return
    assert parents == {"memory": (own, 2)}
    assert (own / "patchmesh-main/cgroup.procs").read_text() == "7"
    assert (own / "cgroup.subtree_control").read_text() == "+memory"
    (proc / "cgroup").write_text("0::/app.slice/run.scope/patchmesh-main\n")
    assert cgroups.own_groups(proc) == groups
    group = cgroups.Cgroup(parents, 1000, 10)
    (made,) = own.glob("patchmesh-sandbox-*")
    assert (made / "memory.max").read_text() == "1000"
    (made / "memory.events").write_text("max 9\noom 1\noom_kill 1\n")
    assert (group.enforced(), group.enforced()) == ("memory", None)
    group.remove()


async def test_a_check_says_so_and_on_the_base_it_is_an_environment_problem(checkout, repo):
    project = replace(repo.project(), checks=(Check(HOG),))
    (run,) = runs = await run_checks(checkout, project.checks, 30)
    assert run.exit_code
    assert MEMORY in run.output

    async def on_base(_):
        return runs

    with pytest.raises(EnvironmentProblem, match=r"cannot run on the base.*memory limit of 128 MB"):
        await try_base(project, on_base)


async def test_the_agent_is_told_and_its_task_goes_on(team):
    report = await team.run({"coder": [bash(HOG), FIX, DONE]})
    assert any(MEMORY.encode() in request.raw for request in team.model.requests)
    assert team.repo.changed(report.branch) == ["slug.py"]


def test_a_repository_cannot_set_the_limits():
    with pytest.raises(UsageError, match="unknown key 'sandbox'"):
        parse(SMALL.encode(), ProjectSettings, "patchmesh.toml")


def test_the_default_leaves_memory_for_the_machine():
    chosen = [Limits.of(SandboxSettings(), size * GB, {}).memory / GB for size in (2, 6, 64)]
    assert chosen == [1.5, 4, 32]


async def test_doctor_says_what_applies(cli):
    said = (await cli("doctor")).stdout
    assert "128 MB of memory, 32 MB of disk and 40 processes" in said


@pytest.mark.skipif(os.geteuid() != 0, reason="only root owns the machine's devices")
async def test_started_by_root_it_has_device_files_of_its_own(checkout):
    if os.statvfs(checkout.tmp).f_flag & os.ST_NODEV:
        pytest.skip("this file system holds no devices")
    for name in ("null", "zero", "full", "random", "urandom", "tty"):
        ours = os.stat(f"/dev/{name}")
        theirs = os.stat(f"/proc/{checkout.pid}/root/dev/{name}")
        assert theirs.st_rdev == ours.st_rdev
        assert not os.path.samestat(theirs, ours)
    assert (await checkout.run("echo x >/dev/null && head -c 3 /dev/zero", 10)).output == bytes(3)


async def test_the_limit_is_named_even_if_the_kernel_kills_the_shell(tmp_path):
    group = cgroups.Cgroup({"memory": cgroups.CgroupParent(tmp_path, 2)}, 1000, 10)
    watcher = limits.Watcher(SimpleNamespace(memory=1000), None, 0, False, None)
    watcher._cgroup = group
    events = next(tmp_path.glob("patchmesh-sandbox-*")) / "memory.events"
    events.write_text("oom_kill 1\n")
    await watcher.release()  # as a shell does when its runner has died
    events.unlink()  # the kernel removes it with the group
    assert await watcher.command_ended() == limits.Exceeded("memory", 1000)
