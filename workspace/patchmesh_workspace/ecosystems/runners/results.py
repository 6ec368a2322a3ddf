"""The input and output of a test runner's parser, and helpers that the parsers share."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import Literal, NamedTuple

from patchmesh_domain.text import without_colors

TestStatus = Literal["passed", "failed", "skipped"]

# The name of a pipe in the sandbox's temporary folder, which feeds `RunnerOutput.junit`. pytest
# expands the variable only inside a test, so a pytest that a test starts writes somewhere else.
JUNIT_PIPE = ".patchmesh-junit$PYTEST_CURRENT_TEST"
# If this variable is set, narrowed runs report expected failures as failures. A report that
# consists of its name tells the parser of unittest so.
STRICT_XFAIL = "PATCHMESH_STRICT_XFAIL"

_LINE_CHARACTERS = 1000
_REASON_LINES = 60
_MAX_DEPTH = 20
# pnpm and turbo run packages side by side, and prefix each line with its package's name.
_PACKAGE = re.compile(r"[\w@./-]++[ :]test(?>(?:[:-]\w++)*): ?")
_COUNT = re.compile(r"(?<!\d)(\d{1,9}) ([a-z]++)")
_SCRIPT_FILE = re.compile(r"\S+\.[cm]?[jt]sx?")


class RunnerOutput(NamedTuple):
    """Everything that one test command printed or reported."""

    lines: list[str]
    junit: bytes  # what was written to JUNIT_PIPE
    reports: Sequence[bytes]  # the files in $PATCHMESH_REPORTS and at `Ecosystem.report_files`
    root: str  # the checkout's path in the sandbox


@dataclass(slots=True)
class Case:
    """One test's result. `reason` holds the lines that explain a failure."""

    name: str
    status: TestStatus
    reason: list[str] = field(default_factory=list)
    group: bool = False  # a file, suite or package whose own tests were not reported

    def note(self, line: str) -> None:
        """Add a line to the reason. A long reason keeps its first and last lines."""
        self.reason.append(line)
        if len(self.reason) > _REASON_LINES:
            del self.reason[_REASON_LINES // 2]


@dataclass
class RunnerResults:
    """One runner's results. Tests that it counted without naming them are "unnamed"."""

    cases: list[Case] = field(default_factory=list)
    unnamed_passed: int = 0
    unnamed_failed: int = 0
    stopped_early: bool = False
    found_nothing: bool = False  # the runner found no tests, and treats that as an error

    def with_totals(self, passed: int, failed: int) -> "RunnerResults":
        """Set the unnamed counts to the part of the runner's totals that the cases do not cover."""
        named = Counter(case.status for case in self.cases if not case.group)
        groups = sum(case.group and case.status == "failed" for case in self.cases)
        self.unnamed_passed = max(0, passed - named["passed"])
        self.unnamed_failed = max(0, failed - named["failed"] - groups)
        return self


# Returns None if the output does not come from its runner. Every parser sees every test command's
# output, because one command may start several runners.
Parser = Callable[[RunnerOutput], RunnerResults | None]


@cache
def lazy_parser(module: str) -> Parser:
    """Return the `read` function of a module in this folder, which is imported on first use."""
    return lambda output: import_module(f"{__package__}.{module}").read(output)


def append_options(name: str, value: str) -> str:
    """Return a shell command that appends options to an environment variable."""
    return f'export {name}="${{{name}:+${name} }}"{shlex.quote(value)}'


class Outline:
    """Builds `suite::test` names from output that nests tests by indentation."""

    def __init__(self) -> None:
        self.cases: list[Case] = []
        self._open: list[tuple[int, str, int]] = []  # indent, title, first case
        self._last_failure = -1

    def open(self, indent: int, title: str) -> None:
        """Record the heading of a suite, or of a test that may turn out to have subtests."""
        self._open = [suite for suite in self._open if suite[0] < indent][:_MAX_DEPTH]
        self._open.append((indent, title, len(self.cases)))

    def close(self, indent: int, title: str, status: TestStatus) -> Case | None:
        """Record a result line, and return the case that it adds, if any.

        A suite becomes a case only if it failed while none of its tests did.
        """
        first = next((s[2] for s in self._open if s[:2] == (indent, title)), len(self.cases))
        self._open = [suite for suite in self._open if suite[0] < indent]
        is_suite = first < len(self.cases)
        if is_suite and (status != "failed" or self._last_failure >= first):
            return None
        if status == "failed":
            self._last_failure = len(self.cases)
        name = "::".join([*(suite[1] for suite in self._open), title])
        self.cases.append(Case(name, status, group=is_suite or bool(_SCRIPT_FILE.fullmatch(name))))
        return self.cases[-1]


def normalize_output(text: str, junit: bytes, reports: Sequence[bytes], root: str) -> RunnerOutput:
    """Split output into lines without colour codes or the checkout's path, grouped by package."""
    packages: dict[str, list[str]] = {}
    for line in without_colors(text).replace(f"{root}/", "").split("\n"):
        prefix = match[0] if (match := _PACKAGE.match(line)) else ""
        kept = line[len(prefix) : len(prefix) + _LINE_CHARACTERS].rstrip()
        packages.setdefault(prefix.rstrip(), []).append(kept)
    lines = [line for package in sorted(packages) for line in packages[package]]
    return RunnerOutput(lines, junit, reports, root)


def counts(line: str) -> Counter[str]:
    """Return the numbers in a summary such as `2 failed, 4 passed`, by the word that follows."""
    return Counter({word: int(number) for number, word in _COUNT.findall(line)})
