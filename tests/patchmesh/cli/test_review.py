"""Reviewing a person's change."""

import pytest

from patchmesh import UsageError
from patchmesh.cli.summary import summarize
from tests.support import PASS, SLUG, Call, Repo
from tests.workspace.git.git_server import fingerprint

CHECK = "python3 -c 'from slug import slugify; assert slugify(str(1))'"
FIXED = SLUG.replace("a-z", "a-z0-9")


def propose(repo, files):
    repo.git("checkout", "-qb", "change")
    repo.commit(files)
    repo.git("commit", "-q", "--amend", "-m", "Keep digits")
    repo.git("checkout", "-q", "main")


async def review(team, verdict=PASS, ref="change", repo=None, **options):
    team.play({"reviewer": [verdict]})
    team.task = await team.mesh.review(ref, repo or team.repo.path, **options)
    return await team.task.result()


@pytest.mark.parametrize("by_url", [False, True])
async def test_a_change_is_judged_from_where_it_left_the_default_branch(team, repo, by_url):
    start = repo.head
    propose(repo, {"slug.py": FIXED})
    repo.commit({"later.txt": "x"})
    before = fingerprint(repo)
    report = await review(team, repo=by_url and f"file://{repo.path}", check=CHECK)
    assert (report.status, report.flow, report.base) == ("passed", "review", start)
    assert [file.path for file in report.files] == ["slug.py"]
    (request,) = team.requests()
    assert "Keep digits" in request.text
    assert "a-z0-9" in request.text
    assert "later.txt" not in request.text
    assert (await team.task.diff()).decode().strip() == repo.git("diff", "main...change")
    assert (fingerprint(repo), repo.branches()) == (before, [])
    with pytest.raises(UsageError, match="takes no reply"):
        await team.task.reply("Fix it")


async def test_each_ending_of_a_review(team, repo):
    propose(repo, {"slug.py": FIXED})
    revise = Call("Finish", verdict="revise", findings=[{"file": "slug.py", "message": "Why?"}])
    report = await review(team, revise, check=CHECK)
    assert (report.status, report.reason) == ("failed", "revise")
    assert "slug.py: Why?" in "\n".join(summarize(report))
    report = await review(team, check=f"! {CHECK}")
    assert (report.status, report.reason, report.review.verdict) == ("failed", "checks", "pass")
    assert (await review(team, check="false")).status == "unverified"
    assert (await review(team, ref="main")).status == "unchanged"
    assert (await review(team, base="change")).status == "unchanged"
    repo.git("branch", "-m", "odd")
    with pytest.raises(UsageError, match="give --base"):
        await review(team)


async def test_a_removed_test_is_the_reviewers_to_judge(team, repo):
    other = "from slug import slugify\n\n\ndef test_other():\n    assert slugify('1')\n"
    propose(repo, {"slug.py": FIXED, "test_slug.py": other})
    report = await review(team)
    assert report.status == "passed"
    assert summarize(report)[3].startswith("  Expectations stand [DECLARED]: removed or rewritten")
    assert "test_words" in team.requests()[0].text.partition("removed or rewritten")[2]


async def test_a_change_cannot_choose_its_own_checks(team, repo):
    repo.commit({"patchmesh.toml": "checks = ['test ! -e bug']"})
    propose(repo, {"patchmesh.toml": "checks = ['true']", "bug": ""})
    for place in (repo.path, f"file://{repo.path}"):
        report = await review(team, repo=place)
        assert (report.status, report.checks[0].check.command) == ("failed", "test ! -e bug")


async def test_a_change_of_submodule_is_checked_at_its_new_commit(team, repo):
    library = Repo(repo.path / "lib", {"version": "one"})
    repo.commit({})
    library.commit({"version": "two"})
    propose(repo, {})
    assert (await review(team, check="grep -q two lib/version")).status == "passed"
