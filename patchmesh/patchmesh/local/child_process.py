"""A child process of the supervisor that is restarted whenever it exits."""

import asyncio
import ctypes
import logging
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

log = logging.getLogger("patchmesh.supervisor")

_PR_SET_PDEATHSIG = 1
_STOP_SECONDS = 10


class ChildProcess:
    """Starts a program at once, and restarts it with increasing delays until `stop` is called.

    On Linux, the kernel kills it if the supervisor dies. `started` is set after the first attempt
    to start it, even a failed one, and `deaths` counts its exits and failed starts.
    """

    def __init__(
        self,
        name: str,
        argv: Sequence[str],
        env: Mapping[str, str],
        *,
        roles: tuple[str, ...] = (),
        keep_fds: Sequence[int] = (),
    ) -> None:
        self.name = name
        self.roles = roles
        self.deaths = 0
        self.started = asyncio.Event()
        self._process: asyncio.subprocess.Process | None = None
        self._restarter = asyncio.create_task(self._keep_running(argv, env, keep_fds))

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process and self._process.returncode is None else None

    async def stop(self, *signals: int) -> None:
        """Send each signal in turn (by default SIGTERM) and then SIGKILL, until it exits."""
        await self.started.wait()
        self._restarter.cancel()
        await asyncio.gather(self._restarter, return_exceptions=True)
        if process := self._process:
            for number in (*(signals or [signal.SIGTERM]), signal.SIGKILL):
                with suppress(ProcessLookupError, TimeoutError):
                    process.send_signal(number)
                    await asyncio.wait_for(process.wait(), _STOP_SECONDS)
            await process.wait()

    async def _keep_running(
        self, argv: Sequence[str], env: Mapping[str, str], keep_fds: Sequence[int]
    ) -> None:
        delay = 0.0
        while True:
            began = time.monotonic()
            cause: object
            try:
                self._prepare()
                self._process = await asyncio.create_subprocess_exec(
                    *argv, env=env, pass_fds=keep_fds, preexec_fn=_die_with_parent
                )
                self.started.set()
                cause = await self._watch(self._process)
            except OSError as error:
                self.started.set()
                cause = error
            self.deaths += 1
            delay = 0.1 if time.monotonic() - began > 10 else min(5, delay * 2 + 0.1)
            log.warning("%s ended (%s); starting it again in %.1f s", self.name, cause, delay)
            await asyncio.sleep(delay)

    def _prepare(self) -> None:
        """A hook for subclasses, called before each start."""

    async def _watch(self, process: asyncio.subprocess.Process) -> object:
        """Wait until the process has ended and may be restarted. Returns the cause, for the log."""
        return await process.wait()


def _die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
