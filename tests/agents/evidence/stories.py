"""Scripted coders for the tests of what earns `passed`."""

import asyncio

from tests.support import DONE, SLUG_TESTS, Call, Gate, write

PYTEST = "python3 -m pytest"
BREAK = Call("Edit", file_path="slug.py", old_string='"-"', new_string='"_"')
DIGITS = '\n\ndef test_digits():\n    assert slugify("a 1") == "a-1"\n'
ADD_TEST = write("test_slug.py", SLUG_TESTS + DIGITS)
OLD_FAILURE = "def test_old():\n    assert False\n"
OTHER = {"test_other.py": "def test_other():\n    pass\n"}
WORDS = "test_slug.py::test_words"


def install_nothing(repo):
    """What the base lacks is otherwise looked for in a registry."""
    repo.commit({"patchmesh.toml": "setup = []"})


def finish(**fields):
    return Call("Finish", summary="Keeps digits.", **fields)


async def outcome(team, *calls, end=DONE, check=PYTEST, **options):
    """The report, if the task ends without a revision. Otherwise, what the coder is told."""
    revision = Gate(DONE)
    task = await team.submit(
        {"coder-1": [list(calls), end], "coder": [revision]}, check=check, **options
    )
    ending = asyncio.create_task(task.result())
    revising = asyncio.create_task(revision.reached.wait())
    await asyncio.wait([ending, revising], return_when=asyncio.FIRST_COMPLETED)
    revising.cancel()
    if not revision.reached.is_set():
        return await ending
    await task.cancel()
    await ending
    assert (team.requests(role="reviewer"), team.repo.branches()) == ([], [])
    return team.requests("coder-2")[0].text.partition("To fix now, from the checks")[2]
