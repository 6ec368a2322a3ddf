"""A pytest that crashes has neither run a test nor found that there are none."""

import pytest

from patchmesh_agents.environment.usability import has_run_a_test
from patchmesh_domain.task.project import Check
from patchmesh_workspace.checks.running import run_checks


@pytest.mark.parametrize("strictness", ["filterwarnings = error", "addopts = --strict-config"])
async def test_the_option_of_a_missing_plugin_fails_the_run(workspace, repo, strictness):
    repo.commit({"pytest.ini": f"[pytest]\nabsent_plugin_mode = auto\n{strictness}\n"})
    check = Check("python3 -m pytest --disable-plugin-autoload")
    async with workspace.checkout(repo.project(), repo.head) as checkout:
        (run,) = await run_checks(checkout, [check], 60)
    assert run.exit_code
    assert (run.excused, has_run_a_test(run)) == (False, False)
