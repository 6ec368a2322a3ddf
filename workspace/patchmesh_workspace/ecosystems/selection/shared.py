"""What the selectors share: reading commands and test files, and handing a selection to a hook."""

import json
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from patchmesh_workspace.ecosystems.record import COMMAND_PREFIX, CheckSandbox
from patchmesh_workspace.system.files import FileAccessError

# Variables with this prefix name a JSON file with the selection, for a hook inside a test runner.
# A hook that acts on it creates the file CONFIRMATION in $PATCHMESH_REPORTS. Each line of that file
# is the path of a test file that the runner reports as passed although the hook ended it.
SELECTION_VARIABLE = "PATCHMESH_SELECTION"
CONFIRMATION = "narrowed"

_SHELL_SYNTAX = re.compile(r"[;&|<>()`#\\\n$]")
_REPEAT = re.compile(r"\[#\d+\]$")


def split_command(command: str, runner: str) -> tuple[str, list[str]] | None:
    """Split a command that is just `runner` and its arguments into those two parts."""
    match = re.match(rf"{COMMAND_PREFIX}(?:{runner})(?!\S)", command)
    unquoted = re.sub(r"""'[^']*'|"[^"$`\\]*\"""", "", command)
    if match and not _SHELL_SYNTAX.search(unquoted):
        with suppress(ValueError):
            return match[0], shlex.split(command[match.end() :])
    return None


def plain_names(tests: Iterable[str]) -> list[str]:
    """Return test names without the suffix that tells repeated names apart."""
    return [_REPEAT.sub("", test) for test in tests]


def read_texts(sandbox: CheckSandbox, paths: Iterable[str]) -> dict[str, str]:
    """Return the text of those files that exist in the checkout."""
    texts = {}
    for path in paths:
        with suppress(OSError, FileAccessError):
            texts[path] = sandbox.files.read(path).decode("utf-8-sig", errors="replace")
    return texts


def with_users(
    files: Iterable[str], texts: Mapping[str, str], usage: Callable[[str], str]
) -> list[str]:
    """Return the files, and those of `texts` that use them directly or indirectly.

    `usage` returns the pattern that finds a use of a file.
    """
    found = list(dict.fromkeys(files))
    for path in found:
        uses = re.compile(usage(path), re.MULTILINE).search
        found += [other for other, text in texts.items() if other not in found and uses(text)]
    return found


async def export_selection(sandbox: CheckSandbox, hook: str, selection: object) -> str:
    """Store a hook's selection, and return the shell command that tells the hook where it is."""
    path = await sandbox.keep_output(f"{hook}-selection.json", json.dumps(selection).encode())
    return f"export {SELECTION_VARIABLE}_{hook.upper()}={shlex.quote(str(path))}"


def run_all(commands: Iterable[str]) -> str:
    """Return a script that runs every command, and fails if any of them does."""
    steps = "".join(f"{command} || failure=$?; " for command in commands)
    return f"failure=0; {steps}exit $failure"
