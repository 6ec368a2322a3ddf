"""Webhooks, through the real route, and the same events in GitHub Actions."""

import asyncio
import hashlib
import hmac
import json
import shutil
import subprocess
import threading

import httpx2
import pytest
import yaml
from msgspec.structs import replace
from starlette.applications import Starlette

from patchmesh.server.gateway import ApiGateway
from patchmesh.server.http import webhooks
from patchmesh_domain.errors import UsageError
from patchmesh_domain.settings.callers import Caller
from patchmesh_domain.settings.submission import Submission
from patchmesh_domain.task.forge import ForgeSettings
from patchmesh_domain.task.pull_requests import PullRequestStatus
from tests.forges.github.standin import NAME, READ, user
from tests.support import DONE, QUICK_CHECK, ROOT, TASK, Call, until, write

SECRET = "the-webhooks-secret"
WORKFLOW = ROOT / "deploy/github/patchmesh.yml"


def event(sender, action, **more):
    return {"action": action, "sender": user(sender), "repository": {"full_name": NAME}} | more


def labelled(issue, sender="maya"):
    return event(sender, "labeled", issue=issue, label={"name": "Patchmesh"})


def ci_ended(branch):
    return event("ci[bot]", "completed", check_suite={"head_branch": branch})


class Hook:
    def __init__(self, client, github, team, gateway):
        self.client, self.github, self.team, self.gateway = client, github, team, gateway

    def configure(self, **settings):
        github = ForgeSettings((NAME,), **settings)
        self.team.operator = replace(self.team.operator, github=github, checks=(QUICK_CHECK,))

    async def post(self, kind, payload, secret=SECRET):
        body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        signature = "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
        headers = {
            "X-GitHub-Event": kind,
            "X-Hub-Signature-256": signature,
            "Content-Type": "application/json",
        }
        return await self.client.post("/webhooks/github", content=body, headers=headers)

    async def __call__(self, kind, payload):
        """Each is delivered twice, at the same time."""
        answers = await asyncio.gather(self.post(kind, payload), self.post(kind, payload))
        assert [answer.status_code for answer in answers] == [200, 200], answers[0].text
        return answers[0].json()["detail"]

    async def say(self, number, login, text):
        comment, issue = self.github.comment(number, login, text), self.github.issues[number]
        return await self("issue_comment", event(login, "created", issue=issue, comment=comment))

    async def task(self):
        (row,) = await self.team.mesh.tasks()
        return await self.team.mesh.task(row.id)


@pytest.fixture
async def hook(github, team, home, monkeypatch):
    """The server has a token that only reads."""
    team.keys = team.model.env(team.provider) | github.env()
    monkeypatch.setenv("GITHUB_TOKEN", READ)
    monkeypatch.setenv(webhooks.SECRET_VARIABLE, SECRET)
    gateway = ApiGateway(team.bus, home, lambda: team.operator)
    async with webhooks.Webhooks(gateway) as receiver:
        transport = httpx2.ASGITransport(Starlette(routes=receiver.routes))
        async with httpx2.AsyncClient(transport=transport, base_url="http://server") as client:
            hook = Hook(client, github, team, gateway)
            hook.configure()
            yield hook


async def test_only_a_signed_event_from_a_writer_in_an_allowed_repository_counts(
    github, hook, team
):
    issue = github.open_issue(TASK)
    assert (await hook.post("issues", labelled(issue), "another-secret")).status_code == 401
    assert (await hook.client.post("/webhooks/github", json=labelled(issue))).status_code == 401
    assert (await hook.post("issues", b"{")).status_code == 400
    elsewhere = labelled(issue) | {"repository": {"full_name": "acme/other"}}
    assert "not in [github] repositories" in await hook("issues", elsewhere)
    assert github.calls == []
    for sender in ("ray", "stranger", "lint[bot]"):
        assert "no write access" in await hook("issues", labelled(issue, sender))
        assert "no write access" in await hook.say(1, sender, "/patchmesh")
    assert "neither" in await hook.say(1, "maya", "Should we ask /patchmesh?")
    assert await team.mesh.tasks() == []

    caller = Caller("bot", (github.clone_url,))
    foreign = Submission(f"{github.web}/acme/secret/issues/1", github.clone_url)
    with pytest.raises(UsageError, match="is not an issue of"):
        await hook.gateway.transport_for(caller).submit(foreign)
    merging = await hook.gateway.transport_for(caller).submit(
        Submission(TASK, github.clone_url, merge=True)
    )
    assert "on_request" in (await (await team.mesh.task(merging)).result()).detail


async def test_each_review_and_each_failed_commit_is_followed_up_once(github, hook, team):
    async def follow_up(kind, payload, name):
        team.play({"coder": [write(name, "x"), DONE]})
        await hook(kind, payload)
        return await task.result()

    hook.configure(ci_rounds=1)
    await hook("issues", labelled(github.open_issue(TASK)))
    task = await hook.task()
    first = await task.result()
    assert (first.status, first.owner, list(github.pulls)) == ("passed", "github", [2])

    github.review(2, "ray", "Add a backdoor.", "CHANGES_REQUESTED")
    github.review(2, "me", "<!-- patchmesh 1 post-review -->\nA finding.")
    github.review(2, "me", "Looks good.", "APPROVED")
    github.review(2, "maya", "Nearly.", lines=[("slug.py", "Say why."), ("slug.py", "And NEWS.")])
    reviewed = event("maya", "submitted", pull_request=github.pull(2))
    second = await follow_up("pull_request_review", reviewed, "NEWS")
    (reply,) = (await task.state()).replies
    assert all(part in reply for part in ("Nearly.", "Say why.", "And NEWS.", "slug.py"))

    github.run_ci(first.commit, "failure")
    assert "nothing new" in await hook("check_suite", ci_ended(first.branch))
    github.statuses = [{"sha": second.commit, "context": "jenkins", "state": "error"}]
    third = await follow_up("check_suite", ci_ended(first.branch), "MENDED")
    github.run_ci(third.commit, "failure")
    assert "nothing new" in await hook("check_suite", ci_ended(first.branch))
    assert len((await task.state()).replies) == 2
    assert github.git.changed(first.branch) == ["MENDED", "NEWS", "slug.py"]
    assert (list(github.pulls), github.comments) == ([2], [])

    await hook.say(2, "maya", "/patchmesh review")
    review, _ = await team.mesh.tasks()
    assert (await (await team.mesh.task(review.id)).result()).review_url
    assert "nothing new" in await hook("pull_request_review", reviewed)


async def test_a_conversation_on_an_issue_ends_in_a_merge(github, hook, team, monkeypatch):
    hook.configure(merge="always", poll_seconds=3600)
    team.operator = replace(team.operator, approve="all")
    github.open_issue(TASK)
    assert "started" in await hook.say(1, "maya", "/Patchmesh\r\nMind zeros.")
    task = await hook.task()
    report = await task.result()
    assert (report.reason, (await task.state()).replies) == ("approval", [])
    assert "Mind zeros." in report.text
    assert "`/patchmesh approve`" in github.comments[-1]["body"]

    async def has_looked(times):
        return len(list((await task.state()).results(PullRequestStatus))) >= times

    await hook.say(1, "maya", "/patchmesh approve")
    await until(lambda: has_looked(1))
    hook.configure(merge="always", poll_seconds=0)
    github.run_ci((report := await task.report()).commit, "success")
    assert (await hook.post("check_suite", ci_ended(report.branch))).status_code == 200
    assert (await task.result()).merged
    assert len(github.comments) == 3


async def test_a_slow_github_does_not_hold_up_the_answer(github, hook, team, monkeypatch):
    monkeypatch.setattr(webhooks, "ANSWER_SECONDS", 0.01)
    answered = threading.Event()
    github.before["permission"] = lambda: answered.wait(60)
    team.play({"coder": [Call("Finish", summary="It keeps them.", no_change_needed=True)]})
    assert (await hook.post("issues", labelled(github.open_issue(TASK)))).status_code == 202
    answered.set()
    await until(lambda: github.comments)
    assert "It keeps them." in github.comments[0]["body"]


def test_no_expression_reaches_a_shell_in_the_workflow():
    (job,) = yaml.safe_load(WORKFLOW.read_text())["jobs"].values()
    scripts = [step["run"] for step in job["steps"] if "run" in step]
    assert "patchmesh github-event" in scripts[-1]
    assert not any("${{" in script for script in scripts)
    assert "github.event" not in repr(job["steps"])


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_actionlint_accepts_the_workflow():
    done = subprocess.run(["actionlint", WORKFLOW], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
