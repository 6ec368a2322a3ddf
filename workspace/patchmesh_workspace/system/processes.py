"""Running programs on the host without blocking the event loop.

uvloop's subprocess support copies the whole worker with `fork` each time, and leaves descriptors
open in the child. Popen does neither, so Popen starts the program and a thread waits for it.
"""

import asyncio
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Exited(NamedTuple):
    """A finished program's exit code, standard output and standard error."""

    code: int
    output: bytes
    errors: str  # with its whitespace collapsed to one line


async def call(
    *argv: str | Path,
    input: bytes = b"",
    env: Mapping[str, str] | None = None,
    keep_fds: Sequence[int] = (),
) -> Exited:
    """Run a program to its end, and return its exit code, even if that is not zero.

    If the caller is cancelled, the program's process group gets SIGTERM.
    """
    process = subprocess.Popen(  # noqa: ASYNC220
        argv,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=env,
        pass_fds=keep_fds,
        start_new_session=True,  # with no terminal, nothing can stop to ask for a password
    )
    try:
        output, errors = await in_own_thread(lambda: process.communicate(input))
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
    return Exited(process.returncode, output, " ".join(errors.decode(errors="replace").split()))


async def in_own_thread(wait: Callable[[], T]) -> T:
    """Run a blocking call in a new thread, so that a long wait does not occupy the shared pool."""
    pool = ThreadPoolExecutor(1)
    try:
        # Shielded, so that the call still runs, and reaps its process, if the caller is cancelled.
        return await asyncio.shield(asyncio.wrap_future(pool.submit(wait)))
    finally:
        pool.shutdown(wait=False)
