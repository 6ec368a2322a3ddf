"""A worker stops between an effect on GitHub and its record."""

import asyncio
import threading

from tests.forges.github.test_merging import configure
from tests.support import HAPPY, stop, until


def trap(github, team, request):
    """Returns what to await: it replaces the worker once GitHub has acted, and not yet answered."""
    reached, go_on = threading.Event(), threading.Event()
    github.after[request] = lambda: (reached.set(), go_on.wait(60))

    async def spring(task):
        ending = asyncio.create_task(task.result())
        await until(lambda: reached.is_set() or ending.done())
        assert not ending.done(), ending.result()
        await stop(team.worker)
        go_on.set()
        team.worker = team.start_worker()
        return await ending

    return spring


async def test_a_merge_and_a_review_happen_once(github, team, repo, colleague):
    colleague.commit({"NEWS": "x"})
    colleague.git("push", "-q", "origin", "HEAD:refs/pull/1/head")
    url = github.open_pull("News", "main", fork="ray/app")["html_url"]
    crash = trap(github, team, "POST .*/reviews")
    task = await team.mesh.review(url, repo.path, check="true")
    report = await crash(task)
    assert [review["html_url"] for review in github.reviews] == [report.review_url]

    configure(team)
    github.on_ci = lambda sha: github.run_ci(sha, "success")
    crash = trap(github, team, "GET .*merge-async/")  # which is when the stand-in merges
    task = await team.submit(HAPPY, merge=True)
    report = await crash(task)
    assert (report.status, report.merged, len(github.merges)) == ("passed", True, 1), report.detail
    assert github.git.git("rev-parse", "main^1", "main^2").split() == [report.base, report.commit]
