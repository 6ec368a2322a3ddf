"""From the working tree with `--dirty`, and back into it with `apply` and `checkout`."""

import json
import os

import pytest

from patchmesh import Conflict, PatchmeshError, UsageError
from patchmesh.cli.summary import summarize
from tests.support import DONE, FIX, HAPPY, SLUG, Gate, Repo, bash, write
from tests.workspace.git.git_server import fingerprint, follow_up

FIXED = SLUG.replace("a-z", "a-z0-9")
KEY = "-----BEGIN RSA PRIVATE KEY-----\n" + "A" * 64


async def test_dirty_starts_from_your_work_and_apply_adds_only_the_tasks(team, repo):
    repo.commit({".gitignore": "*.tmp\n", "old": "x"})
    (repo.path / "old").unlink()
    repo.write({"staged": "1"})
    repo.git("add", "staged")
    repo.write({"slug.py": "# mine\n" + SLUG, "build/new.py": "2", "a.tmp": "3"})
    repo.write({".env": "SECRET=1", "deploy/server.pem": KEY})
    Repo(repo.path / "nested", {"file": "x"})
    before = fingerprint(repo)

    report = await team.run(HAPPY, dirty=True)
    assert fingerprint(repo) == before
    assert repo.changed(report.base) == ["build/new.py", "old", "slug.py", "staged"]
    assert (await team.task.state()).request.left_out == (".env", "deploy/server.pem", "nested/")
    assert [file.path for file in report.files] == ["slug.py"]
    advice = "\n".join(summarize(report))
    assert "patchmesh apply" in advice
    assert "merge" not in advice

    repo.write({"staged": "changed since"})
    assert (await team.task.apply()).files == ("slug.py",)
    assert (repo.path / "slug.py").read_text() == "# mine\n" + FIXED


async def test_dirty_works_before_the_first_commit(team, tmp_path):
    team.repo.git("init", "-q", str(tmp_path / "new"))
    repo = Repo(tmp_path / "new")
    repo.write({"slug.py": SLUG})
    with pytest.raises(UsageError, match="--dirty"):
        await team.submit(repo=repo.path)
    assert (await team.run(HAPPY, repo=repo.path, dirty=True)).status == "passed"
    await team.task.apply()
    assert (repo.path / "slug.py").read_text() == FIXED
    assert not (repo.path / ".git/index").exists()


async def test_dirty_refuses_a_base_and_a_url(team):
    for options in ({"base": "main"}, {"repo": f"file://{team.repo.path}"}):
        with pytest.raises(UsageError, match="--dirty needs"):
            await team.submit(dirty=True, **options)


async def test_apply_brings_every_kind_of_change_and_merges_with_yours(team, repo, monkeypatch):
    repo.commit({"gone": "x", "tool": "y", "docs/page": "z", "becomes/file": "w"})
    work = "rm -r gone becomes; echo 1 >becomes; chmod +x tool; ln -s tool link"
    work += "; printf '\\0\\377' >é.bin"
    await team.run({"coder": [[FIX, bash(work)], DONE]})
    repo.commit({"slug.py": "# committed\n" + SLUG})
    repo.write({"slug.py": "# unstaged\n# committed\n" + SLUG})
    index = (repo.path / ".git/index").read_bytes()
    monkeypatch.chdir(repo.path / "docs")

    await team.task.apply()
    assert (repo.path / "slug.py").read_text() == "# unstaged\n# committed\n" + FIXED
    assert not (repo.path / "gone").exists()
    assert os.access(repo.path / "tool", os.X_OK)
    assert os.readlink(repo.path / "link") == "tool"
    assert (repo.path / "é.bin").read_bytes() == b"\0\xff"
    assert (repo.path / "becomes").read_text() == "1\n"
    assert (repo.path / ".git/index").read_bytes() == index


async def test_apply_brings_only_what_is_not_applied_yet(team, repo, home):
    await team.run(HAPPY)
    await team.task.apply()
    assert (await team.task.apply()).files == ()
    repo.git("checkout", "-q", ".")
    assert (await team.task.apply()).files == ("slug.py",)

    edited = FIXED.replace("0-9", "0-9_")
    repo.write({"slug.py": edited})
    assert (await team.task.apply()).files == ()
    await follow_up(team)
    assert (await team.task.apply()).files == ("NEWS",)
    assert (repo.path / "slug.py").read_text() == edited

    (record,) = home.glob("work/applied/*/*.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 2}))
    with pytest.raises(UsageError, match="upgrade patchmesh"):
        await team.task.apply()


async def test_apply_knows_what_you_merged_with_git(team, repo):
    repo.git("merge", "-q", (await team.run(HAPPY)).branch)
    repo.commit({"slug.py": FIXED.replace("0-9", "0-9_")})
    await follow_up(team)
    assert (await team.task.apply()).files == ("NEWS",)


async def rewind_to(team, report):
    await team.task.rewind(next(s.id for s in report.steps if s.id.startswith("deliver")))
    assert (await team.task.result()).commit == report.commit


@pytest.mark.parametrize("taken_by", ["apply", "git", "apply, with the record lost"])
async def test_apply_after_a_rewind_takes_the_later_result_out(team, repo, home, taken_by):
    first = await team.run(HAPPY)
    second = await follow_up(team)
    if taken_by == "git":
        repo.git("merge", "-q", second.commit)
    else:
        await team.task.apply()
    if "lost" in taken_by:
        next(home.glob("work/applied/*/*.json")).write_bytes(b"")
    repo.write({"slug.py": "# mine\n" + FIXED})

    await rewind_to(team, first)
    assert (await team.task.apply()).files == ("NEWS",)
    assert (await team.task.apply()).files == ()
    await follow_up(team, "OTHER")
    assert (await team.task.apply()).files == ("OTHER",)
    assert not (repo.path / "NEWS").exists()
    assert (repo.path / "slug.py").read_text() == "# mine\n" + FIXED


async def test_going_back_keeps_your_commits_that_the_later_result_built_on(team, repo):
    first = await team.run(HAPPY)
    repo.git("checkout", "-q", first.branch)
    repo.commit({"mine": "x"})
    repo.git("checkout", "-q", "-b", "work")
    await follow_up(team)
    assert (await team.task.apply()).files == ("NEWS",)
    await team.task.rewind(next(s.id for s in first.steps if s.id.startswith("deliver")))
    await team.task.result()
    assert (await team.task.apply()).files == ("NEWS",)
    assert repo.git("status", "--porcelain") == ""


async def test_apply_sees_what_you_have_put_back_since_your_own_commits(team, repo):
    await team.run(HAPPY)
    repo.commit({"slug.py": "# mine\n" + SLUG})
    await team.task.apply()
    repo.git("checkout", "-q", ".")
    assert (await team.task.apply()).files == ("slug.py",)
    repo.commit({})
    await follow_up(team)
    await team.task.apply()
    repo.git("clean", "-qf")
    assert (await team.task.apply()).files == ("NEWS",)


@pytest.mark.parametrize("rewound", [False, True])
async def test_an_apply_that_was_killed_half_way_is_completed(team, repo, home, rewound):
    first = await team.run(HAPPY)
    await team.task.apply()
    await follow_up(team, "NEWS")
    await follow_up(team, "OTHER")
    # The filter saves the record as it is while the files are written.
    (record,) = home.glob("work/applied/*/*.json")
    repo.write({".git/info/attributes": "OTHER filter=spy\n"})
    repo.git("config", "filter.spy.smudge", f"cp {record} {record}.then; cat")
    await team.task.apply()
    os.replace(f"{record}.then", record)
    (repo.path / "OTHER").unlink()

    if rewound:
        await rewind_to(team, first)
    assert (await team.task.apply()).files == (("NEWS",) if rewound else ("OTHER",))


async def test_a_conflict_or_a_file_in_the_way_changes_nothing(team, repo):
    added = [write(path, "the task's") for path in ("a", "b", "c/inner", "d", "harmless")]
    await team.run({"coder": [[FIX, *added], DONE]})
    repo.write({".git/info/exclude": "b\nc\nd\n", "slug.py": SLUG.replace("a-z", "A-Z")})
    repo.write(dict.fromkeys(("a", "b", "c", "d/inner"), "mine"))
    before = fingerprint(repo)
    with pytest.raises(Conflict) as raised:
        await team.task.apply()
    assert raised.value.paths == ["a", "b", "c", "d", "slug.py"]
    assert fingerprint(repo) == before


async def test_a_failure_half_way_is_undone(team, repo):
    await team.run({"coder": [[FIX, write("a", "x"), write("z.enc", "x")], DONE]})
    repo.write({".git/info/attributes": "*.enc filter=locked\n"})
    for key, value in {"smudge": "false", "clean": "cat", "required": "true"}.items():
        repo.git("config", f"filter.locked.{key}", value)
    before = fingerprint(repo)
    with pytest.raises(PatchmeshError, match="locked"):
        await team.task.apply()
    assert fingerprint(repo) == before


@pytest.mark.parametrize("by_url", [False, True])
async def test_checkout_has_the_work_so_far_of_a_stopped_task(team, tmp_path, by_url):
    gate = Gate(DONE)
    task = await team.submit({"coder": [FIX, gate]}, repo=by_url and f"file://{team.repo.path}")
    await gate.reached.wait()
    await task.cancel()
    with pytest.raises(UsageError, match="delivered nothing"):
        await task.apply()
    with pytest.raises(UsageError, match="not an empty folder"):
        await task.checkout(tmp_path)
    assert (await task.checkout(tmp_path / "out")).branch is None
    assert (tmp_path / "out/slug.py").read_text() == FIXED
    assert team.repo.branches() == []
    gate.opened.set()
