"""From what commands did to the files, to a commit."""

import random

import pytest

from patchmesh_domain.task.project import FileChange, Omission
from patchmesh_workspace.system.files import MAX_FILE_BYTES, FileAccessError
from tests.support import DONE, FIX, Repo, bash, write

KEY = "-----BEGIN RSA PRIVATE KEY-----\n" + "A" * 64 + "\n-----END RSA PRIVATE KEY-----\n"
NAMES = ["a", "b", "d", "d/a", "d/e", "d/e/f", "g/h"]
MOVES = [
    "echo {n} >{a}",
    "echo {n} >>{a}",
    "rm -rf {a}",
    "rm -rf {a}; mkdir -p {a}",
    "mkdir -p {a}; echo {n} >{a}/a",
    "mv {a} {b}",
    "cp -r {a} {b}",
    "test -f {a} && chmod +x {a}",
    "rm -rf {a}; ln -s nowhere{n} {a}",
    "git checkout -q HEAD -- {a}",
]
GITS_VIEW = "export GIT_INDEX_FILE=/tmp/index$$; git add -A && git write-tree; rm $GIT_INDEX_FILE"


@pytest.mark.parametrize("sandbox", [True, False])
@pytest.mark.parametrize("seed", range(4))
async def test_random_commands_give_the_tree_that_git_sees(workspace, tmp_path, seed, sandbox):
    repo = Repo(tmp_path / "r", dict.fromkeys(["a", "b", "d/a", "d/e/f", "g/h"], "0\n"))
    project, chance = repo.project(sandbox=sandbox), random.Random(seed)
    mirror = await workspace.mirror(project.repo, project.base)
    reported, done = {}, []
    async with workspace.checkout(project, project.base) as checkout:
        for _ in range(25):
            for _ in range(chance.randint(1, 3)):
                a, b = chance.sample(NAMES, 2)
                done.append(chance.choice(MOVES).format(a=a, b=b, n=chance.randrange(10)))
                await checkout.run(done[-1], 10)
            reported |= {change.path: change for change in await checkout.changes.collect()}
            expected = (await checkout.run(GITS_VIEW, 10)).text.strip()
            assert await mirror.write_tree(project.base, [*reported.values()]) == expected, done
    async with workspace.checkout(project, project.base) as successor:
        await successor.changes.restore([*reported.values()])
        assert (await successor.run(GITS_VIEW, 10)).text.strip() == expected
        assert (
            await mirror.write_tree(project.base, [*successor.changes.so_far.values()]) == expected
        )


async def test_caches_build_output_and_secrets_stay_out_of_the_commit(team):
    team.repo.commit(
        {".gitignore": "*.tmp\n!keep.tmp\n", "web/.gitignore": "/gen/\n", "dist/a": ""}
    )
    litter = """
        python3 -m pytest -q; mkdir -p build node_modules/x web/gen x.egg-info target
        touch build/a node_modules/x/i.js web/gen/a x.egg-info/P target/a a.o a.tmp .coverage
        touch .env.local id_rsa keep.tmp dist/b .env.example"""
    calls = [
        bash(litter),
        write(".env", "A=1"),
        write("cert.pem", KEY),
        write("tools/build/a.sh", ""),
    ]
    report = await team.run({"coder": [calls, FIX, DONE]})
    assert team.repo.changed(report.branch) == [
        *(".env.example", "dist/b", "keep.tmp", "slug.py", "tools/build/a.sh")
    ]
    assert ["not be committed" in r.text for r in team.results()[1:4]] == [True, True, False]


async def test_a_file_ignored_later_leaves_and_a_tracked_one_never_does(workspace, repo):
    async with workspace.checkout(repo.project(), repo.head) as checkout:
        await checkout.run("mkdir out; echo x >out/a", 10)
        await checkout.changes.collect()
        await checkout.run("printf 'out/\\n*.py\\n!\\n' >.gitignore; echo >>slug.py", 10)
        await checkout.changes.collect()
        kinds = {path: change.kind for path, change in checkout.changes.so_far.items()}
    assert kinds == {"out/a": "gone", ".gitignore": "file", "slug.py": "file"}


async def test_a_file_over_the_limit_is_named_until_it_is_removed(workspace, repo):
    async with workspace.checkout(repo.project(), repo.head) as checkout:
        await checkout.run(f"truncate -s {MAX_FILE_BYTES + 1} huge; echo x >small", 10)
        assert [change.path for change in await checkout.changes.collect()] == [b"small"]
        assert checkout.changes.left_out == [Omission("huge", "it is larger than 50 MB")]
        await checkout.run("rm huge", 10)
        assert await checkout.changes.collect() == []
        assert checkout.changes.left_out == []


async def test_what_the_agent_does_with_git_changes_nothing_of_the_result(team):
    commit = bash("git checkout -qb mine && git commit -qam mine && git log --format=%s")
    report = await team.run({"coder": [FIX, commit, DONE]})
    assert team.results()[1].text == "mine\nA commit\n"
    assert team.repo.git("log", "--format=%s|%an", report.branch).splitlines() == [
        *("slugify() drops digits; keep them|Test", "A commit|Test")
    ]


async def test_nearby_commits_share_one_copy_of_the_files(workspace, repo, home):
    for number in range(3):
        repo.commit({"n.txt": str(number)})
        async with workspace.checkout(repo.project(), repo.head) as checkout:
            done = await checkout.run("cat n.txt; git status --porcelain; git rev-parse HEAD", 10)
            assert done.text == f"{number}{repo.head}\n"
            assert await checkout.changes.collect() == []
    assert len(list(home.glob("work/repos/*/templates/*"))) == 1


TRACKED = [
    "old/target/x.py",
    "old/build/y.py",
    "old/package-lock.json",
    "old/.env",
    "old/a.tmp",
    "b",
]
PLACES = [*TRACKED, "old", "old/target", "new", "new/build", "dist", "dist/k", "c.log", "git~1"]
OPERATIONS = [
    "mkdir -p $(dirname {a}); echo {n} >>{a}",
    "mkdir -p $(dirname {b}); mv {a} {b}",
    "mv {a} {b}",
    "cp -r {a} {b}",
    "rm -rf {a}",
    "mkdir -p {a}",
    "mkdir -p {a}; echo {n} >{a}/pyvenv.cfg",
    "test -f {a} && chmod +x {a}",
    "test -e {a} || ln -s nowhere{n} {a}",
]
LISTING = r"""find . -path ./.git -prune -o -type l -printf '120000 %P %l\n' \
    -o -type f -perm -u+x -printf '100755 %P ' -exec paste -s {} \; \
    -o -type f -printf '100644 %P ' -exec paste -s {} \; -o -type d -empty -printf 'empty %P/ \n'"""


async def files_in(checkout):
    rows = (row.split(" ", 2) for row in (await checkout.run(LISTING, 10)).text.splitlines())
    return {path: (mode, content) for mode, path, content in rows}


async def files_of(mirror, tree):
    rows = [row.split() for row in (await mirror.git("ls-tree", "-r", tree)).decode().splitlines()]
    blobs = [(await mirror.git("cat-file", "blob", row[2])).decode() for row in rows]
    return {
        row[3]: (row[0], "\t".join(blob.split())) for row, blob in zip(rows, blobs, strict=True)
    }


@pytest.mark.parametrize("sandbox", [True, False])
@pytest.mark.parametrize("seed", [0, 3, 8, 14, 20])
async def test_a_commit_equals_the_checkout_apart_from_what_is_named(
    workspace, tmp_path, seed, sandbox
):
    repo = Repo(tmp_path / "r", {path: f"{path}\n" for path in TRACKED})
    repo.commit({".gitignore": "*.tmp\n"})
    project, chance, done = repo.project(sandbox=sandbox), random.Random(seed), []
    mirror = await workspace.mirror(project.repo, project.base)
    async with workspace.checkout(project, project.base) as checkout:
        committed = await files_of(mirror, project.base)
        for number in range(30):
            a, b = chance.sample(PLACES, 2)
            done.append(chance.choice(OPERATIONS).format(a=a, b=b, n=number))
            await checkout.run(done[-1], 10)
            await checkout.changes.collect()
            changes, before = [*checkout.changes.so_far.values()], committed
            committed = await files_of(mirror, await mirror.write_tree(project.base, changes))
            named = [omission.path for omission in checkout.changes.left_out]
            folders = tuple(path for path in named if path.endswith("/"))
            present = await files_in(checkout)
            named += ["old/", "old/build/", "old/target/"]  # emptied, so deleted as in git
            expected = {
                p: f for p, f in present.items() if not (p in named or p.startswith(folders))
            }
            assert committed == expected, done
            if "mv " in done[-1] and b != "git~1" and a != "git~1":
                # A move loses none of the original files, unless it overwrites one.
                originals = {f for f in before.values() if f[1] in TRACKED}
                assert originals & set(present.values()) <= set(committed.values()), done
    async with workspace.checkout(project, project.base) as successor:
        await successor.changes.restore(changes)
        tree = await mirror.write_tree(project.base, [*successor.changes.so_far.values()])
        assert await files_of(mirror, tree) == committed


@pytest.mark.parametrize("sandbox", [True, False])
@pytest.mark.parametrize(
    ("turns", "added", "named"),
    [
        (["cp -r old new"], ["new/a.py", "new/build/y.py"], []),
        (["cp -r old new; echo >>new/build/y.py", "rm -r old"], ["new/a.py", "new/build/y.py"], []),
        (["mv old dist", "echo >>dist/a.py"], ["dist/a.py", "dist/build/y.py"], []),
        (["echo >>old/a.py", "mv old/a.py a.log"], ["a.log"], []),
        (["mkdir dist; cp old/a.py dist", "rm old/a.py"], [], ["dist/"]),
        (["mv old/a.py old/a.orig", "echo new >old/a.py"], [], ["old/a.orig"]),
        (["cp t/.env .env"], [], [".env"]),
        (
            ["python3 -m venv --without-pip ."],
            [],
            ["bin/", "include/", "lib/", "lib64", "pyvenv.cfg"],
        ),
        (
            ["mkdir e; mkfifo f; touch git~1; ln -s a .gitmodules"],
            [],
            [".gitmodules", "e/", "f", "git~1"],
        ),
        (["git init -q n; touch n/a"], ["n/a"], ["n/.git/"]),
    ],
)
async def test_moves_and_copies_are_told_from_output(workspace, repo, sandbox, turns, added, named):
    repo.commit({"old/a.py": "a\n", "old/build/y.py": "y\n", "t/.env": "A=\n"})
    async with workspace.checkout(repo.project(sandbox=sandbox), repo.head) as checkout:
        for command in turns:
            await checkout.run_or_raise(command)
            await checkout.changes.collect()
        present = (p for p, change in checkout.changes.so_far.items() if change.kind != "gone")
        assert sorted(path for path in present if path not in checkout.tree) == added
        assert [omission.path for omission in checkout.changes.left_out] == named


@pytest.mark.parametrize("sandbox", [True, False])
@pytest.mark.parametrize("command", ["echo >>sub/a", "rm sub/a", "touch sub/b", "rm -rf sub"])
async def test_a_change_to_a_submodule_is_named(workspace, repo, tmp_path, sandbox, command):
    inner = Repo(tmp_path / "inner", {"a": "a\n"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(inner.path), "sub")
    repo.commit({})
    async with workspace.checkout(repo.project(sandbox=sandbox), repo.head) as checkout:
        await checkout.run_or_raise(
            "git status; mkdir sub/__pycache__; touch sub/__pycache__/a.pyc"
        )
        assert (await checkout.changes.collect(), checkout.changes.left_out) == ([], [])
        await checkout.run_or_raise(command)
        assert await checkout.changes.collect() == []
        assert [omission.path for omission in checkout.changes.left_out] == ["sub/"]


async def test_a_tracked_file_over_the_limit_is_never_deleted(workspace, repo):
    repo.commit({"old/data": "1\n"})
    mirror = await workspace.mirror(str(repo.path), repo.head)
    async with workspace.checkout(repo.project(), repo.head) as checkout:
        await checkout.run_or_raise(f"truncate -s {MAX_FILE_BYTES + 1} old/data")
        tree = await mirror.write_tree(repo.head, await checkout.changes.collect())
        assert tree == await mirror.tree_id(repo.head)
        assert [omission.path for omission in checkout.changes.left_out] == ["old/data"]
        await checkout.run_or_raise("mv old new")
        await checkout.changes.collect()
        assert checkout.changes.lost == {"new/data": "it is larger than 50 MB"}


@pytest.mark.parametrize("path", ["vault/a", "a.ps1", "git~1/a"])
async def test_no_caller_can_commit_what_git_would_store_wrongly(workspace, repo, path):
    rules = "[attr]secret filter=crypt\nvault/* secret\n*.ps1 working-tree-encoding=UTF-16LE\n"
    repo.commit({".gitattributes": rules})
    mirror = await workspace.mirror(str(repo.path), repo.head)
    with pytest.raises(FileAccessError, match=f"{path} cannot be committed"):
        await mirror.write_tree(repo.head, [FileChange(path.encode(), "file", b"abc\n")])
