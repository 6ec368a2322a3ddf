"""Running only some of a Gradle project's test classes, through the variables of `init.gradle`."""

import re
import shlex

from patchmesh_workspace.ecosystems.jvm.gradle import GRADLE
from patchmesh_workspace.ecosystems.jvm.java import selected_classes
from patchmesh_workspace.ecosystems.record import COMMAND_PREFIX, SKIP, CheckSandbox, Selection

_COMMAND = re.compile(rf"{COMMAND_PREFIX}{GRADLE}(?: [^;&|<>()`#\\\n]*)?")
_PLAIN_TEST = re.compile(r"([\w.$]+)::(\w+)(?:\(\))?")


async def select(sandbox: CheckSandbox, command: str, selection: Selection) -> str | None:
    if not _COMMAND.fullmatch(command) or "--tests" in command:
        return None
    if (classes := selected_classes(sandbox, selection)) is None:
        return None
    if not classes and (selection.files or selection.tests):
        return SKIP
    tests = filter(None, map(_PLAIN_TEST.fullmatch, selection.without))
    include = shlex.quote(" ".join(f"{name} *.{name} *{name}$*" for name in classes))
    exclude = shlex.quote(" ".join(f"{test[1]}.{test[2]}" for test in tests))
    return f"PATCHMESH_GRADLE_INCLUDE={include} PATCHMESH_GRADLE_EXCLUDE={exclude} {command}"
