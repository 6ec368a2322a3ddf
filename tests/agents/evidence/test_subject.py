from patchmesh_agents.executor.evidence.subject import Subject
from patchmesh_domain.task.project import Check
from patchmesh_workspace.checks.results import CheckRun


def test_a_command_stands_for_its_unnamed_tests_only_if_none_has_begun_to_fail():
    def runs(*failed):
        run = CheckRun(1, 0, "", dict.fromkeys(failed, "failed"), unnamed_passed=3)
        return {Check("python3 run.py"): run}

    subject = Subject(None, None, None, None, runs("test_old"))
    assert subject.passes(runs("test_old")) == {"python3 run.py"}
    assert subject.passes(runs("test_old", "test_new")) == set()
