"""What the project's checks showed, and whether that opens the gate."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct, field

from patchmesh_domain.task.project import Check
from patchmesh_domain.text import clip, counted

_MAX_NESTING = 20
_WORD = re.compile(r"\w+")
_ALL_TESTS = re.compile(
    r"(?i)\b(fix|repair|mend) (the |all |all the |our |a )?(failing|broken|red) (unit )?test"
    r"|\b(fix|repair|mend) (the|all|all the|our) (tests|test suite|test failures?|build|ci)\b"
    r"|\b(make|get) (the |all |all the |our )?(failing )?(tests?|test suite|suite|build|ci) "
    r"(to )?(pass|passing|green)\b"
)


class Baseline(Struct, frozen=True, tag="baseline"):
    """The checks on the commit that the task starts from."""

    red: tuple[str, ...]  # the commands that failed
    runs: str  # the blob with each test's result
    installed: bool = False  # the borrowed dependencies fell short, and installed ones did better


class CheckReport(Struct, frozen=True):
    """One check on the change, compared with the base."""

    check: Check
    exit_code: int
    base_exit_code: int
    seconds: float
    output: str
    tests_run: int | None = None  # None: the runner gives no result per test
    broken: tuple[str, ...] = ()  # fail, and did not fail on the base
    missing: tuple[str, ...] = ()  # ran on the base; gone or skipped now
    altered: tuple[str, ...] = ()  # fail with the base's tests and test settings
    still_failing: tuple[str, ...] = ()
    missing_dependency: tuple[str, ...] = field(
        default=(), name="starved"
    )  # of those, the ones that lack a module, tool or server
    flaky: tuple[str, ...] = ()  # failed, then passed on the same commit
    fixed: tuple[str, ...] = ()
    new_failing_on_base: tuple[str, ...] = ()
    new_passing_on_base: tuple[str, ...] = ()
    unexplained: bool = False  # it failed, and no test's result says why
    worse: bool = False  # unexplained, and fewer tests pass than on the base
    fewer: int = 0  # tests that are gone, where the runner gives only totals
    inconclusive: bool = False  # the old failures may hide new ones
    excused: bool = False  # its failure was put down to its having found no test

    @property
    def changed_tests(self) -> tuple[str, ...]:
        """What has to be declared, and agreed to by a reviewer."""
        return self.missing + self.altered + _uncounted(self)

    @property
    def regressed(self) -> bool:
        return bool(self.broken) or (self.unexplained and (self.worse or not self.base_exit_code))

    @property
    def green(self) -> bool:
        return not (self.unexplained or self.broken or self.still_failing)


class Evidence(Struct, frozen=True, tag="evidence"):
    commit: str
    reports: tuple[CheckReport, ...]


class GateDecision(Struct, frozen=True):
    gate: Literal["open", "shut", "unverified"]
    why: str = ""
    # Tests that the coder removed or rewrote on purpose. They need a reviewer's consent.
    declared: tuple[str, ...] = ()


def judge(
    evidence: Evidence, task_text: str, changed_tests: Sequence[str], failures_unrelated: bool
) -> GateDecision:
    # A linter that the base already fails says nothing about the change.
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
                f"or their settings: {some(undeclared)}. Restore them. If the task calls for that "
                "change, list them in Finish's changed_tests."
            )
        if report.regressed:
            objections.append(_failure(report))
        elif not report.green:
            named = _ALL_TESTS.search(task_text) or _names_any(task_text, report.still_failing)
            only_starved = report.missing_dependency and set(report.still_failing) <= set(
                report.missing_dependency
            )
            unsettled = report.unexplained or report.inconclusive or named or not progress
            if unsettled and not failures_unrelated and (named or not only_starved):
                objections.append(_old_failure(report, may_remain=not named))
            elif report.missing_dependency:
                doubts.append(_hunger(report))
            elif unsettled:
                doubts.append(
                    f"`{command}` fails on the base too, so it cannot vouch for the change"
                )
    if objections:
        return GateDecision("shut", "\n\n".join(objections))
    doubts += _idleness([r for r in reports if r.check.kind == "test"])
    return GateDecision("unverified" if doubts else "open", "; ".join(doubts), tuple(declared))


def describe(report: CheckReport) -> list[str]:
    """The evidence in a few lines, for a reviewer or a person."""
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
        *(f"  {label}: {some(tests, 5)}" for label, tests in lists.items() if tests),
    ]


def some(names: Sequence[str], limit: int = 10) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(clip(name, 300) for name in names[:limit]) + more


def _failure(report: CheckReport) -> str:
    failing = report.broken or report.still_failing
    which = f": {some(failing)}" if failing else f" with exit code {report.exit_code}"
    return f"`{report.check.command}` failed{which}\n{report.output}"


def _hunger(report: CheckReport) -> str:
    return f"the environment lacks a module, tool or server for {some(report.missing_dependency)}"


def _old_failure(report: CheckReport, may_remain: bool) -> str:
    provable = may_remain and not (report.unexplained or report.inconclusive)
    ways = "add a test for your change, or set" if provable else "set"
    return (
        f"{_failure(report)}\nIt failed before your change too. If that has nothing to do with "
        f"the task, {ways} failures_unrelated."
    )


def _idleness(tests: Sequence[CheckReport]) -> list[str]:
    """A command that counts no tests may be a linter, so it cannot vouch for one that ran none."""
    if not tests:
        return ["no check was given or found; use --check"]
    some_ran = any(report.tests_run for report in tests)
    idle = [r for r in tests if r.excused or (r.tests_run == 0 and not some_ran)]
    return [f"no test ran in `{report.check.command}`" for report in idle]


def _uncounted(report: CheckReport) -> tuple[str, ...]:
    return (f"{report.fewer} of the tests that ran on the base",) if report.fewer else ()


def enclosing(test: str) -> list[str]:
    """The file and the suites that hold `file::suite::name`."""
    parts = test.split("::", _MAX_NESTING)
    return ["::".join(parts[:end]) for end in range(1, len(parts))]


def _declared(report: CheckReport, changed_tests: Sequence[str]) -> set[str]:
    """Matched loosely, since each runner spells names its own way and a reviewer sees the list."""
    said = [words for words in map(_words, changed_tests) if words.strip()]
    if not said:
        return set()
    agreed = {
        test
        for test in report.missing + report.altered
        if (own := _words(test)).strip() and any(words in own or own in words for words in said)
    }
    # A file stops loading with the base's tests when what one of them imports has gone.
    agreed.update([group for test in agreed for group in enclosing(test)])
    return {*agreed, report.check.command, *_uncounted(report), *changed_tests}


def _words(name: str) -> str:
    return f" {' '.join(word for word in _WORD.findall(name) if word != 'py')} "


def _names_any(text: str, tests: Iterable[str]) -> bool:
    return any(_mentions(text, name) for name in {n for test in tests for n in _names(test)})


def _names(test: str) -> list[str]:
    """How people refer to `tests/test_a.py::Suite::test_b[1]`: by any part."""
    parts = (test.partition("[")[0] or test).split("::")
    file = parts[0].rpartition("/")[2]
    return [*parts, file, file.removesuffix(".py"), "::".join(parts[-2:])]


def _mentions(text: str, name: str) -> bool:
    if name in ("", "test", "tests") or name not in text:
        return False
    quoted = re.escape(name)
    if name.isdigit() or (name.isalpha() and name.islower()):
        # An everyday word names a test only if the task marks it as a name.
        pattern = rf"[`'\"]{quoted}[`'\"]|\btests? {quoted}\b|\b{quoted} (test|suite|fails)"
    else:
        pattern = rf"(?<!\w){quoted}(?!\w)"
    return bool(re.search(pattern, text))
