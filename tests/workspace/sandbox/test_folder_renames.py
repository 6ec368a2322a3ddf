"""Renaming a folder that a checkout already has."""

import errno
import os

import pytest

from patchmesh_domain.task.project import Check
from patchmesh_workspace.checkouts import probe
from patchmesh_workspace.checks.running import run_checks
from patchmesh_workspace.sandbox import renames
from patchmesh_workspace.workspace import Workspace
from tests.support import DONE, FIX, Repo, bash, until
from tests.workspace.sandbox.overlays import needs_overlays

FILES = {"one/a.txt": "a", "one/deep/er/b.txt": "b", "other.txt": "c", ".gitignore": "node_modules"}
MOVED = {
    (b"one/a.txt", "gone", b""),
    (b"one/deep/er/b.txt", "gone", b""),
    (b"two/a.txt", "file", b"a"),
    (b"two/deep/er/b.txt", "file", b"b"),
}


@pytest.fixture
def tree(tmp_path):
    return Repo(tmp_path / "tree", FILES)


def python(code):
    return f'python3 -c "import os; {code}"'


async def changes(checkout):
    return {(c.path, c.kind, c.content) for c in await checkout.changes.collect()}


@pytest.mark.parametrize(
    "command",
    [
        "git mv one two",
        python("os.rename('one/', 'two')"),
        python("os.rename(os.path.abspath('one'), 'two')"),
        python("fd = os.open('.', 0); os.chdir('/'); os.rename('one', 'two', src_dir_fd=fd, "
               "dst_dir_fd=fd)"),
        "ln -s $PWD /tmp/link; " + python("os.rename('/tmp/link/one/../one', 'two')"),
        "touch one/deep/new; rm one/deep/new; git mv one three; git mv three two",
    ],
)  # fmt: skip
@needs_overlays
async def test_a_folder_moves_and_the_move_is_found(workspace, tree, command):
    assert await workspace.require_isolation(sandboxed=True)
    async with workspace.checkout(tree.project(), tree.head) as checkout:
        done = await checkout.run(command, 30)
        assert (done.exit_code, done.text) == (0, "")
        assert await changes(checkout) == MOVED
    async with workspace.checkout(tree.project(), tree.head) as checkout:
        assert (await checkout.run("git status -s; ls", 30)).text == "one\nother.txt\n"


async def test_modes_times_and_links_move_with_it(workspace, tree):
    (tree.path / "one/link").symlink_to("a.txt")
    (tree.path / "one/a.txt").chmod(0o755)
    tree.commit({})
    listing = "find . -printf '%p %m %y %l %T@\\n' | sort"
    async with workspace.checkout(tree.project(), tree.head) as checkout:
        before = await checkout.run(f"chmod 555 one/deep; cd one; {listing}", 30)
        after = await checkout.run(f"git mv one two; cd two; {listing}", 30)
    assert "./a.txt 755" in before.text
    assert after.text == before.text


async def test_two_processes_that_move_one_folder_at_once_lose_no_file(workspace, tree):
    tree.commit({f"one/deep/{n}.txt": "n" for n in range(300)})
    move = python("os.rename('one', 'two')")
    async with workspace.checkout(tree.project(), tree.head) as checkout:
        await checkout.run(f"{move} & {move}; wait", 30)
        found = await checkout.run("find two -type f | wc -l; ls -A", 30)
    assert found.text.split() == ["302", ".git", ".gitignore", "other.txt", "two"]


async def test_a_rename_that_is_wrong_fails_as_usual_and_changes_nothing(workspace, tree):
    async with workspace.checkout(tree.project(), tree.head) as checkout:
        for arguments, error in {
            "'one', 'other.txt'": "Not a directory",
            "'one', 'one/deep/x'": "Invalid argument",
            "'missing', 'two'": "No such file",
            "'one', '/tmp/one'": "cross-device",
        }.items():
            assert error in (await checkout.run(python(f"os.rename({arguments})"), 30)).text
        assert (await checkout.run("git status -s", 30)).text == ""
        for path, _, content in await changes(checkout):
            assert content.decode() == FILES[path.decode()]


@needs_overlays
async def test_a_copy_that_fails_half_way_is_undone(workspace, tree, monkeypatch):
    move = renames._move

    def until_full(source, name, target, new_name):
        if name == b"c.txt":
            raise OSError(errno.ENOSPC, "No space left on device")
        move(source, name, target, new_name)

    tree.commit({"one/deep/c.txt": "c", **{f"one/deep/{n}.txt": "n" for n in range(20)}})
    monkeypatch.setattr(renames, "_move", until_full)
    async with workspace.checkout(tree.project(), tree.head) as checkout:
        assert (await checkout.run("git mv one two", 30)).exit_code
        assert (await checkout.run("git status -s; find -name '.patchmesh-*'", 30)).text == ""


@needs_overlays
async def test_a_check_can_rename_inside_a_borrowed_folder(workspace, tree):
    tree.write({"node_modules/.vite/deps/react.js": "cached"})
    rename = python("os.rename('node_modules/.vite/deps', 'node_modules/.vite/old')")
    check = Check(f"{rename} && cat node_modules/.vite/old/react.js")
    async with workspace.checkout(tree.project(folders=("node_modules",)), tree.head) as checkout:
        (run,) = await run_checks(checkout, [check], 30)
    assert (run.exit_code, run.output) == (0, "cached")
    assert os.listdir(tree.path / "node_modules/.vite") == ["deps"]


async def test_a_borrowed_folder_moves_with_the_folder_around_it(workspace, tree):
    tree.write({"one/node_modules/dep.js": "dep"})
    project = tree.project(folders=("one/node_modules",))
    async with workspace.checkout(project, tree.head) as checkout:
        done = await checkout.run("git mv one two && cat two/node_modules/dep.js", 30)
        assert done.text == "dep"
        assert await changes(checkout) == MOVED


@needs_overlays
async def test_without_seccomp_the_files_are_a_copy_and_dependencies_stay_writable(
    home, tree, monkeypatch
):
    def refused():
        raise OSError(errno.EBUSY, "Device or resource busy")

    monkeypatch.setattr(probe, "RenameSupervisor", refused)
    tree.write({"node_modules/dep.js": "dep"})
    async with Workspace(home) as workspace:
        assert await workspace.require_isolation(sandboxed=True) is False
        async with workspace.checkout(tree.project(folders=("node_modules",)), tree.head) as c:
            assert (await c.run("git mv one two && rm node_modules/dep.js", 30)).exit_code == 0
            assert await changes(c) == MOVED


@needs_overlays
async def test_a_closed_workspace_keeps_no_listener(home):
    def listeners():
        paths = [f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")]
        return sum("seccomp" in os.path.realpath(path) for path in paths)

    await until(lambda: listeners() == 0)
    async with Workspace(home) as workspace:
        await workspace.require_isolation(sandboxed=True)
        assert listeners()
    await until(lambda: listeners() == 0)


async def test_an_agents_git_mv_reaches_the_branch(team):
    team.repo.commit({"one/a.txt": "a"})
    report = await team.run({"coder": [[bash("git mv one two"), FIX], DONE]})
    assert team.repo.changed(report.branch) == ["one/a.txt", "slug.py", "two/a.txt"]
