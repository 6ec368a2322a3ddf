"""Waiting for CI with no webhook, and merging."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from msgspec.structs import replace

from patchmesh_domain.task.forge import ForgeSettings
from patchmesh_domain.task.pull_requests import PullRequestStatus
from tests.support import DONE, FIX, HAPPY, QUICK_CHECK, SLUG, Call, write

LOG = "2027-01-01T00:00:00.1Z \x1b[31mNEWS is missing\x1b[0m\n##[error]exit code 1\nCleaning up\n"


def configure(team, **settings):
    team.operator = replace(team.operator, github=ForgeSettings(**{"poll_seconds": 0} | settings))


async def looks(team):
    return [look.detail for look in (await team.task.state()).results(PullRequestStatus)]


@pytest.fixture
def log_store():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.logins.append(self.headers["Authorization"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(LOG.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.logins = []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


async def test_failed_ci_is_mended_and_a_moved_target_is_merged_in_and_checked_first(
    github, team, colleague, log_store
):
    def ci(sha):
        if "NEWS" not in github.git.changed(sha):
            return github.run_ci(sha, "failure", log=f"http://127.0.0.1:{log_store.server_port}/")
        if colleague.head == start:
            colleague.commit({"theirs": "x"})
            colleague.git("push", "-q")
        return github.run_ci(sha, "success")

    def script(request):
        if request.role == "reviewer":
            return Call("Finish", verdict="pass", findings=[])
        edit = FIX if request.step == "coder-1" else write("NEWS", "x")
        return DONE if request.results else edit

    configure(team)
    github.on_ci, start = ci, colleague.head
    report = await team.run(script, merge=True)
    assert (report.status, report.merged, list(github.pulls)) == ("passed", True, [1]), (
        report.detail
    )
    assert github.git.git("rev-parse", "main^2", "main^2^2").split() == [
        report.commit,
        colleague.head,
    ]
    assert f"r2-checks-{report.commit[:10]}" in [step.id for step in report.steps]
    assert [file.path for file in report.files] == ["NEWS", "slug.py"]
    (reply,) = (await team.task.state()).replies
    assert reply.endswith("> NEWS is missing\n> ##[error]exit code 1")
    assert log_store.logins == [None]


@pytest.mark.parametrize(
    ("theirs", "said"),
    [
        ({"slug.py": SLUG.replace("[a-z]+", r"\w+")}, "conflicts in slug.py"),
        ({"no-digits": ""}, "with it merged in"),
    ],
)
async def test_a_target_that_no_longer_fits_is_not_merged_into(
    github, team, colleague, theirs, said
):
    def ci(sha):
        colleague.commit(theirs)
        colleague.git("push", "-q")
        github.run_ci(sha, "success")

    configure(team)
    github.on_ci = ci
    check = f"if test -e no-digits; then ! {QUICK_CHECK}; else {QUICK_CHECK}; fi"
    report = await team.run(HAPPY, repo=github.clone_url, merge=True, check=check)
    assert (report.status, report.reason, report.merged) == ("failed", "merge", False)
    assert said in report.detail
    assert (github.git.head, github.pull(1)["head"]["sha"]) == (colleague.head, report.commit)


async def test_only_the_checked_commit_is_merged_and_only_when_all_agree(github, team, colleague):
    async def look_again():
        await team.task.resume()
        report = await team.task.result()
        assert (report.status, report.merged) == ("failed", False)
        return report.detail

    configure(team, wait_minutes=0, ci_rounds=0, review_rounds=0)
    report = await team.run(HAPPY, merge=True)
    assert "no CI has reported" in report.detail
    github.run_ci(report.commit, "failure")
    assert "no automatic follow-up is left" in await look_again()
    github.run_ci(report.commit, "success")
    github.run_workflow(report.commit, None, {}, "deploy")
    assert "waiting for deploy" in await look_again()
    github.workflows.pop()
    review = github.review(1, "maya", "No.", "CHANGES_REQUESTED")
    assert "requested by maya" in await look_again()
    review["state"] = "DISMISSED"

    def slip_in():
        colleague.git("pull", "-q", "origin", report.branch)
        colleague.commit({"unchecked": "x"})
        colleague.git("push", "-q", "origin", f"HEAD:{report.branch}")

    github.before["PUT .*merge-async"] = slip_in
    assert "has not checked" in await look_again()
    assert github.git.head == report.base


async def test_an_unverified_result_is_never_merged(github, team):
    configure(team)
    github.on_ci = lambda sha: github.run_ci(sha, "success")
    unrelated = Call("Finish", summary="Keeps digits.", failures_unrelated=True)
    report = await team.run({"coder": [FIX, unrelated]}, merge=True, check="false")
    assert (report.status, report.pull_status, github.merges) == ("unverified", "CI is green", {})
