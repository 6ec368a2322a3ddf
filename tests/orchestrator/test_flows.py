"""Flows from the task's text to its branch, over a real mesh."""

import pytest

from patchmesh import UsageError
from patchmesh_bus.nats.streams import WORK
from patchmesh_orchestrator.engine.service import Orchestrator
from tests.agents.evidence.stories import ADD_TEST
from tests.support import (
    DONE,
    FIX,
    HAPPY,
    PASS,
    QUICK_CHECK,
    SLUG,
    Call,
    Gate,
    bash,
    depth,
    stop,
    until,
    write,
)

WRONG = Call("Edit", file_path="slug.py", old_string="[a-z]+", new_string="[a-z2]+")
MEND = Call("Edit", file_path="slug.py", old_string="[a-z2]+", new_string="[a-z0-9]+")
REVISE = Call(
    "Finish", verdict="revise", findings=[{"file": "slug.py", "line": 4, "message": "Why?"}]
)


def roles(report):
    return [
        step.role if step.role != "executor" else step.id.split("-")[0] for step in report.steps
    ]


def scribble(request):
    return [write(f"{request.step}.txt", "x"), DONE]


async def test_quick_codes_checks_reviews_and_delivers(team):
    report = await team.run({"coder": [[FIX, ADD_TEST], DONE]}, check=None)
    assert roles(report) == ["prepare", "try", "coder", "checks", "checks", "reviewer", "deliver"]
    assert (report.status, report.base, report.summary) == (
        "passed",
        team.repo.head,
        "Keeps digits.",
    )
    assert [(c.check.command, c.tests_run) for c in report.checks] == [("python3 -m pytest", 2)]
    assert (
        team.repo.branches()
        == [report.branch]
        == [f"patchmesh/slugify-drops-digits-keep-them-{report.id[:8]}"]
    )
    assert team.repo.git("rev-parse", report.branch) == report.commit
    assert team.repo.show(report.commit, "slug.py").decode() == SLUG.replace("a-z", "a-z0-9")


async def test_solo_has_no_review(team):
    report = await team.run(HAPPY, flow="solo")
    assert (report.status, roles(report)) == (
        "passed",
        ["prepare", "coder", "checks", "checks", "deliver"],
    )


async def test_failed_checks_go_back_to_the_coder_with_their_output(team):
    check = f"{QUICK_CHECK} || {{ echo no digits here; false; }}"
    report = await team.run({"coder-1": [WRONG, DONE], "coder-2": [MEND, DONE]}, check=check)
    assert report.status == "passed"
    assert "\nno digits here" in team.requests("coder-2")[0].text
    assert len(team.requests(role="reviewer")) == 1
    assert team.repo.git("rev-list", "--count", f"HEAD..{report.branch}") == "1"


async def test_after_two_revisions_the_task_waits_and_a_reply_moves_it(team):
    report = await team.run({"coder-1": [FIX, DONE], "coder": [scribble], "reviewer": [REVISE]})
    assert (report.status, report.reason, report.branch) == ("waiting", "revision_limit", None)
    assert roles(report).count("coder") == 3
    assert "slug.py:4: Why?" in team.requests("coder-3")[0].text
    assert "slug.py:4: Why?" in report.detail
    assert b"coder-3.txt" in await team.task.diff()

    team.play({"coder": [scribble]})
    await team.task.reply("Because digits matter.")
    assert (await team.task.result()).status == "passed"
    assert "Because digits matter." in team.requests("coder-4")[0].text


async def test_reject_fails_the_task_and_keeps_its_work(team):
    reject = Call("Finish", verdict="reject", findings=["It is harmful."])
    report = await team.run({**HAPPY, "reviewer": [reject]})
    assert (report.status, report.reason, team.repo.branches()) == ("failed", "rejected", [])
    assert "It is harmful." in report.detail
    assert b"+    return" in await team.task.diff()


async def test_with_no_check_the_branch_is_unverified(team):
    team.repo.git("rm", "-q", "test_slug.py")
    team.repo.commit({})
    report = await team.run(HAPPY, check=None)
    assert (report.status, team.repo.branches()) == ("unverified", [report.branch])


async def test_a_follow_up_adds_a_commit_to_the_same_branch(team):
    first = await team.run(HAPPY)
    team.play({"coder": [write("NEWS", "Digits."), DONE]})
    await team.task.reply("Mention it in NEWS")
    report = await team.task.result()
    assert (report.status, report.branch, report.base) == ("passed", first.branch, first.base)
    assert team.repo.git("log", "--format=%s %P", "-1", report.branch) == (
        f"Mention it in NEWS {first.commit}"
    )
    assert [file.path for file in report.files] == ["NEWS", "slug.py"]
    assert report.cost_usd > first.cost_usd


async def test_a_reply_during_the_review_becomes_a_follow_up(team):
    gate = Gate(PASS)
    task = await team.submit({**HAPPY, "r2-coder-1": [scribble], "reviewer": [gate]})
    await gate.reached.wait()
    await task.reply("One more thing")
    gate.opened.set()
    assert team.repo.changed((await task.result()).branch) == ["r2-coder-1.txt", "slug.py"]


async def test_cancel_stops_the_step_and_resume_goes_on_from_its_last_turn(team):
    gate = Gate(DONE)
    task = await team.submit({"coder": [FIX, gate]})
    await gate.reached.wait()
    await task.cancel()

    async def idle():
        return await depth(team.bus.work("coder")) == 0

    await until(idle)
    report = await task.report()
    assert (report.status, team.repo.branches()) == ("cancelled", [])
    assert report.cost_usd > 0
    assert (await team.mesh.tasks())[0].spend.cost_usd == report.cost_usd
    assert b"[a-z0-9]" in await task.diff()

    gate.opened.set()
    await task.resume()
    assert (await task.result()).status == "passed"
    assert [request.turn for request in team.requests("coder-1")] == [0, 1, 1]
    with pytest.raises(UsageError, match="already ended as passed"):
        await task.cancel()


async def test_the_same_key_gives_the_same_task(team):
    first = await team.run(HAPPY, key="ticket-7")
    assert await team.run(text="Something else", key="ticket-7") == first
    assert len(team.requests()) == 3


async def test_several_orchestrators_share_many_tasks(team):
    for _ in range(2):
        team.start(Orchestrator(team.bus).serve())
    tasks = [await team.submit(HAPPY) for _ in range(6)]
    assert [(await task.result()).status for task in tasks] == ["passed"] * 6
    assert (len(team.repo.branches()), len(team.requests())) == (6, 18)


async def test_the_sweeper_publishes_a_step_whose_message_was_lost(team):
    await stop(team.worker)
    task = await team.submit(HAPPY)
    await until(lambda: depth(team.bus.work("executor")))
    await team.bus._js.purge_stream(WORK)
    await team.orchestrator.sweep()
    assert await depth(team.bus.work("executor")) == 1
    team.start_worker()
    assert (await task.result()).status == "passed"


async def test_a_diff_over_the_message_limit_is_delivered(team):
    report = await team.run({"coder": [[FIX, bash("head -c 3000000 /dev/urandom >big")], DONE]})
    assert len(team.repo.show(report.branch, "big")) == 3_000_000
