"""A sandbox's memory, disk and process limits, and the watcher that enforces them.

Nothing is measured for a command that ends at once and leaves nothing running, so an ordinary
turn costs no more. Once something runs for longer, the watcher measures it and, where cgroups can
be used, moves it into one, so that the kernel also enforces the limits between measurements.
"""

import asyncio
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from patchmesh_domain.settings.mesh import SandboxSettings
from patchmesh_domain.settings.schema import OPERATOR_FILE
from patchmesh_workspace.sandbox import usage
from patchmesh_workspace.sandbox.cgroups import Cgroup, CgroupParents

Resource = Literal["memory", "disk", "processes"]

_GB = 1 << 30
_MB = 1 << 20
_MIN_POLL_SECONDS = 0.1
_MAX_POLL_SECONDS = 0.5
_FASTEST_GROWTH = 4 * _GB  # the assumed maximum growth of memory use, per second
_DISK_SECONDS = 2
_RELEASE_SECONDS = 2  # for killed processes to give their memory back
_SHARE_OF_FREE_DISK = 0.9
_ALWAYS_ALLOWED_DISK = 64 * _MB
# The kernel's limit is this much higher, so that the runner can still fork to end a command.
_SPARE_PROCESSES = 16


class Limits(NamedTuple):
    """The resource limits of one sandbox."""

    memory: int  # bytes
    disk: int  # bytes
    processes: int
    cgroups: CgroupParents  # the parents for a sandbox's cgroup

    @classmethod
    def of(cls, settings: SandboxSettings, machine_memory: int, cgroups: CgroupParents) -> "Limits":
        """Return the limits that the operator's settings give on this machine.

        Memory defaults to half of the machine's. A small machine gives three quarters, up to 4 GB.
        """
        default = max(machine_memory // 2, min(4 * _GB, machine_memory * 3 // 4))
        memory = round(settings.memory_gb * _GB) if settings.memory_gb else default
        return cls(memory, round(settings.disk_gb * _GB), settings.processes, cgroups)

    @property
    def hard_processes(self) -> int:
        """The process limit that the kernel enforces."""
        return self.processes + _SPARE_PROCESSES


class Exceeded(NamedTuple):
    """A limit that a sandbox exceeded. Its `str` is the explanation for the agent or the user."""

    resource: Resource
    limit: int
    disk_nearly_full: bool = False

    def __str__(self) -> str:
        if self.disk_nearly_full:
            return f"the sandbox nearly filled the machine's disk, with {size(self.limit)} of files"
        what, key = {
            "memory": (f"memory limit of {size(self.limit)}", "memory_gb"),
            "disk": (f"disk limit of {size(self.limit)}", "disk_gb"),
            "processes": (f"limit of {self.limit:,} processes and threads", "processes"),
        }[self.resource]
        where = f"`{key}` under [sandbox] in the operator's {OPERATOR_FILE}"
        return f"the sandbox went over its {what} ({where})"


def size(count: int) -> str:
    """Format a number of bytes in MB or GB."""
    return f"{round(count / _GB, 1):g} GB" if count >= _GB else f"{count / _MB:.0f} MB"


class DiskMeter:
    """Tracks a sandbox's disk use.

    Measuring a folder is slow, and reading the disk's free space is fast. So the folder is measured
    only when the free space has dropped enough that the sandbox could be over its limit, and
    periodically during a long command.
    """

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder = folder
        self._limit = limit
        self._used = 0
        self._tolerated = 0
        self._free = shutil.disk_usage(folder).free
        self._written = 0  # to the whole disk, by anyone, since the last measurement
        self._due = time.monotonic() + _DISK_SECONDS

    def may_be_over(self) -> bool:
        """Whether the sandbox is over its limit if all recent writes to the disk were its own."""
        before, self._free = self._free, shutil.disk_usage(self._folder).free
        self._written += max(0, before - self._free)
        return self._used + self._written > max(self._allowed(), self._tolerated)

    def is_due(self) -> bool:
        """Whether to measure now. It is also periodic, as others' deletions can hide writes."""
        return self.may_be_over() or time.monotonic() > self._due

    async def measure(self, runner: int | None) -> Exceeded | None:
        """Measure the folder and `runner`'s open deleted files. Returns the limit if exceeded."""
        started, self._written = time.monotonic(), 0
        used = await usage.folder_bytes(self._folder)
        if runner:
            used += await asyncio.to_thread(usage.deleted_bytes, runner)
        self._used = used
        self._tolerated = min(self._tolerated, used + _MB)
        self._due = time.monotonic() + max(_DISK_SECONDS, 20 * (time.monotonic() - started))
        if used <= max(allowed := self._allowed(), self._tolerated):
            return None
        return Exceeded("disk", min(used, self._limit), disk_nearly_full=allowed < self._limit)

    async def tolerate(self) -> None:
        """Accept the current use even if it is over the limit, so commands can delete files."""
        await self.measure(None)
        self._tolerated = self._used + _MB

    def _allowed(self) -> int:
        share = int((self._used + self._free) * _SHARE_OF_FREE_DISK)
        return min(self._limit, max(share, _ALWAYS_ALLOWED_DISK))


@dataclass
class Watcher:
    """Measures a sandbox while anything runs in it, and calls `on_exceeded` when over a limit.

    `runner` is the pid of the sandbox's shell (see shell.py). If the sandbox is `namespaced`, its
    background processes can be listed, so they are also watched between commands.
    """

    limits: Limits
    disk: DiskMeter
    runner: int
    namespaced: bool
    on_exceeded: Callable[[Exceeded], None]

    def __post_init__(self) -> None:
        self._init_pid = self.runner if self.namespaced else None  # process 1 of the PID namespace
        self._command_running = False
        self._timer: asyncio.TimerHandle | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._joining: asyncio.Future[None] | None = None
        self._cgroup: Cgroup | None = None
        self._enforced_at_the_end: Exceeded | None = None

    def command_started(self) -> None:
        self._command_running = True
        self._wake_soon()

    async def command_ended(self) -> Exceeded | None:
        """Return the limit that the command exceeded after the last measurement, if any."""
        self._command_running = False
        exceeded = self._enforced() or self._enforced_at_the_end
        if not exceeded and self.disk.may_be_over():
            exceeded = await self.disk.measure(self._init_pid)
        return exceeded

    async def recovers_from(self, exceeded: Exceeded) -> bool:
        """Whether use is back within the limit now that the command has been killed.

        If not, a background process is the cause.
        """
        self.stop()
        try:
            if exceeded.resource == "disk":
                await self.disk.tolerate()
                if not self._is_active():
                    return True
                await asyncio.sleep(2 * _MIN_POLL_SECONDS)
                return not await self.disk.measure(self._init_pid)
            first = used = await self._usage()
            deadline = time.monotonic() + _RELEASE_SECONDS
            while self._exceeded_by(used):
                growing = used.memory > first.memory + _MB or used.processes > first.processes
                if growing or time.monotonic() > deadline:
                    return False
                await asyncio.sleep(_MIN_POLL_SECONDS)
                used = await self._usage()
            return True
        finally:
            self._enforced()  # reset the counters, so the next command is not blamed
            self._wake_soon()

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        for task in self._tasks:
            task.cancel()
        self._timer, self._tasks = None, []

    async def release(self) -> None:
        """Remove the cgroup. Call it once the runner has ended."""
        if self._joining:
            await asyncio.shield(self._joining)
        if self._cgroup:
            # The kernel may have killed the runner itself, and its counters go with the group.
            self._enforced_at_the_end = self._enforced() or self._enforced_at_the_end
            self._cgroup.remove()

    def _wake_soon(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_MIN_POLL_SECONDS, self._wake)

    def _wake(self) -> None:
        self._timer = None
        if self._is_active():
            watches = (self._watch_processes, self._watch_disk)
            self._tasks = [
                task if task and not task.done() else asyncio.create_task(watch())
                for watch, task in zip(watches, self._tasks or (None, None), strict=True)
            ]

    def _is_active(self) -> bool:
        if self._command_running or self._init_pid is None:
            return self._command_running
        return len(usage.processes_inside(self._init_pid)) > 1

    async def _watch_processes(self) -> None:
        if self.limits.cgroups and self._init_pid and not self._joining:
            self._joining = asyncio.ensure_future(asyncio.to_thread(self._join_cgroup))
        active = True
        while active:
            # Check once more after the last process has exited, in case the kernel killed it.
            started, active = time.monotonic(), self._is_active()
            used = await self._usage() if active else usage.Usage(0, 0)
            if exceeded := self._enforced() or self._exceeded_by(used):
                self.on_exceeded(exceeded)
            until_full = (self.limits.memory - used.memory) / _FASTEST_GROWTH
            cost = 3 * (time.monotonic() - started)
            await asyncio.sleep(min(max(until_full, cost, _MIN_POLL_SECONDS), _MAX_POLL_SECONDS))
            active = active or self._is_active()

    async def _usage(self) -> usage.Usage:
        if self.namespaced:
            return await asyncio.to_thread(usage.namespace_usage, self.runner, self.limits.memory)
        return await asyncio.to_thread(usage.descendants_usage, self.runner)

    def _exceeded_by(self, used: usage.Usage) -> Exceeded | None:
        if used.memory > self.limits.memory:
            return Exceeded("memory", self.limits.memory)
        if used.processes > self.limits.processes:
            return Exceeded("processes", self.limits.processes)
        return None

    async def _watch_disk(self) -> None:
        while self._is_active():
            if self.disk.is_due() and (exceeded := await self.disk.measure(self._init_pid)):
                self.on_exceeded(exceeded)
            await asyncio.sleep(2 * _MIN_POLL_SECONDS)

    def _join_cgroup(self) -> None:
        limits = self.limits
        with suppress(OSError):  # the measurements still enforce the limits
            self._cgroup = Cgroup(limits.cgroups, limits.memory, limits.hard_processes)
            self._cgroup.adopt(self.runner)

    def _enforced(self) -> Exceeded | None:
        """Return the limit that the kernel has enforced since the last call, if any."""
        controller = self._cgroup.enforced() if self._cgroup else None
        if controller == "memory":
            return Exceeded("memory", self.limits.memory)
        return Exceeded("processes", self.limits.processes) if controller else None
