"""One project from a conversation, through everything that can happen to it."""

import re
import subprocess

import pytest

from patchmesh.cli.summary import summarize
from patchmesh.local.servers import LocalServers
from patchmesh_domain.errors import UsageError
from tests.orchestrator.team import notes
from tests.support import Cli, Repo, Team


async def approve(task, **options):
    await task.approve(**options)
    return await task.result()


async def until_it_says(task, words):
    """Approve each handoff before that one."""
    report = await task.result()
    while words not in report.detail:
        assert report.reason == "approval", (report.status, report.reason, report.detail)
        report = await approve(task)
    return report


def agents(report):
    return [s.id.partition("-")[2] for s in report.steps if s.tokens.total and s.status == "done"]


async def test_a_team_builds_a_notes_app(tmp_path, home):
    repo = Repo(tmp_path / "notes")
    repo.path.mkdir()
    repo.git("init", "-q", "-b", "main")
    (tmp_path / "servers").mkdir()
    servers = LocalServers(tmp_path / "servers")
    try:
        await servers.ready()
        async with Team(servers, home, repo) as team:
            task = await team.submit(notes.script, notes.REQUEST, flow="team", check=None)
            await up_to_the_manual_test(team, task)
        await servers.stop()
        servers = LocalServers(tmp_path / "servers")
        await servers.ready()
        async with Team(servers, home, repo) as team:
            team.play(notes.script)
            await change_of_mind(team, await team.mesh.task(task.id), tmp_path / "edit")
            await retrospective(team)
    finally:
        await servers.stop()


async def up_to_the_manual_test(team, task):
    report = await task.result()
    assert (report.reason, report.detail) == ("question", "For one person, or for several?")
    await task.reply("One.")
    assert not (await task.result()).asks_budget

    report = await approve(task)
    assert "check: python3 -m unittest" in report.detail
    assert "do what docs/team/runbook.md lists" in report.detail

    report = await approve(task)
    said = "\n".join(summarize(report))
    assert f"patchmesh approve {task.id[:8]} --budget 5 " in said
    assert re.search(r"Spent +[\d,]+ tokens, \$0\.\d+", said)
    report = await approve(task, budget=9)
    assert report.budget_usd == 9
    assert "Question for the PM, from store: Does letter case count?" in report.detail

    report = await until_it_says(task, "qa-api: bug")
    assert "201\n[\"Milk\"]\n[('Milk', '')]" in report.detail
    assert "Left uncommitted, as outside its scope: notes.db" in report.detail

    await until_it_says(task, "qa-page: spec_problem")
    report = await until_it_says(task, "1. Type milk and press Enter.")
    assert report.reason == "manual_test"
    assert agents(report) == [
        *("pm", "pm", "tech-lead", "pm", "doc-sync", "pm", "doc-sync"),
        *("engineer-store", "qa-store", "pm"),
        *("engineer-api", "qa-api", "engineer-api", "qa-api", "pm"),
        *("engineer-page", "qa-page", "pm", "doc-sync", "engineer-page", "qa-page"),
    ]
    commits = team.repo.git("log", "--reverse", "--format=%s", report.branch).splitlines()
    assert [title.partition(":")[0] for title in commits[1:]] == agents(report)[1:]
    assert team.repo.git("status", "--porcelain", "--branch") == "## No commits yet on main"
    for request in team.requests():
        if request.role in ("engineer", "qa"):
            assert notes.SECRET.encode() not in request.raw
        assert (notes.REQUEST in request.text) == (request.role == "pm")
    assert "Mind the api." in team.requests(role="qa")[2].system


async def change_of_mind(team, task, folder):
    await task.resume()
    waiting = await task.result()
    assert waiting.reason == "manual_test"

    await task.checkout(folder)
    mine = Repo(folder)
    prd = (folder / "docs/prd.md").read_text().replace("titled Notes", "titled Memos")
    mine.write({"docs/prd.md": "\ufeff" + prd.replace("\n", "\r\n")})
    with pytest.raises(UsageError, match="counts once it is committed"):
        await task.approve()
    edited = mine.commit({})
    report = await approve(task)
    assert report.asks_budget
    assert "R4 (changed)" in report.detail
    assert "R1" not in report.detail
    assert (report.instead_of, mine.head) == (waiting.branch, edited)

    built = await until_it_says(task, "engineer-page:")
    handoff, first_branch = re.search(r"\(step (\S+)\)", built.detail)[1], built.branch
    await until_it_says(task, "press Enter")
    await task.rewind(handoff)
    report = await task.result()
    assert report.detail == built.detail
    assert report.branch != first_branch
    assert team.repo.git("rev-parse", report.branch) == built.commit

    await until_it_says(task, "press Enter")
    await approve(task)
    await task.reply("Say 'keeps' less.")
    assert "no module is opened again" in (await task.result()).detail
    report = await approve(task)
    assert report.status == "passed"
    assert agents(report)[len(agents(waiting)) :] == [
        *("pm", "doc-sync", "engineer-page", "qa-page~2", "pm", "pm"),
    ]
    assert [check.tests_run for check in report.checks] == [3]
    assert team.repo.git("rev-parse", report.branch) == report.commit
    assert b"<title>Memos</title><form>" in team.repo.show(report.branch, "page/index.html")
    assert b"notes.db" not in team.repo.raw("ls-tree", "-r", report.branch)
    revisions = [(each.role, each.cause) for each in (await task.state()).tally.revisions]
    assert revisions == [("pm", "doc-sync"), ("engineer", "qa"), ("pm", "qa"), ("pm", "person")]
    team.repo.git("merge", "-q", report.branch)


async def retrospective(team):
    servers = dict(zip(("PATCHMESH_NATS_URL", "PATCHMESH_REDIS_URL"), team.urls, strict=True))
    done = await Cli(team.repo.path, servers)("retro", "QA took too long.")
    assert done.returncode == 0, done.stderr
    assert "describes this: QA took too long." in team.requests(role="retrospective")[0].text
    assert re.search(
        r"1\. Test writes \(.claude/agents/engineer.md\), for \w+/12-qa-api", done.stdout
    )
    role = team.repo.path / ".claude/agents/engineer.md"
    assert not role.exists()
    command = re.search(r"git show .* git apply", done.stdout)[0]
    subprocess.run(command, shell=True, cwd=team.repo.path, check=True)
    assert role.read_text().endswith("Test what reaches the database.\n")
