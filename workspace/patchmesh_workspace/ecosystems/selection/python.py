"""Running only some of a Python project's tests."""

import re
import shlex

from patchmesh_workspace.ecosystems.record import COMMAND_PREFIX, CheckSandbox, Selection
from patchmesh_workspace.ecosystems.runners.results import append_options

PYTHON = r"(?:(?:[\w./-]*/)?python[\d.]*+(?>(?: -[WX] ?\S++| -[BbuOIsE]++)*)|coverage run)"
PYTEST = rf"(?:{PYTHON} -m |[\w./-]*/)?pytest"


async def select(sandbox: CheckSandbox, command: str, selection: Selection) -> str | None:
    paths = [*selection.files, *(test.partition("::")[0] for test in selection.tests)]
    if not (paths and re.match(rf"{COMMAND_PREFIX}{PYTEST}(?!\S)[^;&|]*$", command)):
        return None
    names = shlex.join(path.rpartition("/")[2] for path in paths)
    options = append_options("PYTEST_ADDOPTS", shlex.join(["-o", f"python_files={names}"]))
    return f"{options}; {command}"
