"""Parser for the output of `bun test`."""

import re

from patchmesh_workspace.ecosystems.runners.results import (
    Case,
    RunnerOutput,
    RunnerResults,
    TestStatus,
    counts,
)

_END = re.compile(r"Ran \d++ tests? across \d++ files?\.")
_FILE = re.compile(r"(?:::group::)?(\S.*\.[cm]?[jt]sx?):")
_RESULT = re.compile(r"\((pass|fail|skip|todo)\) (.*?)(?: \[[\d.]++m?s\])?")
_REPEATED = re.compile(r"\d++ tests? (failed|skipped|todo):")
_TOTAL = re.compile(r" ++\d++ (pass|fail)")
_STATUS: dict[str, TestStatus] = {"pass": "passed", "fail": "failed"}


def read(output: RunnerOutput) -> RunnerResults | None:
    if not any(map(_END.match, output.lines)):
        return None
    cases: list[Case] = []
    file = ""  # empty in the summary, which lists some tests again
    preceding = Case("", "failed")  # a test's error is printed before its name
    for line in output.lines:
        if match := _FILE.fullmatch(line):
            file, preceding = match[1], Case("", "failed")
        elif _REPEATED.fullmatch(line) or _END.match(line):
            file = ""
        elif file and (match := _RESULT.fullmatch(line)):
            name = "::".join([file, *match[2].split(" > ")])
            cases.append(Case(name, _STATUS.get(match[1], "skipped"), preceding.reason))
            preceding = Case("", "failed")
        elif file and line == "# Unhandled error between tests":
            cases.append(preceding := Case(file, "failed", group=True))
        else:
            preceding.note(line)
    total = counts(" ".join(filter(_TOTAL.fullmatch, output.lines)))
    return RunnerResults(cases).with_totals(total["pass"], total["fail"])
