"""A project whose tests pass in its own working tree passes in a checkout."""

import os

import pytest
from msgspec.structs import replace

from patchmesh_domain.task.project import Check
from patchmesh_domain.team.scopes import Scope
from patchmesh_workspace.checks.running import run_checks
from patchmesh_workspace.ecosystems.projects.survey import read_survey
from patchmesh_workspace.git import mirror

VERSION_FROM_TAGS = """
[build-system]
requires = ["hatchling", "hatch-vcs"]
build-backend = "hatchling.build"
[project]
name = "pkg"
dynamic = ["version"]
[tool.hatch]
version.source = "vcs"
build.hooks.vcs.version-file = "src/pkg/version.py"
[dependency-groups]
test = ["pytest"]
dev = [{include-group = "test"}, "pytest<0"]
"""
PACKAGE = {
    "pyproject.toml": VERSION_FROM_TAGS,
    "src/pkg/__init__.py": "from .version import __version__",
    "test_version.py": "import pkg\ndef test_it():\n    assert pkg.__version__ == '1.0'",
    ".gitignore": "version.py",
}


async def output(workspace, project, command):
    async with workspace.checkout(project, project.base, os.environ) as checkout:
        (run,) = await run_checks(checkout, [Check(command)], 60)
    return run.output.strip()


@pytest.mark.parametrize("url", ["", "file://"])
async def test_git_describe_sees_the_tags_of_the_base_and_no_later_one(workspace, repo, url):
    repo.git("tag", "-a", "-m", "A release", "v1")
    repo.commit({})
    repo.git("tag", "nightly/é")
    repo.commit({})
    project = replace(repo.project(), repo=f"{url}{repo.path}")
    by_hand = [repo.git("describe"), repo.git("describe", "--tags"), "nightly/é", "v1"]
    repo.commit({"future": ""})
    repo.git("tag", "-a", "-m", "A later release", "v2")
    seen = await output(workspace, project, "git describe; git describe --tags; git tag")
    assert seen.split() == by_hand


async def test_a_test_can_commit_in_a_repository_of_its_own(workspace, repo):
    commit = "git init -q 2>/dev/null && git commit -qm a --allow-empty && git log --format=%an"
    assert await output(workspace, repo.project(), f"cd $(mktemp -d) && {commit}") == "patchmesh"


async def test_a_tag_that_is_added_later_is_seen(workspace, repo):
    assert await output(workspace, repo.project(), "git tag") == ""
    repo.git("tag", "1.6.0")
    assert await output(workspace, repo.project(), "git describe --tags") == "1.6.0"


async def test_an_unpacked_release_has_the_tag_of_its_version(workspace, repo):
    repo.commit({"PKG-INFO": "Metadata-Version: 2.4\r\nName: pkg\r\nVersion: 1.6.0.post1\r\n"})
    assert await output(workspace, repo.project(), "git describe --tags") == "1.6.0.post1"
    repo.git("tag", "v2")
    assert await output(workspace, repo.project(), "git tag") == "v2"


async def test_a_tag_beyond_the_mirrors_depth_is_fetched_if_it_is_read(
    workspace, repo, monkeypatch
):
    monkeypatch.setattr(mirror, "HISTORY_DEPTH", 2)
    repo.git("tag", "-a", "-m", "A release", "v1")
    for _ in range(3):
        repo.commit({})
    assert await output(workspace, repo.project(), "git tag") == ""
    projects = []
    for _ in range(2):  # fetching the second commit makes the mirror shallow again
        repo.commit({"Makefile": "version:\n\tgit describe\n"})
        projects.append((repo.project(), repo.git("describe")))
        for project, by_hand in reversed(projects):
            assert await output(workspace, project, "git describe") == by_hand


async def test_a_role_with_hidden_files_gets_only_the_name_of_the_newest_tag(workspace, repo):
    hidden = repo.commit({"PRD.md": "hidden"})
    repo.git("tag", "-a", "-m", "A release", "v1")
    project = replace(repo.project(), scope=Scope("qa", "PRD.md"))
    look = f"git describe --tags; git cat-file -e {hidden} || git show v1:PRD.md"
    seen = await output(workspace, project, look)
    assert seen.splitlines() == ["v1", "fatal: path 'PRD.md' does not exist in 'v1'"]


async def test_no_variable_turns_off_colours_pagers_or_editors(workspace, repo):
    show = 'echo "$TERM$NO_COLOR$PAGER$GIT_EDITOR$GIT_TERMINAL_PROMPT$PYTHONPATH"'
    assert await output(workspace, repo.project(), show) == "xterm"


async def test_a_package_whose_version_file_is_generated_needs_an_environment(workspace, repo):
    found = await workspace.mirror(str(repo.path), repo.commit(PACKAGE))
    survey = await read_survey(found, repo.head)
    assert not survey.can_borrow((), {})
    assert survey.can_borrow((".venv",), {})


@pytest.mark.slow
async def test_a_group_that_cannot_be_installed_gives_way_to_the_one_for_tests(workspace, repo):
    repo.commit(PACKAGE)
    repo.git("tag", "1.0")
    project = repo.project(installed=True)
    assert "1 passed" in await output(workspace, project, "python3 -m pytest test_version.py")


async def test_tags_come_back_after_the_mirror_is_pruned(workspace, repo, home):
    await output(workspace, repo.project(), "true")
    unused = next(home.glob(f"work/repos/*/mirror.git/have/{repo.head}"))
    repo.commit({})
    repo.git("tag", "-a", "-m", "A release", "v1")
    assert await output(workspace, repo.project(), "git describe") == "v1"
    for path in (unused, *home.glob("work/repos/*/templates/*/*")):
        os.utime(path, (0, 0))
    for path in home.glob("work/repos/*/mirror.git/objects/*/*"):
        os.utime(path, (1, 1))
    await workspace.prune(3600)
    assert not unused.exists()
    assert await output(workspace, repo.project(), "git describe") == "v1"
