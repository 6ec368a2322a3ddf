"""The longer stories on GitHub."""

import json

import pytest

from tests.forges.github import conftest
from tests.forges.github.standin import NAME
from tests.forges.github.test_merging import configure, looks
from tests.forges.github.test_webhooks import labelled
from tests.support import FIX, HAPPY, QUICK_CHECK, TASK, Call, Gate, depth, until, write

pytestmark = pytest.mark.slow
github, colleague = conftest.github, conftest.colleague


async def test_follow_ups_keep_the_pull_request_its_draft_state_and_peoples_work(
    github, team, colleague
):
    unrelated = Call("Finish", summary="Keeps digits.", failures_unrelated=True)
    check = f"{QUICK_CHECK} && test -e NEWS"
    first = await team.run({"coder": [FIX, unrelated]}, pr=True, check=check)
    pull = github.pulls[1]
    assert (first.status, pull["draft"]) == ("unverified", True)
    assert "**Unverified:**" in pull["body"]
    pull["body"] = f"Mine above.\r\n\r\n{pull['body']}\r\nMine below."

    def push(name):
        colleague.git("pull", "-q", "origin", first.branch)
        colleague.commit({name: "x"})
        colleague.git("push", "-q", "origin", f"HEAD:{first.branch}")

    push("early")
    gate = Gate(Call("Finish", summary="Adds NEWS."))
    team.play({"coder": [write("NEWS", "x"), gate]})
    await team.task.reply("Add NEWS")
    await gate.reached.wait()
    push("late")
    gate.opened.set()
    report = await team.task.result()
    assert (report.status, list(github.pulls), pull["draft"]) == ("passed", [1], False)
    assert github.pull(1)["head"]["sha"] == report.commit
    assert github.git.changed(report.commit) == ["NEWS", "early", "late", "slug.py"]
    assert pull["body"].startswith("Mine above.")
    assert pull["body"].endswith("Mine below.")
    assert all(part in pull["body"] for part in ("Keeps digits.", "Adds NEWS.", "**Passed.**"))

    pull["state"], calls = "closed", len(team.requests())
    await team.task.reply("More")
    assert "is closed; reopen it" in (await team.task.result()).detail
    assert len(team.requests()) == calls


async def test_between_two_looks_no_worker_is_held_and_a_queue_is_not_a_merge(github, team):
    async def swept_until(detail):
        await team.orchestrator.sweep()
        return detail in await looks(team)

    configure(team, poll_seconds=0.1)
    github.has_queue = True
    github.on_ci = lambda sha: github.check_runs or github.run_ci(sha, None)
    await team.submit(HAPPY, merge=True)
    await until(lambda: looks(team))

    async def is_idle():
        return await depth(team.bus.work("executor")) == 0

    await until(is_idle)
    assert (await team.task.report()).status == "running"
    github.run_ci(github.check_runs[0]["sha"], "success")
    await until(lambda: swept_until("in the merge queue"))
    assert not (await team.task.report()).merged
    github.merge(1)
    await until(lambda: swept_until("merged into main"))
    assert (await team.task.result()).merged


async def test_in_actions_the_command_takes_the_event_from_its_file(github, cli, home, tmp_path):
    issue = github.open_issue(f"{TASK} $(touch {tmp_path}/ran)")
    (tmp_path / "event.json").write_text(json.dumps(labelled(issue)))
    home.mkdir()
    (home / "config.toml").write_text(f"checks = ['{QUICK_CHECK}']")
    refused = await cli("run", TASK, "--pr", env={"GITHUB_TOKEN": ""})
    assert (refused.returncode, "set GITHUB_TOKEN" in refused.stderr) == (2, True)
    env = {
        "GITHUB_EVENT_NAME": "issues",
        "GITHUB_EVENT_PATH": str(tmp_path / "event.json"),
        "GITHUB_REPOSITORY": NAME,
    }
    report = await cli.json("github-event", env=env, cwd=tmp_path)
    assert (report["status"], report["pull_request"]) == ("passed", github.pulls[2]["html_url"])
    assert not (tmp_path / "ran").exists()
