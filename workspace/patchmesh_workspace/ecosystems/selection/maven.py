"""Running only some of a Maven project's test classes."""

import re
import shlex

from patchmesh_workspace.ecosystems.jvm.java import selected_classes
from patchmesh_workspace.ecosystems.jvm.maven import SKIP_LINTERS
from patchmesh_workspace.ecosystems.record import COMMAND_PREFIX, SKIP, CheckSandbox, Selection
from patchmesh_workspace.ecosystems.runners.results import append_options

_MAVEN = re.compile(rf"{COMMAND_PREFIX}(?:mvn|(?:sh )?\./mvnw)(?: [^;&|<>()`#\\\n]*)?")
_ALLOW_NO_TESTS = "-Dsurefire.failIfNoSpecifiedTests=false -DfailIfNoTests=false"
# The quick compiler makes larger stack frames, and javac recurses deeply on a long expression.
_QUICK_START = "-XX:TieredStopAtLevel=1 -Xss32m"
# A parameterized test's name has more, and excluding its method would exclude its other cases.
_PLAIN_TEST = re.compile(r"([\w.]+)::(\w+)")
# Before version 3.0.0-M6, Surefire refuses a method in its list of exclusions.
_PLUGIN = '"$PATCHMESH_TOOLS"/maven/repository/org/apache/maven/plugins/maven-surefire-plugin'
_CAN_EXCLUDE = rf"[ -d {_PLUGIN} ] && ! ls {_PLUGIN} | grep -qE '^(2\.|3\.0\.0-M[1-5]$)'"


async def select(sandbox: CheckSandbox, command: str, selection: Selection) -> str | None:
    if not _MAVEN.fullmatch(command) or "-Dtest=" in command:
        return None
    quick = append_options("MAVEN_OPTS", f"{_QUICK_START} {SKIP_LINTERS}")
    if selection.files or selection.tests:
        if not (classes := selected_classes(sandbox, selection)):
            return None if classes is None else SKIP
        patterns = ",".join(f"{name},{name}$*" for name in classes)
        return f"{quick}; {command} {shlex.quote(f'-Dtest={patterns}')} {_ALLOW_NO_TESTS}"
    tests = filter(None, map(_PLAIN_TEST.fullmatch, selection.without))
    if not (lines := [f"{test[1].replace('.', '/')}.java#{test[2]}" for test in tests]):
        return None
    # The file replaces the default exclusion of nested classes, so that is repeated.
    path = await sandbox.keep_output("surefire-excludes", "\n".join(["**/*$*", *lines]).encode())
    option = shlex.quote(f"-Dsurefire.excludesFile={path}")
    return f"{quick}; if {_CAN_EXCLUDE}; then {command} {option}; else {command}; fi"
