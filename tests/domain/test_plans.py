import pytest

from patchmesh_domain.task.plans import Plan, PlanStep, plan_errors


def found(*steps, requirements=(), finished=()):
    return plan_errors(Plan(steps), ["coder"], requirements, finished)


@pytest.mark.parametrize(
    ("files", "paths"),
    [
        (["./src/", "docs//a.md"], ("docs/a.md", "src")),
        (["src/**/*.py", "app/[id]/page.tsx"], ("app/[id]/page.tsx", "src")),
        (["*.py"], ("",)),
        ([], ("",)),
    ],
)
def test_what_a_step_locks(files, paths):
    assert PlanStep("a", "", files=files).paths == paths


@pytest.mark.parametrize(
    "path", ["/etc/passwd", "../a", "a/../../b", ".git/config", "~/a", "a\\b", "a\n"]
)
def test_a_path_must_be_inside_the_repository(path):
    assert "bad path" in found(PlanStep("a", "", files=(path,)))[0]


def test_ids_are_plain_unique_and_known():
    assert "is not up to 60" in found(PlanStep("a b", ""))[0]
    assert "two steps" in found(PlanStep("a", ""), PlanStep("A", ""))[0]
    assert "unknown step 'b'" in found(PlanStep("a", "", needs=("b",)))[0]
    assert found(PlanStep("a", "", needs=("b",)), finished=["b"]) == []
    assert "cycle" in found(PlanStep("a", "", needs=("a",)))[0]
    assert "at most" in found(*(PlanStep(str(n), "") for n in range(101)))[0]


def test_a_requirement_is_covered_by_its_number_or_its_text():
    wanted = ["Keep digits", "Add docs", "Be quick"]
    steps = [PlanStep("a", "", covers=("R1",)), PlanStep("b", "", criteria=("Add docs",))]
    assert found(*steps, requirements=wanted) == ["no step covers R3: Be quick"]
    assert len(found(requirements=wanted)) == 3
