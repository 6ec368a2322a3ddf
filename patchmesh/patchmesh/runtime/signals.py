"""Runs a process's main coroutine, and cancels it on a signal so that it can clean up."""

import asyncio
import gc
import signal
from collections.abc import Coroutine
from typing import Any

import uvloop


def run_until_signal(main: Coroutine[Any, Any, int | None]) -> int:
    """Return the coroutine's exit code, which is 0 if it returns None.

    After SIGINT, SIGTERM or SIGHUP, the code is 128 + the signal.
    """

    async def guarded() -> int:
        task = asyncio.current_task()
        assert task
        received: list[int] = []

        def stop(number: int) -> None:
            received.append(number)
            task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # A signal that is ignored, as SIGHUP is under nohup, stays ignored, except for SIGINT.
            if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGINT:
                asyncio.get_running_loop().add_signal_handler(number, stop, number)
        try:
            return await main or 0
        except asyncio.CancelledError:
            if not received:
                raise
            return 128 + received[0]

    code = uvloop.run(guarded())
    gc.freeze()  # the process ends now, and a last collection would only delay that
    return code
