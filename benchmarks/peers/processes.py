"""Runs commands, and measures the memory of running processes."""

import asyncio
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path


class Broken(Exception):
    """A contender did not do the work, so there is no figure."""


async def command(
    *argv: str | Path,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    expect: int = 0,
    started: Callable[[int], object] = lambda pid: None,
) -> str:
    """Run a command with its output in files, so that no reader competes for the CPU."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        process = await asyncio.create_subprocess_exec(
            *argv, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=out, stderr=err
        )
        try:
            started(process.pid)
            await process.wait()
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        out.seek(0)
        err.seek(0)
        if process.returncode != expect:
            said = (out.read() + err.read())[-3000:]
            raise Broken(f"{' '.join(map(str, argv))} ended with {process.returncode}:\n{said}")
        return out.read()


def megabytes(pid: int, kind: str) -> float:
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return int(re.search(rf"^{kind}: +(\d+)", rollup, re.MULTILINE)[1]) * 1024 / 1e6


def family_megabytes(root: int) -> float:
    """The PSS of a process and all below it, which counts a page that they share once."""
    children = defaultdict(list)
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            children[int(stat.read_text().rpartition(")")[2].split()[1])].append(
                int(stat.parent.name)
            )
    total, family = 0.0, [root]
    for pid in family:
        family += children[pid]
        with suppress(ProcessLookupError, FileNotFoundError):
            total += megabytes(pid, "Pss")
    return total
