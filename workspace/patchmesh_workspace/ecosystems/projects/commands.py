"""Commands that belong to a project in a subfolder, or that prepare for a test runner.

They are ordinary shell commands, such as `cd api && export MODE=test && python3 -m pytest`, so a
person or an agent can run them as they are. Splitting one gives the runner's own command, which can
be given flags and be narrowed.
"""

import posixpath
import re
import shlex
from collections.abc import Mapping
from typing import NamedTuple

_WORD = r"""(?>(?:[^\s'"`;&|<>()\\]|'[^']*+'|"[^"`\\]*+")+)"""
_FOLDER = re.compile(r"""cd ([\w.@+/-]++|'[^']++'|"[^"$`\\]++") && """)
# Steps whose outcome cannot be that of a test.
_PREPARATION = re.compile(
    rf"(?>(?:(?:export(?>(?: {_WORD})+)|\((?>(?:{_WORD} )+)\|\| true\)) && )*)"
)
_LIST = re.compile(r"[;&|\n]")


class CommandParts(NamedTuple):
    folder: str  # relative to the repository's root, which is itself ""
    preparation: str  # the start of the command, with the `cd` and the last `&&`
    runner: str


def in_folder(folder: str, command: str, variables: Mapping[str, str] = {}, path: str = "") -> str:
    """Return a command that runs in a folder, with variables and with a subfolder on the PATH."""
    exported = [f'PATH="$PWD/{path}:$PATH"'] if path else []
    exported += [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
    steps = [f"cd {shlex.quote(folder)}"] if folder else []
    steps += [f"export {' '.join(exported)}"] if exported else []
    return " && ".join([*steps, command])


def folder_of(command: str) -> str:
    """Return the subfolder that a command starts by entering, or ""."""
    match = _FOLDER.match(command)
    folder = posixpath.normpath(match[1].strip("'\"")) if match else "."
    return "" if folder == "." or folder.startswith(("/", "..", "-")) else folder


def split_check(command: str) -> CommandParts:
    """Split a check. One that may run tests outside of its folder is left whole."""
    folder, entering = folder_of(command), _FOLDER.match(command)
    preparation = _PREPARATION.match(command, entering.end() if entering and folder else 0)
    end = preparation.end() if preparation else 0
    runner = command[end:]
    if _LIST.search(runner.replace("&&", "")) or re.search(r"(?<!\.)\.\.(?!\.)|\bcd ", runner):
        return CommandParts("", "", command)
    return CommandParts(folder, command[:end], runner)
