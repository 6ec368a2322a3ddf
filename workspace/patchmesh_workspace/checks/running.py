"""Running checks in a checkout, with their runners asked for each test's result."""

import asyncio
import os
import shlex
import time
from collections.abc import Sequence
from contextlib import closing, suppress

from msgspec.structs import replace

from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_domain.task.project import Check
from patchmesh_workspace.checkouts.checkout import Checkout
from patchmesh_workspace.checks import asking
from patchmesh_workspace.checks.interpreting import interpret
from patchmesh_workspace.checks.results import CheckRun
from patchmesh_workspace.system.disk_space import shortage
from patchmesh_workspace.system.files import FileAccessError, Files
from patchmesh_workspace.system.output_pipe import OutputPipe

_MAX_REPORT_BYTES = 128 * 1024 * 1024
_OPTIONS_REFUSED = b"unrecognized arguments: --junitxml"


async def run_checks(
    checkout: Checkout, checks: Sequence[Check], timeout: int, only_files: Sequence[str] = ()
) -> list[CheckRun]:
    """`only_files` are the test files of interest, for the runners that can skip the rest."""
    variables = await asking.variables(checkout)
    return [await _run(checkout, check, variables, timeout, only_files) for check in checks]


async def _run(
    checkout: Checkout, check: Check, variables: str, timeout: int, only_files: Sequence[str]
) -> CheckRun:
    folder = f".patchmesh-reports-{os.urandom(4).hex()}"
    (checkout.tmp / folder).mkdir()
    narrowing = asking.narrowing(check.command, only_files)
    asked = (
        f"{variables}; export PATCHMESH_REPORTS={shlex.quote(str(checkout.tmp_inside / folder))}; "
        f"{narrowing}{asking.with_flags(check.command)}"
    )
    pipe = checkout.tmp / asking.JUNIT
    pipe.unlink(missing_ok=True)
    with closing(OutputPipe(pipe, _MAX_REPORT_BYTES)) as inlet:
        started = time.monotonic()
        done = await checkout.run(asked if check.kind == "test" else check.command, timeout)
        junit = inlet.take()
    # If asking is what broke the check, its exit code is worth more than the details.
    if done.cut_short == "flood" or (not junit and _OPTIONS_REFUSED in done.output):
        started = time.monotonic()
        done = await checkout.run(check.command, timeout)
    if done.exit_code and (problem := shortage(checkout.tmp)):
        raise EnvironmentProblem(problem)  # such a failure says nothing about the code
    done = done._replace(output=checkout.take_notice().encode() + done.output)
    seconds = time.monotonic() - started
    reports = await asyncio.to_thread(_reports, checkout, folder)
    root = str(checkout.root)
    run = await asyncio.to_thread(interpret, check, done, junit, reports, root, seconds)
    # A part of the tests cannot be expected to reach a coverage threshold.
    return replace(run, exit_code=0) if narrowing and run.ran and run.unexplained else run


def _reports(checkout: Checkout, folder: str) -> list[bytes]:
    """A file for each runner, since several may write at once. The sandbox could put links here."""
    reports: list[bytes] = []
    room = _MAX_REPORT_BYTES
    with suppress(OSError, FileAccessError), Files(checkout.tmp) as files:
        for name in os.listdir(checkout.tmp / files.resolve(folder)):
            reports.append(files.read(f"{folder}/{name}"))
            if (room := room - len(reports[-1])) < 0:
                break
    return reports
