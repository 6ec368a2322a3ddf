"""Reads standard input without blocking the event loop, so that Ctrl-C can interrupt it."""

import asyncio
import os
import select
import sys


async def read_input(max_bytes: int) -> bytes:
    """Read standard input to its end, but no more than `max_bytes`."""
    data = b""
    while len(data) < max_bytes and (chunk := await _read_some(max_bytes - len(data))):
        data += chunk
    return data


async def ask_line(question: str) -> str:
    """Print a question on standard error, and return the user's answer."""
    print(question, end="", file=sys.stderr, flush=True)
    return (await _read_some(1 << 16)).decode(errors="replace").strip()


async def _read_some(max_bytes: int) -> bytes:
    """Poll with a short timeout, because a thread that blocks in `read` cannot be cancelled."""
    while not (await asyncio.to_thread(select.select, [0], [], [], 0.1))[0]:
        pass
    return os.read(0, max_bytes)
