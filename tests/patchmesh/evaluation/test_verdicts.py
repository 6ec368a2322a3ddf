import pytest

from patchmesh.evaluation.instances import Instance
from patchmesh.evaluation.verdicts import Criteria, Results
from patchmesh_workspace.checks.results import CheckRun

STATUSES = {"+": "passed", "-": "failed", "~": "skipped"}
SILENT_GREEN, SILENT_RED = CheckRun(0, 0, "", None), CheckRun(1, 0, "", None)
UNLOADED = CheckRun(1, 0, "", {"t.py": "failed"}, groups=("t.py",))
STARVED = CheckRun(1, 0, "", {"t.py": "failed"}, groups=("t.py",), missing_dependency=("t.py",))
GAVE_UP = CheckRun(1, 0, "", {"t.py::other": "failed"}, stopped_early=True)


def run(tests):
    if not isinstance(tests, str):
        return tests
    found = {f"t.py::{test[1:]}": STATUSES[test[0]] for test in tests.split()}
    return CheckRun(int("failed" in found.values()), 0, "", found)


@pytest.mark.parametrize(
    ("wanted", "kept", "base", "gold", "result", "outcome"),
    [
        ("new", "old", "-new +old", None, "+new +old", "resolved"),
        ("new", "old", "-new +old", None, "-new +old", "unresolved"),
        ("new", "old", "-new +old", None, "~new +old", "unresolved"),
        ("new", "old", "-new +old", None, "+new -old", "unresolved"),
        ("new", "old", "-new +old", None, "+new", "unresolved"),
        ("new", "old", "-new +old", None, SILENT_GREEN, "unresolved"),
        ("new", "old", "-new +old +other", None, "+new +old -other", "resolved"),
        ("new", None, "-new +other", None, "+new -other", "unresolved"),
        ("new", "docstring", "-new +other", None, "+new -other", "unresolved"),
        ("new", "old", "-new -old", "+new -old", "+new -old", "resolved"),
        ("new", "old", UNLOADED, None, "+new +old", "resolved"),
        ("new", "old", UNLOADED, None, "+new -old", "unresolved"),
        ("new", "old", UNLOADED, None, UNLOADED, "unresolved"),
        ("new", "old", STARVED, None, STARVED, "unresolved"),
        ("new", "old", STARVED, STARVED, STARVED, "environment_broken"),
        ("new", "old", "-new +old", "-new +old", "+new +old", "environment_broken"),
        ("new", "old", "+new +old", None, "+new +old", "not_judged"),
        ("new", "", GAVE_UP, None, "+new +other", "not_judged"),
        ("typo", "old", "-new +old", None, "+new +old", "not_judged"),
        ("typo", "old", "-new +old", "+new +old", "+new +old", "not_judged"),
        ("new", "", SILENT_RED, None, SILENT_GREEN, "unresolved"),
        ("", None, "-new -red +old", "+new -red +old", "+new -red +old", "resolved"),
        ("", None, "-new +old", "+new +old", "+new -old", "unresolved"),
        ("", None, SILENT_RED, "+new", SILENT_GREEN, "unresolved"),
        ("", None, "-new +old", None, "+new +old", "resolved"),
        ("", None, "-new +old", None, "~new +old", "unresolved"),
        ("", None, "-new +old", None, SILENT_GREEN, "unresolved"),
        ("", None, "+old", None, "+old", "not_judged"),
        ("", None, SILENT_RED, None, SILENT_GREEN, "resolved"),
        ("", None, SILENT_RED, None, SILENT_RED, "unresolved"),
        ("", None, SILENT_RED, SILENT_RED, SILENT_GREEN, "environment_broken"),
    ],
)
def test_outcomes(wanted, kept, base, gold, result, outcome):
    def names(text):
        return tuple(f"t.py::{name}" for name in text.split())

    lists = {"fail_to_pass": names(wanted), "pass_to_pass": None if kept is None else names(kept)}
    criteria = Criteria(Instance("id", "repo", "commit", "text", **lists), run(base), run(gold))
    assert (criteria.flaw() or criteria.judge(run(result))).outcome == outcome


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("auth/tests.py::Login::test_it", "test_it (auth.tests.Login)"),
        ("auth/tests.py::Login::test_it", "test_it (auth.tests.Login.test_it)"),
        ("sympy/core/tests/test_a.py::test_it", "test_it"),
        ("tests/test_a.py::test_it[log(photon / s)]", "tests/test_a.py::test_it[log(photon"),
        ("tests.test_a.Heir::test_inherited", "tests/test_a.py::Heir::test_inherited"),
    ],
)
def test_tests_are_found_by_swe_benchs_names(ours, theirs):
    results = Results(CheckRun(1, 0, "", {ours: "passed", "tests/test_a.py::test_its": "failed"}))
    assert (results[theirs], results[f"{theirs}x"]) == ("passed", None)


@pytest.mark.parametrize(
    ("plain", "is_broken"),
    [
        (run("+old"), False),
        (
            CheckRun(
                1, 0, "", {"a.py::old": "passed", "b.py": "failed"}, missing_dependency=("b.py",)
            ),
            False,
        ),
        (CheckRun(1, 0, "", {"b.py": "failed"}, missing_dependency=("b.py",)), True),
        (
            CheckRun(
                1, 0, "", {"a.py::old": "passed", "t.py": "failed"}, missing_dependency=("t.py",)
            ),
            True,
        ),
    ],
)
def test_a_module_that_only_hidden_tests_miss_is_the_tasks_to_write(plain, is_broken):
    instance = Instance("id", "repo", "commit", "text", fail_to_pass=("t.py::new",))
    assert bool(Criteria(instance, STARVED, None).resolve_doubt(plain)) == is_broken


def test_lists_need_a_runner_that_names_its_tests():
    instance = Instance("id", "repo", "commit", "text", fail_to_pass=("t.py::new",))
    criteria = Criteria(instance, SILENT_RED, None)
    assert criteria.is_doubtful
    assert criteria.resolve_doubt(SILENT_GREEN).outcome == "not_judged"
    assert criteria.resolve_doubt(run("+old")) is None  # the hidden tests are what stops it


def test_a_name_that_fits_several_tests_fails_with_any():
    tests = {"a.py::test_it": "passed", "b.py::test_it": "failed"}
    assert Results(CheckRun(1, 0, "", tests))["test_it"] == "failed"
