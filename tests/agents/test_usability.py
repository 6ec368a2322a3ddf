"""Which runs on the base leave the environment to the `environment` role."""

from patchmesh_agents.environment.usability import why_unusable
from patchmesh_domain.task.project import Check
from patchmesh_workspace.checks.results import CheckRun


def test_a_base_with_a_module_that_does_not_build_is_not_usable():
    def why(status):
        run = CheckRun(1, 1.0, "COMPILATION ERROR in b", {"ATest::one": status}, stopped_early=True)
        return why_unusable([Check("mvn -B test")], [run])

    assert why("passed") == (
        "`mvn -B test` stops before its end, though no test fails:\nCOMPILATION ERROR in b"
    )
    assert why("failed") == ""
