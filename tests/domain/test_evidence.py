"""From runs of a check to a ruling, with no process started."""

import pytest
from msgspec.structs import replace

from patchmesh_domain.task.evidence import Evidence
from patchmesh_domain.task.evidence_text import describe_check
from patchmesh_domain.task.gate import judge
from patchmesh_domain.task.project import Check
from patchmesh_domain.task.results import CodeReport
from patchmesh_workspace.checks import comparison
from patchmesh_workspace.checks.results import CheckRun

CHECK = Check("make test")


def run(passed="", failed="", skipped="", exit_code=None, output="", **more):
    given = {"passed": passed, "failed": failed, "skipped": skipped}
    tests = {name: status for status, names in given.items() for name in names.split()}
    red = bool(failed or more.get("unnamed_failed"))
    return CheckRun(int(red) if exit_code is None else exit_code, 1, output, tests, **more)


def opaque(exit_code, **more):
    return CheckRun(exit_code, 1, "", None, **more)


def compare(base, now, check=CHECK):
    return comparison.compare(check, base, now)


def rule(*reports, task="Keep digits", declared=(), unrelated=False):
    said = CodeReport("", changed_tests=tuple(declared), failures_unrelated=unrelated)
    return judge(Evidence("commit", reports), task, said)


UNLOADED = run("a", "f.py", groups=("f.py",))
# The base, the change, the gate, and the gate if the coder calls the failures unrelated.
OUTCOMES = {
    "green": (run("a"), run("a b"), "open", "open"),
    "green with no results": (opaque(1), opaque(0), "open", "open"),
    "broken": (run("a b"), run("a", "b"), "shut", "shut"),
    "broken, with exit code 0": (run("a b"), run("a", "b", exit_code=0), "shut", "shut"),
    "broken beside a fix": (run("a", "b c"), run("b", "a c"), "shut", "shut"),
    "a new test fails": (run("a"), run("a", "b"), "shut", "shut"),
    "replaced": (run("a b"), run("a c"), "shut", "shut"),
    "a failing test is skipped": (run("a", "b"), run("a", skipped="b"), "shut", "shut"),
    "one case skipped, one added": (run("a[1]"), run("a[2]", skipped="a[1]"), "shut", "shut"),
    "the results vanish": (run("a"), opaque(0), "shut", "shut"),
    "no longer compiles": (run("a", "b"), opaque(1), "shut", "shut"),
    "old failure and a fix": (run("a", "b c"), run("a b", "c"), "open", "open"),
    "old failure alone": (run("a", "b"), run("a", "b"), "shut", "unverified"),
    "old failure ends the run": (
        run(failed="a b"),
        run("a", "b", stopped_early=True),
        "shut",
        "unverified",
    ),
    "red with no results": (opaque(1), opaque(1), "shut", "unverified"),
    "newly red with no results": (opaque(0), opaque(1), "shut", "shut"),
    "a file now loads": (UNLOADED, run("a f.py::x"), "open", "open"),
    "a file loads and fails": (UNLOADED, run("a f.py::x", "f.py::y"), "shut", "unverified"),
    "a file loads, unnamed in its tests": (UNLOADED, run("a x"), "open", "open"),
    "a file that did not load is gone": (UNLOADED, run("a g.py::x"), "shut", "shut"),
    "gets parameters": (run("a"), run("a[1] a[2]"), "open", "open"),
    "gets subtests": (run("a"), run("a::b a::c"), "open", "open"),
    "has the time in its name": (run("at-17000001"), run("at-17000002"), "open", "open"),
    "starved": (*[run("a", "b", missing_dependency=("b",))] * 2, "unverified", "unverified"),
    "starved beside a fix": (
        run(failed="a b", missing_dependency=("b",)),
        run("a", "b"),
        "unverified",
        "unverified",
    ),
    "starved as a whole": (
        *[opaque(1, missing_dependency=("make test",))] * 2,
        "unverified",
        "unverified",
    ),
    "all skipped": (run(skipped="a"), run(skipped="a"), "unverified", "unverified"),
    "a higher total": (run(unnamed_passed=2), run(unnamed_passed=3), "open", "open"),
    "a lower total": (run(unnamed_passed=3), run(unnamed_passed=2), "shut", "shut"),
    "names give way to a total": (run("a b"), run(unnamed_passed=2), "open", "open"),
    "more failures in the total": (run(unnamed_failed=1), run(unnamed_failed=2), "shut", "shut"),
    "a fix shows in the total": (
        run(failed="a b", unnamed_passed=1),
        run(failed="b", unnamed_passed=2),
        "open",
        "open",
    ),
    "a failure leaves the total": (
        run(failed="a", unnamed_passed=1),
        run(unnamed_passed=1),
        "shut",
        "shut",
    ),
}


@pytest.mark.parametrize(("base", "now", "gate", "if_unrelated"), OUTCOMES.values(), ids=OUTCOMES)
def test_outcome(base, now, gate, if_unrelated):
    report = compare(base, now)
    assert (rule(report).gate, rule(report, unrelated=True).gate) == (gate, if_unrelated)


def test_a_check_that_ran_no_test_needs_another_that_did():
    idle, busy = compare(run(), run()), compare(run("a"), run("a"))
    assert rule(idle, busy).gate == "open"
    assert rule(idle, compare(opaque(0), opaque(0))).why == "no test ran in `make test`"
    assert rule(compare(run(), run(excused=True)), busy).gate == "unverified"
    assert rule().gate == "unverified"


def test_a_linter_counts_only_if_the_base_passes_it_and_is_never_enough():
    tests, lint = compare(run("a"), run("a")), Check("ruff check", "lint")
    assert rule(tests, compare(opaque(1), opaque(1), lint)).gate == "open"
    assert rule(tests, compare(opaque(0), opaque(1), lint)).gate == "shut"
    assert rule(compare(opaque(0), opaque(0), lint)).gate == "unverified"


@pytest.mark.parametrize(
    ("test", "task", "named"),
    [
        ("tests/test_a.py::test_b[1]", "test_b is red", True),
        ("tests/test_a.py::test_b", "See test_a.py", True),
        ("tests/test_a.py::Cart::test_b", "tests.test_a is red", True),
        ("tests/test_a.py::test_b", "Fix the failing tests", True),
        ("tests/test_a.py::test_b", "Make the tests pass.", True),
        ("tests/test_a.py::test_b", "Add test_b2 to the tests", False),
        ("src/lib.rs::tests::works", "It works badly. Add tests.", False),
        ("src/lib.rs::tests::works", "Mend `works`", True),
    ],
)
def test_an_old_failure_may_remain_unless_the_task_names_it(test, task, named):
    report = compare(run(failed=f"other {test}"), run("other", test))
    assert rule(report, task=task).gate == ("shut" if named else "open")


@pytest.mark.parametrize(
    ("test", "declared", "matches"),
    [
        ("t/test_a.py::Cart::test_b[1]", "test_b[1]", True),
        ("t/test_a.py::Cart::test_b", "t.test_a.Cart.test_b", True),
        ("t/test_a.py::Cart::test_b", "t/test_a.py", True),
        ("math::adds", "a.test.js > math > adds", True),
        ("pkg::TestTable::bad", "TestTable/bad", True),
        ("t/test_a.py::test_b", "t/test_a.py::test_c", False),
        ("t/test_a.py::test_b2", "test_b", False),
        ("t/test_a.py::test_b", " ", False),
    ],
)
def test_a_removal_can_be_declared_in_any_runners_spelling(test, declared, matches):
    ruling = rule(compare(run(f"kept {test}"), run("kept")), declared=[declared])
    assert (ruling.gate, ruling.waivers.changed_tests) == (
        ("open", (test,)) if matches else ("shut", ())
    )


@pytest.mark.parametrize(("declared", "gate"), [("a.py", "shut"), ("a.py::*", "open")])
def test_declaring_a_file_that_did_not_load_does_not_excuse_its_edited_tests(declared, gate):
    report = replace(compare(run("a.py::x"), run("a.py::x")), altered=("a.py", "a.py::x"))
    assert rule(report, declared=[declared]).gate == gate


def test_a_lower_total_is_reported_and_can_be_declared():
    report = compare(run(unnamed_passed=3), run(unnamed_passed=1))
    assert describe_check(report)[1] == "  removed or skipped: 2 of the tests that ran on the base"
    assert rule(report, declared=["test_old"]).waivers.changed_tests == (
        "2 of the tests that ran on the base",
    )


@pytest.mark.parametrize(
    ("first", "again", "gate", "flaky"),
    [
        (run("b c", "a"), run("a b c"), "open", ("a",)),
        (run("b c", "a"), run("a c", "b"), "open", ("a", "b")),
        (run("c", "a b"), run("a c", "b"), "shut", ("a",)),
        (run(failed="a"), run("a c", "b"), "shut", ("a",)),
        (run("b c", "a"), run("b c", skipped="a"), "shut", ()),
        (run("b", "a"), run("a b"), "shut", ("a",)),
        (run("b c", "a"), opaque(1), "shut", ()),
        (opaque(137), run("a b c"), "open", ("make test",)),
    ],
)
def test_a_flaky_test_hides_no_other_failure(first, again, gate, flaky):
    base = run("a b c")
    report = comparison.with_second_run(compare(base, first), base, again)
    assert (rule(report).gate, report.flaky) == (gate, flaky)


def test_the_bases_tests_need_not_cover_the_new_code():
    report = compare(run("a"), run("a b"))
    short = run("a", exit_code=1, output="FAIL Required test coverage of 100% not reached")
    assert comparison.alterations(report, comparison.failures(CHECK, short)) == set()
    crashed = comparison.failures(CHECK, run("a", exit_code=1))
    assert comparison.alterations(report, crashed) == {"make test"}
