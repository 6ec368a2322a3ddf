"""What a finished command says of its tests and of its environment."""

import re
from collections import Counter
from collections.abc import Sequence

from patchmesh_domain.task.project import Check
from patchmesh_domain.text import clip
from patchmesh_workspace.checks.results import CheckRun
from patchmesh_workspace.checks.runners import READERS
from patchmesh_workspace.checks.runners.reading import Case, transcribe
from patchmesh_workspace.sandbox.shell import MAX_OUTPUT_BYTES, Completed

_OUTPUT_CHARACTERS = 8000
_PYTHON_FOUND_NOTHING = 5
_NO_RUNNER = re.compile(
    r"^\S{0,300}python[\d.]*+: (No module named|can't open file)"
    r"|^make.{0,300}(Error 127|No rule to make target|No targets specified)"
    r"|^npm (error|ERR!) (Missing script|code ENOENT)|ERR_PNPM_NO_SCRIPT|spawn ENOENT"
    r"|^error Command \"[\w:-]++\" not found|^error: (no such command|rustup could not choose)",
    re.M,
)
_MISSING_DEPENDENCY = re.compile(
    r"No module named '\w++'|Cannot find (module|package) '[^./]|[Cc]onnection ?[Rr]efused"
    r"|ECONNREFUSED|[Nn]etwork is unreachable|ENETUNREACH|EAI_AGAIN|ENOTFOUND|name resolution"
    r"|command not found|sh: \d++: \S{1,99}: not found|Name or service not known|no such host"
    r"|could not connect to server|Is the server running|Connect call failed"
    r"|Could(n't| not) resolve host|no matching package named|executable file not found"
    r"|Failed to resolve import \"[^./]|module lookup disabled"
)
_RUNNER = re.compile(r"(?<!cd )\b(pytest|unittest|test|jest|vitest|mocha|ava|tape?)(?![\w./:-])")
_PNPM_BAILED = "ERR_PNPM_RECURSIVE_RUN_FIRST_FAIL"
_FAIL_FAST = re.compile(r" --?(bail|fail-?fast)\b|unittest.{0,200} -f\b")


def interpret(
    check: Check, done: Completed, junit: bytes, reports: Sequence[bytes], root: str, seconds: float
) -> CheckRun:
    text = done.text
    if done.cut_short == "timeout":
        text += f"\n[stopped after {seconds:.0f} s; check_timeout sets the limit]"
    elif done.cut_short == "flood":
        text += f"\n[stopped after {MAX_OUTPUT_BYTES >> 20} MB of output]"
    readable = check.kind == "test" and not done.cut_short
    transcript = transcribe(text if readable else "", junit * readable, reports, root)
    readings = [found for read in READERS.values() if readable and (found := read(transcript))]
    cases = _told_apart([case for reading in readings for case in reading.cases])
    failures = {name: case for name, case in cases.items() if case.status == "failed"}
    passed = sum(reading.unnamed_passed for reading in readings)
    failed = sum(reading.unnamed_failed for reading in readings)
    none_ran = not (passed or failed) and all(case.status == "skipped" for case in cases.values())
    excused = none_ran and done.exit_code != 0 and any(r.found_nothing for r in readings)
    red = done.exit_code != 0 and not excused
    output = _output(text, failures)
    missing_dependency = [
        name
        for name, case in failures.items()
        if _MISSING_DEPENDENCY.search("\n".join(case.reason))
    ]
    if (failed or (red and not failures)) and _MISSING_DEPENDENCY.search(output):
        missing_dependency.append(check.command)
    no_runner = done.exit_code in (126, 127) or bool(_NO_RUNNER.search(output))
    return CheckRun(
        done.exit_code if red else 0,
        seconds,
        output,
        {name: case.status for name, case in cases.items()} if readings else None,
        missing_dependency=tuple(missing_dependency),
        could_not_start=red and none_ran and no_runner,
        groups=tuple(name for name, case in cases.items() if case.group),
        unnamed_passed=passed,
        unnamed_failed=failed,
        stopped_early=red
        and (any(r.stopped_early for r in readings) or _cut_off(check.command, transcript.lines)),
        # No other failure has that code, so there is nothing to wonder about.
        excused=excused and done.exit_code != _PYTHON_FOUND_NOTHING,
        over_limit=str(done.exceeded or ""),
    )


def _told_apart(cases: list[Case]) -> dict[str, Case]:
    """Tests with one name are numbered like parameters, so that none hides another."""
    seen: Counter[str] = Counter()
    named: dict[str, Case] = {}
    for case in cases:
        name = case.name
        while name in named:
            seen[case.name] += 1
            name = f"{case.name}[#{seen[case.name] + 1}]"
        named[name] = case
    return named


def _output(text: str, failures: dict[str, Case]) -> str:
    """In a long list of passing tests, a cut could take out the very failure."""
    if len(text) <= _OUTPUT_CHARACTERS or not failures:
        return clip(text, _OUTPUT_CHARACTERS)
    reasons = (clip("\n".join([name, *case.reason]), 1500) for name, case in failures.items())
    half = _OUTPUT_CHARACTERS // 2
    return clip("\n\n".join(reasons), half) + f"\n\n{clip(text, half)}"


def _cut_off(command: str, lines: list[str]) -> bool:
    """Whether a failing test ends the command, or a package script that it echoed, too soon."""
    scripts = [command, *(line for line in lines if line.startswith(("> ", "$ ")))]
    return any(_PNPM_BAILED in line for line in lines) or any(
        _RUNNER.search(script.rpartition("&&")[0]) or _FAIL_FAST.search(script)
        for script in scripts
        if not script.startswith(">  ")  # pytest marks the line that failed like this
    )
