"""The results of a project's checks, and the decision whether they let a change through.

The executor produces the `Evidence`. `judge` then decides, as a pure function, so the decision can
be recomputed from the log.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from patchmesh_domain.task.project import Check
from patchmesh_domain.text import counted, list_names

_MAX_NESTING = 20
_WORD = re.compile(r"\w+")
_ALL_TESTS = re.compile(
    r"(?i)\b(fix|repair|mend) (the |all |all the |our |a )?(failing|broken|red) (unit )?test"
    r"|\b(fix|repair|mend) (the|all|all the|our) (tests|test suite|test failures?|build|ci)\b"
    r"|\b(make|get) (the |all |all the |our )?(failing )?(tests?|test suite|suite|build|ci) "
    r"(to )?(pass|passing|green)\b"
)


# Two fields of the reports of coders and engineers. The model sees their descriptions.
BehaviorUnchanged = Annotated[
    bool,
    Meta(description="Only refactoring, docs, types, tests, speed, dead code or a dependency bump"),
]
Untestable = Annotated[
    str | tuple[str, ...],
    Meta(description="Which changed code this project's checks cannot reach, and why"),
]


class Baseline(Struct, frozen=True, tag="baseline"):
    """The results of the checks on the commit that the task starts from."""

    red: tuple[str, ...]  # the commands that failed
    runs: str  # the blob with each test's result
    # The user's own dependency folders were not enough, so they were installed.
    installed: bool = False
    findings: str = ""  # for the coder: what already fails; empty if every check passes
    cut_short: bool = False  # a check was killed or timed out, so other tasks must not reuse this


class CheckReport(Struct, frozen=True):
    """The result of one check on the change, compared test by test with its result on the base."""

    check: Check
    exit_code: int
    base_exit_code: int
    seconds: float
    output: str
    tests_run: int | None = None  # None if the runner reports neither tests nor totals
    broken: tuple[str, ...] = ()  # tests that fail now, and did not on the base
    missing: tuple[str, ...] = ()  # tests that ran on the base, and are gone or skipped now
    # Tests that pass only because tests or their settings were edited.
    altered: tuple[str, ...] = ()
    still_failing: tuple[str, ...] = ()
    missing_dependency: tuple[str, ...] = field(
        default=(), name="starved"
    )  # those of `still_failing` that lack a module, tool or server
    flaky: tuple[str, ...] = ()  # tests that failed once, then passed on the same commit
    fixed: tuple[str, ...] = ()
    new_failing_on_base: tuple[str, ...] = ()
    new_passing_on_base: tuple[str, ...] = ()
    unexplained: bool = False  # the command failed, and no failing test accounts for that
    worse: bool = False  # it is unexplained, and fewer tests pass than on the base
    fewer: int = 0  # how many tests are gone, if the runner reports only totals
    inconclusive: bool = False  # old failures ended the run early, and so may hide new ones
    excused: bool = False  # it exited with an error only because it found no test
    # The round ended at a confirmed failure, so only the tests nearest to the change have run.
    partial: bool = False
    # In a follow-up: those of `changed_tests` that an earlier round changed, and this one did not.
    inherited: tuple[str, ...] = ()
    base_unknown: bool = False  # its run on the base was killed, so a failure cannot be attributed

    @property
    def changed_tests(self) -> tuple[str, ...]:
        """The removed or weakened tests, which the coder must declare and a reviewer accept."""
        return self.missing + self.altered + _uncounted(self)

    @property
    def regressed(self) -> bool:
        """Whether the change made this check worse than it was on the base."""
        return bool(self.broken) or (self.unexplained and (self.worse or not self.base_exit_code))

    @property
    def green(self) -> bool:
        """Whether the check passes, with no old or new failure."""
        return not (self.unexplained or self.broken or self.still_failing)


class NotRun(Struct, frozen=True):
    """A changed function that no passing test entered, or a changed file that no check loaded."""

    path: str
    function: str = ""  # empty if this is the whole file
    line: int = 0
    inherited: bool = False  # an earlier round changed it, and this one did not

    def __str__(self) -> str:
        return f"{self.function} in {self.path}" if self.function else self.path


class LineRange(Struct, frozen=True):
    """Consecutive lines of a file in the checked commit."""

    path: str
    first: int
    last: int

    def __str__(self) -> str:
        return f"{self.path}:{self.first}" + (f"-{self.last}" if self.last > self.first else "")


class Proof(Struct, frozen=True):
    """The positive evidence on a whole branch: that its code ran, and that a test needs it."""

    edits_source: bool = False  # the latest round touched a source file, if only a comment
    files: int = 0  # the changed source files that have to be loaded or compiled
    functions: int = 0  # the changed functions that have to be entered
    not_run: tuple[NotRun, ...] = ()
    problem: str = ""  # why it could not be measured what ran, if that is the case
    # The tests or checks that fail without the change and pass with it, twice each.
    shown_by: tuple[str, ...] = ()
    # The remaining fields are reported, and decide nothing.
    lines_not_run: tuple[LineRange, ...] = ()
    lines_from_all_tests: bool = False  # otherwise only the tests nearest to the change count
    hunks: int = 0  # in source files
    hunks_tried: int = 0
    unnoticed_hunks: tuple[LineRange, ...] = ()  # the nearest tests still pass if it is reverted


class Evidence(Struct, frozen=True, tag="evidence"):
    """The reports of all checks on one commit, for the whole branch against its base."""

    commit: str
    reports: tuple[CheckReport, ...]
    # None after a regression, when no test ran, and in the logs of releases that gathered none.
    proof: Proof | None = None


class Waivers(Struct, frozen=True):
    """The evidence that a commit lacks, and that the coder's declarations stand in for."""

    changed_tests: tuple[str, ...] = ()
    not_run: tuple[str, ...] = ()  # each is `str` of a `NotRun`
    not_shown: bool = False  # no test fails without the change
    behavior_unchanged: bool = False
    untestable: tuple[str, ...] = ()  # the coder's reasons

    def __bool__(self) -> bool:
        return bool(self.changed_tests or self.not_run or self.not_shown)


class GateDecision(Struct, frozen=True):
    """Whether the checks let a change through.

    "open" means that they vouch for it, and "shut" that it goes back to the coder. "unverified"
    means that it can be delivered, but that they do not show that it works. `why` explains the last
    two.
    """

    gate: Literal["open", "shut", "unverified"]
    why: str = ""
    # Tests that the coder removed or rewrote on purpose. A reviewer must agree to that.
    declared: tuple[str, ...] = ()


def judge(
    evidence: Evidence, task_text: str, changed_tests: Sequence[str], failures_unrelated: bool
) -> GateDecision:
    """Decide whether the evidence lets the change through.

    `changed_tests` and `failures_unrelated` are the coder's declarations. The gate is shut by:

    - a test that was removed or weakened, and not declared;
    - a regression;
    - an old failure that the task may be about (it names the test, or nothing shows any progress),
      unless the coder declares the failure unrelated. The result is then unverified.

    It is also unverified if no test ran, or if tests cannot run for lack of a dependency.
    """
    # A linter that already fails on the base says nothing about the change.
    reports = [r for r in evidence.reports if r.check.kind == "test" or r.base_exit_code == 0]
    progress = any(r.fixed or r.new_failing_on_base for r in reports)
    objections: list[str] = []
    doubts: list[str] = []
    declared: list[str] = []
    for report in reports:
        command = report.check.command
        touched = report.changed_tests
        agreed = _declared(report, changed_tests)
        declared += [test for test in touched if test in agreed]
        if undeclared := [test for test in touched if test not in agreed]:
            objections.append(
                f"`{command}` has tests that you removed, skipped or made pass by changing tests "
                f"or their settings: {list_names(undeclared)}. Restore them. If the task calls for "
                "that change, list them in Finish's changed_tests."
            )
        if report.regressed:
            objections.append(_failure(report))
        elif not report.green:
            named = _ALL_TESTS.search(task_text) or _names_any(task_text, report.still_failing)
            only_dependencies = report.missing_dependency and set(report.still_failing) <= set(
                report.missing_dependency
            )
            unsettled = report.unexplained or report.inconclusive or named or not progress
            if unsettled and not failures_unrelated and (named or not only_dependencies):
                objections.append(_old_failure(report, may_remain=not named))
            elif report.missing_dependency:
                doubts.append(_missing_dependencies(report))
            elif unsettled:
                doubts.append(
                    f"`{command}` fails on the base too, so it cannot vouch for the change"
                )
    if objections:
        return GateDecision("shut", "\n\n".join(objections))
    doubts += _no_test_ran([r for r in reports if r.check.kind == "test"])
    return GateDecision("unverified" if doubts else "open", "; ".join(doubts), tuple(declared))


def describe_check(report: CheckReport) -> list[str]:
    """Return a check's report as a few lines of text, for a reviewer or the user."""
    count = "" if report.tests_run is None else f", {counted(report.tests_run, 'test')}"
    outcome = "passed" if report.green else f"failed (exit {report.exit_code})"
    base = "; it failed before the change" if report.base_exit_code else ""
    lists = {
        "broken": report.broken,
        "removed or skipped": report.missing + _uncounted(report),
        "fail with the base's tests and settings": report.altered,
        "already failing on the base": report.still_failing,
        "lack a module, tool or server": report.missing_dependency,
        "flaky": report.flaky,
        "fixed": report.fixed,
        "new, and failing on the base": report.new_failing_on_base,
        "new, and passing on the base too": report.new_passing_on_base,
    }
    return [
        f"{report.check.command}: {outcome}{count}, {report.seconds:.1f} s{base}",
        *(f"  {label}: {list_names(tests, 5)}" for label, tests in lists.items() if tests),
    ]


def _failure(report: CheckReport) -> str:
    failing = report.broken or report.still_failing
    which = f": {list_names(failing)}" if failing else f" with exit code {report.exit_code}"
    return f"`{report.check.command}` failed{which}\n{report.output}"


def _missing_dependencies(report: CheckReport) -> str:
    tests = list_names(report.missing_dependency)
    return f"the environment lacks a module, tool or server for {tests}"


def _old_failure(report: CheckReport, may_remain: bool) -> str:
    provable = may_remain and not (report.unexplained or report.inconclusive)
    ways = "add a test for your change, or set" if provable else "set"
    return (
        f"{_failure(report)}\nIt failed before your change too. If that has nothing to do with "
        f"the task, {ways} failures_unrelated."
    )


def _no_test_ran(tests: Sequence[CheckReport]) -> list[str]:
    """Return the reasons why no test vouches for the change, if none ran.

    A command that reports no count may be a linter, so it does not make up for one that ran no
    test.
    """
    if not tests:
        return ["no check was given or found; use --check"]
    some_ran = any(report.tests_run for report in tests)
    idle = [r for r in tests if r.excused or (r.tests_run == 0 and not some_ran)]
    return [f"no test ran in `{report.check.command}`" for report in idle]


def _uncounted(report: CheckReport) -> tuple[str, ...]:
    return (f"{report.fewer} of the tests that ran on the base",) if report.fewer else ()


def enclosing(test: str) -> list[str]:
    """Return the names of the file and suites that contain `file::suite::name`."""
    parts = test.split("::", _MAX_NESTING)
    return ["::".join(parts[:end]) for end in range(1, len(parts))]


def _declared(report: CheckReport, changed_tests: Sequence[str]) -> set[str]:
    """Return the changed tests that the coder's declaration covers.

    Names are matched loosely, since each runner spells them differently and a reviewer sees the
    list.
    """
    said = [words for words in map(_words, changed_tests) if words.strip()]
    if not said:
        return set()
    agreed = {
        test
        for test in report.missing + report.altered
        if (own := _words(test)).strip() and any(words in own or own in words for words in said)
    }
    # The base's copy of a test file fails to load if it imports something that was removed, so
    # declaring a test covers its file too.
    agreed.update([group for test in agreed for group in enclosing(test)])
    return {*agreed, report.check.command, *_uncounted(report), *changed_tests}


def _words(name: str) -> str:
    return f" {' '.join(word for word in _WORD.findall(name) if word != 'py')} "


def _names_any(text: str, tests: Iterable[str]) -> bool:
    return any(_mentions(text, name) for name in {n for test in tests for n in _names(test)})


def _names(test: str) -> list[str]:
    """Return the ways in which a user may refer to a test such as `test_a.py::Suite::test_b[1]`."""
    parts = (test.partition("[")[0] or test).split("::")
    file = parts[0].rpartition("/")[2]
    return [*parts, file, file.removesuffix(".py"), "::".join(parts[-2:])]


def _mentions(text: str, name: str) -> bool:
    if name in ("", "test", "tests") or name not in text:
        return False
    quoted = re.escape(name)
    if name.isdigit() or (name.isalpha() and name.islower()):
        # An ordinary word counts as a test's name only if it is quoted, or next to the word "test".
        pattern = rf"[`'\"]{quoted}[`'\"]|\btests? {quoted}\b|\b{quoted} (test|suite|fails)"
    else:
        pattern = rf"(?<!\w){quoted}(?!\w)"
    return bool(re.search(pattern, text))
