"""The example task of `patchmesh demo`, and the replies of the scripted model that solves it."""

from importlib.resources import files
from pathlib import Path

from patchmesh_models.scripted import Call, by_role
from patchmesh_workspace.git.commands import WITHOUT_USER_CONFIG, git

TASK = "Keep digits in slugs, put the year in post URLs, and document both"

_DIGITS_TEST = """\
    def test_keeps_digits(self):
        self.assertEqual(slugify("Top 10 tips"), "top-10-tips")

    def test_drops_punctuation(self):"""
_URL_TEST = """\
import unittest

from post import post_url


class PostUrlTest(unittest.TestCase):
    def test_has_the_year(self):
        self.assertEqual(post_url("Hello World", 2027), "/blog/2027/hello-world")
"""


def _edit(path: str, old: str, new: str) -> Call:
    return Call("Edit", file_path=path, old_string=old, new_string=new)


def _step(name: str, title: str, role: str, paths: list[str], **more: list[str]) -> object:
    return {"id": name, "title": title, "role": role, "files": paths, **more}


_SPECIFICATION = Call(
    "Finish",
    size="large",
    requirements=["Slugs keep digits", "post_url takes a year", "The README shows both"],
    criteria=["'Top 10 tips' gives top-10-tips", "A post of 2027 is under /blog/2027/"],
)
# `covers` cites the requirements above by position: R1 is the first.
_PLAN = Call(
    "Finish",
    steps=[
        _step("digits", "Keep digits", "coder", ["slug.py", "test_slug.py"], covers=["R1"]),
        _step("year", "Add the year", "backend-architect", ["post.py"], covers=["R2"]),
        _step("tests", "Test post_url", "tester", ["test_post.py"], covers=["R2"]),
        _step("docs", "Document it", "coder", ["README.md"], covers=["R3"], needs=["year"]),
    ],
)
# The replies of each role, or of each step of the plan. A nested list is one reply with several
# tool calls.
SCRIPT = by_role(
    {
        "translator": [_SPECIFICATION],
        "researcher": [
            Call("Grep", pattern="slugify"),
            Call("Finish", findings=[{"fact": "post_url calls slugify", "source": "post.py:5"}]),
        ],
        "planner": [_PLAN],
        "step-digits": [
            Call("Read", file_path="slug.py"),
            [
                _edit("slug.py", "[a-z]+", "[a-z0-9]+"),
                _edit("test_slug.py", "    def test_drops_punctuation(self):", _DIGITS_TEST),
            ],
            Call("Bash", command="python3 -m unittest"),
            Call("Finish", summary="slugify() treats digits as part of a word."),
        ],
        "step-year": [
            Call("Read", file_path="post.py"),
            [
                _edit("post.py", "post_url(title)", "post_url(title, year)"),
                _edit("post.py", "/blog/", "/blog/{year}/"),
            ],
            Call("Finish", summary="post_url() takes the year."),
        ],
        "step-tests": [
            Call("Write", file_path="test_post.py", content=_URL_TEST),
            Call("Finish", summary="A test for post_url()."),
        ],
        "step-docs": [
            _edit("README.md", "(title)` gives", "(title, year)` gives, digits and all,"),
            Call("Finish", summary="The README has the new signature."),
        ],
        "verifier": [
            Call("Bash", command="python3 -m unittest -v"),
            Call("Finish", verdict="pass", findings=[]),
        ],
        "reviewer": [Call("Finish", verdict="pass", findings=[])],
    }
)


async def make_repository(folder: Path) -> None:
    """Copy the example project into `folder`, and commit it to a new repository."""
    for file in files(__package__).joinpath("repo").iterdir():
        if file.is_file():
            (folder / file.name).write_bytes(file.read_bytes())
    who = {"NAME": "patchmesh", "EMAIL": "patchmesh@localhost"}
    env = {f"GIT_{role}_{key}": who[key] for role in ("AUTHOR", "COMMITTER") for key in who}
    for command in (["init", "-b", "main"], ["add", "-A"], ["commit", "-m", "Add slugify"]):
        await git(folder, *command, env=WITHOUT_USER_CONFIG | env)
