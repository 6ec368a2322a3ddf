"""What the user is shown is what the branch holds, through follow-ups, rewinds and moves."""

import random

import pytest

from patchmesh import UsageError
from patchmesh_models.scripted import Call
from tests.support import DONE, FIX, PASS, Gate, Repo, bash, write

NOTHING = Call("Finish", summary="It is so already.", no_change_needed=True)


def steps_named(report, word):
    return [step.id for step in report.steps if word in step.id and step.status == "done"]


async def assert_consistent(task, repo):
    report = await task.result()
    assert report.status == "passed", report.detail
    assert repo.git("rev-parse", report.branch) == report.commit
    assert await task.diff() == repo.raw(
        "diff-tree", "-p", "-M", "--binary", report.base, report.branch
    )
    assert [file.path for file in report.files] == repo.changed(report.branch, report.base)
    assert (report.review.verdict, len(report.checks)) == ("pass", 1)
    return report


async def test_after_a_rewind_the_branch_lacks_the_follow_up_and_so_does_the_next(team, repo):
    first = await team.run()
    team.play({"coder": [write("rewound.txt", "x"), DONE]})
    await team.task.reply("Add a file")
    second = await team.task.result()
    await team.task.rewind(*steps_named(first, "deliver"))
    back = await assert_consistent(team.task, repo)
    assert (back.commit, back.summary) == (first.commit, first.summary)
    assert repo.git("rev-parse", first.branch) == second.commit  # nothing is lost

    team.play({"coder": [write("next.txt", "x"), DONE]})
    await team.task.reply("Add another")
    last = await assert_consistent(team.task, repo)
    assert (last.branch, repo.changed(last.branch)) == (back.branch, ["next.txt", "slug.py"])


@pytest.mark.parametrize("status", ["passed", "unverified"])
async def test_a_follow_up_that_edits_nothing_keeps_the_result(team, status):
    if status == "unverified":
        team.repo.git("rm", "-q", "test_slug.py")
        team.repo.commit({})
    first = await team.run(**({"check": None} if status == "unverified" else {}))
    team.play({"coder": [NOTHING]})
    for text in ("Is it done?", "Are you sure?"):
        await team.task.reply(text)
        after = await team.task.result()
        for name in ("commit", "branch", "summary", "checks", "review", "files"):
            assert getattr(after, name) == getattr(first, name)
        assert after.status == first.status == status
        note = "The follow-up changed nothing: It is so already."
        assert after.detail == f"{first.detail}\n\n{note}".strip()


@pytest.mark.parametrize("seed", range(4))
async def test_any_mix_of_follow_ups_rewinds_and_applies_shows_what_the_branch_holds(
    team, repo, tmp_path, seed
):
    chance = random.Random(seed)
    repo.git("clone", "-q", ".", str(tmp_path / "clone"))
    clone, edits = Repo(tmp_path / "clone"), {}

    def play(request):
        if request.role == "reviewer":
            return PASS
        # Each run of a step makes an edit of its own, also when it runs again after a rewind.
        edit = edits.setdefault(request.step, chance.choice(["add", "add", "change", "none"]))
        if not request.step.startswith("r"):
            return DONE if request.turn else [FIX, write("notes.txt", request.step)]
        if edit == "none":
            return NOTHING
        name = "notes.txt" if edit == "change" else f"{len(edits)}.txt"
        return DONE if request.turn else write(name, f"{request.step}\n")

    task = await team.submit(play)
    report = await assert_consistent(task, repo)
    for number in range(8):
        action = chance.choice(["reply", "reply", "rewind", "apply"])
        if action == "reply":
            await task.reply(f"More, {number}")
        elif action == "rewind":
            await task.rewind(chance.choice(steps_named(report, "")))
        report = await assert_consistent(task, repo)
        if action == "apply" or number == 7:
            await task.apply(clone.path)
            clone.git("add", "-A")
            assert clone.git("write-tree") == repo.git("rev-parse", f"{report.branch}^{{tree}}")
            clone.git("reset", "-q")


@pytest.mark.parametrize("when", ["waiting", "running"])
async def test_a_task_waits_for_a_moved_repository_and_goes_on_at_its_new_path(
    team, repo, tmp_path, when
):
    gate = Gate(FIX)
    script = {"coder": [gate, bash("true"), DONE]}
    task = await team.submit(script, approve="all" if when == "waiting" else "none")
    await gate.reached.wait()
    if when == "waiting":
        gate.opened.set()
        await task.result()
    moved = Repo(repo.path.rename(tmp_path / "moved"))
    await task.approve() if when == "waiting" else gate.opened.set()
    report = await task.result()
    assert (report.status, report.reason) == ("waiting", "environment")
    assert "is no longer there" in report.detail

    with pytest.raises(UsageError, match="lacks the task's base"):
        await task.resume(repo=Repo(tmp_path / "other", {"a": "b"}).path)
    await task.resume(repo=moved.path)
    if (await task.result()).reason == "approval":
        await task.approve()
    report = await assert_consistent(task, moved)
    assert report.repo == str(moved.path)
