"""`apply` and `--dirty` on working trees that git treats in a special way."""

import os
import subprocess

import pytest

from patchmesh import Conflict, PatchmeshError
from patchmesh_workspace.git.repository import Repository
from patchmesh_workspace.system.file_transaction import FileTransaction
from patchmesh_workspace.working_tree.apply import merge_into
from patchmesh_workspace.working_tree.snapshot import snapshot
from tests.support import Repo
from tests.workspace.git.git_server import fingerprint

TEXT = "".join(f"line {number}\n" for number in range(1, 10))
EDITED = TEXT.replace("line 9", "the task's")


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo", dict.fromkeys(("a", "in/b", "out/c", "z"), TEXT))


def change(repo, files=None, command="true"):
    """A commit on top of HEAD, made in a clone that has none of the user's settings."""
    repo.git("clone", "-q", ".", "../task")
    task = Repo(repo.path.parent / "task")
    task.write(files or {})
    subprocess.run(command, shell=True, cwd=task.path, check=True)
    task.commit({})
    repo.git("fetch", "-q", "--no-recurse-submodules", "../task")
    return [(repo.head, task.head)]


async def apply(repo, changes):
    index = (repo.path / ".git/index").read_bytes()
    files = await merge_into(Repository(repo.path), changes)
    assert (repo.path / ".git/index").read_bytes() == index
    assert not [*repo.path.rglob("*patchmesh-*")]
    return files


async def refused(repo, changes, why, kind=Conflict):
    before = fingerprint(repo), sorted(repo.path.glob("[!.]*/**"))
    with pytest.raises(kind, match=f"nothing was applied.*{why}"):
        await apply(repo, changes)
    assert (fingerprint(repo), sorted(repo.path.glob("[!.]*/**"))) == before


def read(repo, path):
    return (repo.path / path).read_bytes().decode()


def mode(repo, path):
    return (repo.path / path).stat().st_mode & 0o777


def use_filter(repo, pattern, **commands):
    repo.write({".git/info/attributes": f"{pattern} filter=mine\n"})
    for key, command in commands.items():
        repo.git("config", f"filter.mine.{key}", command)


@pytest.mark.parametrize("index", ["--sparse-index", "--no-sparse-index"])
@pytest.mark.parametrize("outside", ["echo more >>out/c", "rm out/c"])
async def test_a_change_outside_a_sparse_checkout_is_refused_until_it_is_widened(
    repo, index, outside
):
    changes = change(repo, {"in/b": EDITED}, outside)
    repo.git("sparse-checkout", "set", index, "in")
    await refused(repo, changes, "not checked out: out/c.*sparse-checkout add")
    repo.git("sparse-checkout", "add", "out")
    assert await apply(repo, changes) == ["in/b", "out/c"]
    assert repo.git("diff", changes[0][1]) == ""


@pytest.mark.parametrize("index", ["--sparse-index", "--no-sparse-index"])
async def test_a_sparse_checkout_gets_new_files_and_its_snapshot_is_whole(repo, index):
    changes = change(repo, {"in/b": EDITED, "new/d": "new"})
    repo.git("sparse-checkout", "set", index, "in")
    assert await apply(repo, changes) == ["in/b", "new/d"]
    assert (read(repo, "in/b"), read(repo, "new/d")) == (EDITED, "new")
    assert not (repo.path / "out").exists()
    assert repo.changed((await snapshot(Repository(repo.path), 0)).commit) == ["in/b", "new/d"]
    repo.write({"out/c": "brought back, and edited"})
    taken = await snapshot(Repository(repo.path), 0)
    assert (repo.changed(taken.commit), taken.left_out) == (["in/b", "new/d", "out/c"], [])


async def test_permissions_attributes_and_other_hard_links_are_kept(repo, tmp_path):
    files = {"a": EDITED, "z": EDITED, "in/b": EDITED}
    changes = change(repo, files, "chmod +x in/b; mv out/c out/C")
    for path, bits in {"a": 0o600, "z": 0o444, "in/b": 0o640, "out/c": 0o600, "out": 0o700}.items():
        (repo.path / path).chmod(bits)
    os.link(repo.path / "a", tmp_path / "backup")
    os.utime(repo.path / "a", (0, 0))
    if os.getuid() == 0:
        os.chown(repo.path / "z", 1234, 1234)
    owner = (repo.path / "z").stat()[4:6]

    assert await apply(repo, changes) == ["a", "in/b", "out/C", "out/c", "z"]
    modes = [mode(repo, path) for path in ("a", "z", "in/b", "out/C", "out")]
    assert modes == [0o600, 0o444, 0o750, 0o600, 0o700]
    assert {path: read(repo, path) for path in files} == files
    assert os.listdir(repo.path / "out") == ["C"]
    assert (tmp_path / "backup").read_text() == TEXT
    assert (repo.path / "a").stat().st_mtime > 0
    assert (repo.path / "z").stat()[4:6] == owner


@pytest.mark.parametrize("flag", ["--skip-worktree", "--assume-unchanged"])
async def test_edits_hidden_from_git_are_kept_by_apply_and_named_by_dirty(repo, flag):
    changes = change(repo, {"a": EDITED})
    repo.git("update-index", flag, "a", "z")
    repo.write({"a": "password\n" + TEXT})
    assert await snapshot(Repository(repo.path), 0) == (repo.head, ["a"])
    assert await apply(repo, changes) == ["a"]
    assert read(repo, "a") == "password\n" + EDITED
    repo.write({"a": TEXT.replace("line 9", "mine")})
    await refused(repo, changes, "conflict with the task in a")
    (repo.path / "a").unlink()
    await refused(repo, changes, " a;")


async def test_lines_that_a_clean_filter_hides_are_kept(repo):
    changes = change(repo, {"a": EDITED})
    use_filter(repo, "a", clean="sed /private/d")
    repo.write({"a": TEXT + "private\n"})
    await refused(repo, changes, "hides in a")
    repo.write({"a": "private\n" + TEXT})
    assert await apply(repo, changes) == ["a"]
    assert read(repo, "a") == "private\n" + EDITED


@pytest.mark.parametrize("command", ["rm z", "mv z y", "ln -sf a z"])
async def test_a_file_with_hidden_lines_is_not_removed(repo, command):
    changes = change(repo, {"a": EDITED}, command)
    use_filter(repo, "z", clean="sed /private/d")
    repo.write({"z": "private\n" + TEXT})
    await refused(repo, changes, "hides in z")


async def test_the_task_may_write_what_a_clean_filter_hides(repo):
    changes = change(repo, {"a": TEXT + "private\n"})
    use_filter(repo, "a", clean="sed /private/d")
    await apply(repo, changes)
    assert read(repo, "a") == TEXT + "private\n"


@pytest.mark.parametrize(
    ("smudge", "why"), [("false", "smudge filter mine failed"), ("true", "not survive")]
)
async def test_a_broken_smudge_filter_undoes_everything(repo, smudge, why):
    files = {"a": EDITED, ".gitattributes": "*.x text\n", "new/deep/z.enc": "x"}
    changes = change(repo, files, "rm -r in out; echo file >out")
    use_filter(repo, "*.enc", smudge=smudge)
    (repo.path / "a").chmod(0o600)
    await refused(repo, changes, why, PatchmeshError)


async def test_a_failing_clean_filter_puts_no_plain_text_in_a_snapshot(repo):
    use_filter(repo, "a", clean="false")
    repo.write({"a": "was to be encrypted"})
    with pytest.raises(PatchmeshError, match="a: clean filter 'mine' failed"):
        await snapshot(Repository(repo.path), 0)


@pytest.mark.parametrize("autocrlf", ["true", "input"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
async def test_a_file_keeps_its_line_endings(repo, autocrlf, ending):
    changes = change(repo, {"a": EDITED, "new": "x\n", "dos": "x\r\n"}, "rm z")
    repo.git("config", "core.autocrlf", autocrlf)
    repo.write(dict.fromkeys("az", TEXT.replace("\n", ending)))
    assert await apply(repo, changes) == ["a", "dos", "new", "z"]
    assert read(repo, "a") == EDITED.replace("\n", ending)
    assert read(repo, "new") == {"true": "x\r\n", "input": "x\n"}[autocrlf]
    assert read(repo, "dos") == "x\r\n"


async def test_mixed_line_endings_stay_and_the_tasks_attributes_apply(repo):
    files = {"a": EDITED, ".gitattributes": "*.bat eol=crlf\n", "!.bat": "x\n"}
    changes = change(repo, files)
    repo.git("config", "core.autocrlf", "input")
    repo.write({"a": TEXT.replace("\n", "\r\n", 2)})
    await apply(repo, changes)
    assert (read(repo, "a"), read(repo, "!.bat")) == (EDITED.replace("\n", "\r\n", 2), "x\r\n")


async def test_a_working_tree_encoding_is_followed_or_the_change_is_refused(repo):
    changes = change(repo, {"a": TEXT + "é中\n"})
    repo.write({".git/info/attributes": "a working-tree-encoding=ISO-8859-1\n"})
    await refused(repo, changes, "not survive .* of a")
    repo.write({".git/info/attributes": "a working-tree-encoding=UTF-16LE\n"})
    repo.write({"a": TEXT.encode("utf-16-le")})
    await apply(repo, changes)
    assert (repo.path / "a").read_bytes() == (TEXT + "é中\n").encode("utf-16-le")


async def test_a_merge_in_progress_stays_and_its_conflicts_are_not_touched(repo):
    changes = change(repo, {"a": EDITED})
    repo.git("checkout", "-q", "-b", "other")
    repo.commit({"a": "theirs\n" + TEXT})
    repo.git("checkout", "-q", "main")
    repo.commit({"a": "ours\n" + TEXT})
    with pytest.raises(subprocess.CalledProcessError):
        repo.git("merge", "other")
    await refused(repo, changes, "unresolved conflict in a")
    repo.write({"a": "both\n" + TEXT})
    repo.git("add", "a")
    await apply(repo, changes)
    assert read(repo, "a") == "both\n" + EDITED
    assert (repo.path / ".git/MERGE_HEAD").exists()


async def test_a_file_with_intent_to_add_is_the_users_work(repo):
    changes = change(repo, {"new": "the task's"})
    repo.write({"new": "mine"})
    repo.git("add", "--intent-to-add", "new")
    await refused(repo, changes, "conflict with the task in new")
    assert repo.show((await snapshot(Repository(repo.path), 0)).commit, "new") == b"mine"


async def test_nothing_is_written_through_a_link_or_over_a_folder(repo, tmp_path):
    changes = change(repo, {"in/b": EDITED, "in/new": "x", "a": EDITED})
    (repo.path / "in").rename(tmp_path / "moved")
    (repo.path / "in").symlink_to(tmp_path / "moved")
    await refused(repo, changes, " in")
    assert os.listdir(tmp_path / "moved") == ["b"]
    repo.git("checkout", "-q", "-f")
    (repo.path / "a").unlink()
    repo.write({"a/mine": "x"})
    await refused(repo, changes, "conflict with the task in a")


async def test_files_folders_and_links_replace_each_other(repo):
    command = "rm -r a in out z; mkdir a; echo 1 >a/f; ln -s a in; echo 2 >out; ln -s out z"
    changes = change(repo, command=command)
    repo.write({".git/info/exclude": "*.o\n", "out/ignored.o": "mine"})
    await refused(repo, changes, "conflict with the task in out")
    (repo.path / "out/ignored.o").unlink()
    await apply(repo, changes)
    assert (read(repo, "in/f"), read(repo, "z")) == ("1\n", "2\n")
    await apply(repo, [changes[0][::-1]])
    assert repo.git("status", "--porcelain") == ""


async def test_a_change_to_a_submodule_is_refused(repo):
    Repo(repo.path / "sub", {"file": "x"})
    repo.commit({})
    changes = change(repo, {"a": EDITED}, "git rm -q --cached sub; rmdir sub")
    await refused(repo, changes, "submodule sub")


def test_an_interrupted_transaction_puts_the_same_files_back(repo, tmp_path):
    before = fingerprint(repo), (repo.path / "a").stat().st_ino

    def interrupted():
        with FileTransaction(repo.path, tmp_path) as files:
            files.write("a", repo.path / ".git/HEAD", "a", True)
            files.delete("in/b")
            files.finish(["in/b"])
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert (fingerprint(repo), (repo.path / "a").stat().st_ino) == before
