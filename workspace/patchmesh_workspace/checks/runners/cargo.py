"""cargo test: unit, integration and doc tests."""

import re

from patchmesh_workspace.checks.runners.reading import Case, RunnerOutput, RunnerResults, counts

_TARGET = re.compile(r" ++(?:Running (?:unittests )?(\S++) \((.*)\)|Doc-tests (\S++))")
_TEST = re.compile(r"test (.+?) \.\.\.(?: (.*))?")
_MODE = re.compile(r" - (should panic|compile fail|compile)$")
_LINE = re.compile(r" ?\(line (\d{1,9})\)")
_OUTPUT = re.compile(r"---- (.+) stdout ----")
_RAN_ALL = re.compile(r"error: \d++ targets? failed")


def read(transcript: RunnerOutput) -> RunnerResults | None:
    reading, seen = RunnerResults(), False
    target: list[str] = []
    lines: list[str] = []
    for line in transcript.lines:
        if found := _TARGET.fullmatch(line):
            # Every crate has a src/lib.rs. The program's name tells them apart.
            program = (found[2] or "").rpartition("/")[2].rpartition("-")[0]
            target, lines = [found[1], program] if found[1] else [], []
        elif line.startswith("test result: "):
            _add_target(reading, target, lines, line)
            target, lines, seen = [], [], True
        elif line.startswith("error: test failed, to rerun") and target:
            # It crashed, or it has a harness of its own.
            reading.cases.append(Case("::".join(target), "failed", lines[-30:], group=True))
            reading.stopped_early = seen = True
        else:
            lines.append(line)
    if any(line.startswith("error: test failed, to rerun") for line in transcript.lines):
        reading.stopped_early |= not any(map(_RAN_ALL.match, transcript.lines))
    return reading if seen else None


def _add_target(reading: RunnerResults, target: list[str], lines: list[str], summary: str) -> None:
    tests: dict[str, Case] = {}
    failing: Case | None = None
    listing = False
    for line in lines:
        if line == "failures:":
            listing, failing = True, None
        elif not listing and (found := _TEST.fullmatch(line)):
            # A test's own output can come between its name and its result, so the list decides.
            title = _MODE.sub("", found[1])
            ignored = (found[2] or "").startswith("ignored")
            tests[title] = Case(title, "skipped" if ignored else "passed")
        elif listing and (found := _OUTPUT.fullmatch(line)):
            failing = tests.setdefault(found[1], Case(found[1], "failed"))
            failing.status = "failed"
        elif failing:
            failing.note(line)
        elif listing and line[:4] == "    " and line[4:] in tests:
            tests[line[4:]].status = "failed"
    own = RunnerResults(sorted(tests.values(), key=_place))
    for case in own.cases:
        case.name = "::".join([*target, *_LINE.sub("", case.name).removesuffix(" -").split(" - ")])
    total = counts(summary)
    own.with_totals(total["passed"], total["failed"])
    reading.cases += own.cases
    reading.unnamed_passed += own.unnamed_passed
    reading.unnamed_failed += own.unnamed_failed


def _place(case: Case) -> int:
    """An item's doc tests differ only in their line, which moves with every edit above them."""
    return int(found[1]) if (found := _LINE.search(case.name)) else 0
