"""Measuring the memory, processes and disk space that a sandbox uses."""

import os
import re
import stat
import subprocess
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from patchmesh_workspace.system.processes import call

# Mapped files are left out, since the kernel can drop their pages.
_RESIDENT = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+)", re.MULTILINE)
_PROPORTIONAL = re.compile(rb"^(?:Pss_Anon|Pss_Shmem|SwapPss):\s+(\d+)", re.MULTILINE)
_THREADS = re.compile(rb"^Threads:\s+(\d+)", re.MULTILINE)


class Usage(NamedTuple):
    """The memory and processes that a sandbox is using."""

    memory: int  # bytes
    processes: int  # with their threads, as the kernel's limits count them


def processes_inside(runner: int) -> list[str]:
    """Return the /proc folders of the processes in the runner's PID namespace."""
    proc = f"/proc/{runner}/root/proc"
    with suppress(OSError):
        return [f"{proc}/{name}" for name in os.listdir(proc) if name.isdigit()]
    return []


def namespace_usage(runner: int, exact_above: int) -> Usage:
    """Measure all processes in the runner's PID namespace.

    Summing resident sizes overcounts the pages that forked processes share. Proportional sizes are
    exact but slow to read, so they are used only if that sum is over `exact_above`.
    """
    resident, threads = {}, 0
    for process in processes_inside(runner):
        status = _read(f"{process}/status")
        resident[process] = _total(_RESIDENT, status) << 10
        threads += _total(_THREADS, status)
    if sum(resident.values()) > exact_above:
        for process in resident:
            rollup = _read(f"{process}/smaps_rollup")
            if b"Pss_Anon" in rollup or not _total(_RESIDENT, _read(f"{process}/status")):
                resident[process] = _total(_PROPORTIONAL, rollup) << 10
    return Usage(sum(resident.values()), threads)


def descendants_usage(runner: int) -> Usage:
    """Measure the runner's descendants with `ps`, where there is no namespace, as on macOS."""
    children = defaultdict(list)
    with suppress(OSError):
        argv = ["ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "rss="]
        for row in subprocess.run(argv, capture_output=True).stdout.splitlines():
            pid, parent, kilobytes = map(int, row.split())
            children[parent].append((pid, kilobytes))
    memory, count, todo = 0, 1, [runner]
    while todo:
        for pid, kilobytes in children.pop(todo.pop(), ()):
            memory, count = memory + (kilobytes << 10), count + 1
            todo.append(pid)
    return Usage(memory, count)


async def folder_bytes(folder: Path) -> int:
    total = (await call("du", "-sk", folder)).output.split()
    return int(total[0]) << 10 if total else 0


def deleted_bytes(runner: int) -> int:
    """Return the size of deleted files that are still open, such as pytest's captured output."""
    sizes = {}
    for process in processes_inside(runner):
        with suppress(OSError):
            for descriptor in os.listdir(f"{process}/fd"):
                with suppress(OSError):
                    status = os.stat(f"{process}/fd/{descriptor}")
                    if status.st_nlink == 0 and stat.S_ISREG(status.st_mode):
                        sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())


def _total(pattern: re.Pattern[bytes], text: bytes) -> int:
    return sum(map(int, pattern.findall(text)))


def _read(path: str) -> bytes:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read()
    return b""
