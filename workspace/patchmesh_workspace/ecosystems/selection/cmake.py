"""Building and running only some of a CMake project's tests."""

import hashlib
import os
import re
import shlex
from pathlib import Path

from patchmesh_workspace.ecosystems.record import SKIP, CheckSandbox, Selection

_WORDS = r"(?>(?:\$\((?:nproc|getconf \w++)\)|[^;&|<>()`#\\\n])*)"
_STEPS = re.compile(
    rf"(cmake (?=.*?-B ?([\w./-]++)){_WORDS})&& (cmake --build {_WORDS})&& (ctest{_WORDS})"
)
_ALREADY_NARROWED = re.compile(r" (-t|--target|-[IRELCB]E?|--\w+-(regex|information)|--preset)\b")
_OTHER_RUNNERS = re.compile(r"\S+\.(py|rs|rb|[cm]?[jt]sx?)::")


async def select(sandbox: CheckSandbox, command: str, selection: Selection) -> str | None:
    if not (match := _STEPS.fullmatch(command)):
        return None
    configure, folder, build, test = match.groups()
    if _ALREADY_NARROWED.search(build + test):
        return None
    tests = [name for name in selection.tests if not _OTHER_RUNNERS.match(name)]
    if selection.tests and not (tests or selection.files):
        return SKIP
    if any("\n" in name for name in (*selection.files, *tests)):
        return None

    async def kept(content: bytes) -> str:
        name = f"ctest-{hashlib.sha256(content).hexdigest()[:16]}"
        return shlex.quote(str(await sandbox.keep_output(name, content)))

    lists = {"FILES": selection.files, "TESTS": tests, "WITHOUT": selection.without}
    choose = f"cmake -DBUILD={folder}"
    for variable, names in lists.items():
        choose += f" -D{variable}=" + await kept(os.fsencode("".join(f"{n}\n" for n in names)))
    choose += " -P " + await kept((Path(__file__).parents[1] / "cmake/select.cmake").read_bytes())
    # Some tests are registered only once their program is built, so the choice is made twice. If
    # the second is to run everything, everything is built first.
    query = f"{folder}/.cmake/api/v1/query"
    return (
        f"mkdir -p {query} && touch {query}/codemodel-v2 && {configure}&& "
        f'chosen() {{ {choose} 2>/dev/null | sed -n "s/^-- $1: //p"; }} && '
        f"targets=$(chosen build) && {build}$targets && numbers=$(chosen run) && "
        'again=$([ -z "$numbers" ] || chosen build) && '
        f'if [ -n "$targets" ] && [ "$again" != "$targets" ]; then {build}$again; fi && '
        f"{test} $numbers"
    )
