"""What a runner's reader is given, and what it makes of that."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from patchmesh_workspace.checks.results import TestStatus

_LINE_CHARACTERS = 1000
_REASON_LINES = 60
_MAX_DEPTH = 20
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}[A-Za-z]")
# pnpm and turbo run packages side by side, and start each line with its package.
_PACKAGE = re.compile(r"[\w@./-]++[ :]test(?>(?:[:-]\w++)*): ?")
_COUNT = re.compile(r"(?<!\d)(\d{1,9}) ([a-z]++)")
_SCRIPT_FILE = re.compile(r"\S+\.[cm]?[jt]sx?")


class RunnerOutput(NamedTuple):
    lines: list[str]
    junit: bytes
    reports: Sequence[bytes]  # what report.cjs had the runners write
    root: str


@dataclass(slots=True)
class Case:
    name: str
    status: TestStatus
    reason: list[str] = field(default_factory=list)
    group: bool = False  # a file, suite or package, standing for tests that were not reached

    def note(self, line: str) -> None:
        self.reason.append(line)
        if len(self.reason) > _REASON_LINES:
            del self.reason[_REASON_LINES // 2]


@dataclass
class RunnerResults:
    cases: list[Case] = field(default_factory=list)
    unnamed_passed: int = 0
    unnamed_failed: int = 0
    stopped_early: bool = False
    found_nothing: bool = False  # said so, in a runner for which that is an error

    def with_totals(self, passed: int, failed: int) -> "RunnerResults":
        """Account for the tests that the runner counted and did not name."""
        named = Counter(case.status for case in self.cases if not case.group)
        groups = sum(case.group and case.status == "failed" for case in self.cases)
        self.unnamed_passed = max(0, passed - named["passed"])
        self.unnamed_failed = max(0, failed - named["failed"] - groups)
        return self


class Outline:
    """The tests of a report that opens a suite, indents its tests, and then gives its result."""

    def __init__(self) -> None:
        self.cases: list[Case] = []
        self._open: list[tuple[int, str, int]] = []  # indent, title, first case
        self._last_failure = -1

    def open(self, indent: int, title: str) -> None:
        self._open = [suite for suite in self._open if suite[0] < indent][:_MAX_DEPTH]
        self._open.append((indent, title, len(self.cases)))

    def close(self, indent: int, title: str, status: TestStatus) -> Case | None:
        """A suite is listed only if it failed and none of its tests did."""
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


def transcribe(text: str, junit: bytes, reports: Sequence[bytes], root: str) -> RunnerOutput:
    """Lines without colour or the checkout's path, with each package's kept together."""
    packages: dict[str, list[str]] = {}
    for line in _COLOUR.sub("", text).replace(f"{root}/", "").split("\n"):
        prefix = found[0] if (found := _PACKAGE.match(line)) else ""
        kept = line[len(prefix) : len(prefix) + _LINE_CHARACTERS].rstrip()
        packages.setdefault(prefix.rstrip(), []).append(kept)
    lines = [line for package in sorted(packages) for line in packages[package]]
    return RunnerOutput(lines, junit, reports, root)


def counts(line: str) -> Counter[str]:
    """From a summary such as `2 failed, 4 passed`."""
    return Counter({word: int(number) for number, word in _COUNT.findall(line)})
