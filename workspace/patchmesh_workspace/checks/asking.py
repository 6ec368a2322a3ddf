"""Asking runners for each test's result, without changing what a check means."""

import json
import re
import shlex
from collections.abc import Sequence
from importlib.resources import files

from patchmesh_workspace.checkouts.checkout import Checkout

# pytest expands the variable only inside a test, so a pytest that a test starts reports elsewhere.
JUNIT = ".patchmesh-junit$PYTEST_CURRENT_TEST"

_PRELOAD = files(__package__).joinpath("runners/report.cjs").read_bytes()
_COMPOUND = re.compile(r"[;&|<>()`#\\\n]")
# Variables, and launchers that pass their arguments on as they are.
_START = r"(?>(?:\w++=[\w./:,-]*+ ++)*)(?:(?:uv|poetry|pdm|pipenv) run )?"
_PYTHON = r"(?:(?:[\w./-]*/)?python[\d.]*+(?>(?: -[WX] ?\S++| -[BbuOIsE]++)*)|coverage run)"
_PYTEST = re.compile(rf"{_START}(?:{_PYTHON} -m |[\w./-]*/)?pytest(?!\S)")
# A command's start, the flag to put after it, and what would clash with that flag.
_FLAGS = (
    (rf"{_PYTHON} -m unittest(?: discover)?", "-v", " discover"),
    (rf"(?:{_PYTHON} )?[\w./-]*manage\.py test", "-v 2", " -v| --verbosity"),
    (r"cargo(?: \+\S++)? test", "--no-fail-fast", " --no-fail-fast"),
)


async def variables(checkout: Checkout) -> str:
    """Shell commands that set what reaches a runner through any script or Makefile."""
    pytest = [
        f"--junitxml={checkout.tmp_inside / JUNIT}",  # on its own, it would pass for a test's path
        *("-o", "junit_family=xunit1", "-o", "junit_logging=no"),
        *("--continue-on-collection-errors", "--maxfail=0"),
    ]
    commands = [_extend("PYTEST_ADDOPTS", shlex.join(pytest))]
    paths = checkout.tree.paths
    if any(path.endswith("package.json") for path in paths):
        preload = str(await checkout.keep_output("report.cjs", _PRELOAD))
        option = f"--require {json.dumps(preload, ensure_ascii=False)}"
        commands.append(_extend("NODE_OPTIONS", option))
    if any(path.endswith("go.mod") for path in paths):
        # Only `go test` heeds this spelling. The variable would hide what `go env -w` has set.
        commands.append('export GOFLAGS="$(go env GOFLAGS 2>/dev/null) -test.v"')
    return "; ".join(commands)


def with_flags(command: str) -> str:
    """Only a command that is one runner and its arguments gets a flag."""
    if _COMPOUND.search(command):
        return command
    if _PYTEST.match(command) and "--" not in command.split():
        return f"{command} --maxfail=0"  # last, so that it wins over the command's own -x
    for start, flag, clash in _FLAGS:
        found = re.match(rf"{_START}{start}(?!\S)", command)
        if found and not re.search(clash, command[found.end() :]):
            return f"{found[0]} {flag}{command[found.end() :]}"
    return command


def narrowing(command: str, only_files: Sequence[str]) -> str:
    """A prefix that skips the other test files, if nothing in the command could miss them."""
    if not only_files or _COMPOUND.search(command) or not _PYTEST.match(command):
        return ""
    names = shlex.join(path.rpartition("/")[2] for path in only_files)
    return _extend("PYTEST_ADDOPTS", shlex.join(["-o", f"python_files={names}"])) + "; "


def _extend(name: str, value: str) -> str:
    return f'export {name}="${{{name}:+${name} }}"{shlex.quote(value)}'
