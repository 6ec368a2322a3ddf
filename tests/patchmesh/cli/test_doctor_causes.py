"""`doctor` names a cause only if the output shows it, and promises nothing if no test ran."""

import pytest

from patchmesh.cli.commands.doctor import _explain
from patchmesh_domain.task.project import Check
from patchmesh_workspace.checks.running import run_checks

PASSES = "def test_passes():\n    pass\n"
# Nothing is contacted: the tests only raise the errors that a connection would.
RAISES = "import errno, os\ndef test_fails():\n    raise OSError(os.strerror(errno.{}))\n"


@pytest.mark.parametrize(
    ("test", "cause", "has_run"),
    [
        ("raise ImportError('a name')\n" + PASSES, None, False),
        ("import absent_driver\n" + PASSES, "is not installed", False),
        (PASSES + RAISES.format("ENETUNREACH"), "use the network", True),
        (PASSES + RAISES.format("ECONNREFUSED"), "need a server", True),
    ],
)
async def test_the_cause_and_the_outlook(workspace, repo, test, cause, has_run):
    repo.commit({"test_slug.py": test})
    check = Check("python3 -m pytest --disable-plugin-autoload")
    async with workspace.checkout(repo.project(), repo.head) as checkout:
        (run,) = await run_checks(checkout, [check], 60)
    said = _explain(check, run)
    causes = ("is not installed", "use the network", "need a server")
    assert [each for each in causes if each in said] == ([cause] if cause else [])
    assert ("can still pass" in said, "No test has run" in said) == (has_run, not has_run)
