"""Control groups, with which the kernel holds a sandbox to its memory and process limits.

Groups are only ever made below the one that this process is in, so its own limits still apply.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from patchmesh_workspace.system.locks import try_lock

Controller = Literal["memory", "pids"]

_CONTROLLERS: tuple[Controller, ...] = ("memory", "pids")
_PREFIX = "patchmesh-sandbox-"
_OWN_LEAF = "patchmesh-main"
_COUNTERS = {
    ("memory", 1): ("memory.oom_control", "oom_kill"),
    ("memory", 2): ("memory.events", "oom_kill"),
    ("pids", 1): ("pids.events", "max"),
    ("pids", 2): ("pids.events", "max"),
}


class CgroupParent(NamedTuple):
    """A group's folder in the hierarchy of one controller."""

    path: Path
    version: int


def own_groups(proc: Path = Path("/proc/self")) -> dict[Controller, CgroupParent]:
    """The groups that this process is in."""
    try:
        rows = [row.split(":", 2) for row in (proc / "cgroup").read_text().splitlines()]
        mounts = os.fsdecode((proc / "mountinfo").read_bytes()).splitlines()
    except OSError:
        return {}
    inside = {name: Path(path) for _, names, path in rows for name in names.split(",")}
    found: dict[Controller, CgroupParent] = {}
    for mount in mounts:
        fields = mount.split(" ")
        root, at, kind, options = fields[3], Path(fields[4]), fields[-3], fields[-1].split(",")
        for name in _CONTROLLERS:
            version = 1 if name in inside else 2
            fits = kind == "cgroup" and name in options if version == 1 else kind == "cgroup2"
            path = inside.get(name if version == 1 else "")
            if fits and path and path.is_relative_to(root):
                path = path.parent if path.name == _OWN_LEAF else path
                found[name] = CgroupParent(at / path.relative_to(root), version)
    return found


def memory_ceiling(groups: dict[Controller, CgroupParent]) -> int:
    """The bytes of memory that this machine has, or this container if that is less."""
    ceilings = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if own := groups.get("memory"):
        name = "memory.max" if own.version == 2 else "memory.limit_in_bytes"
        for folder in (own.path, *own.path.parents):
            with suppress(OSError, ValueError):
                ceilings.append(int((folder / name).read_text()))
    return min(ceilings)


def usable_parents(groups: dict[Controller, CgroupParent]) -> dict[Controller, CgroupParent]:
    """Those of our own groups in which a sandbox's group can be made."""
    usable = {}
    for name, own in groups.items():
        with suppress(OSError):
            if os.access(own.path, os.W_OK) and (own.version == 1 or _enable(own.path, name)):
                _remove_abandoned(own.path)
                usable[name] = own
    return usable


def _enable(own: Path, controller: Controller) -> bool:
    """Turn a cgroup v2 controller on for the children of a group that was delegated to us."""
    if controller in (own / "cgroup.subtree_control").read_text().split():
        return True
    # systemd sets this attribute for `Delegate=yes`. Without it, the group is systemd's to manage.
    delegated = {"user.delegate", "trusted.delegate"} & set(os.listxattr(own))
    if not delegated or controller not in (own / "cgroup.controllers").read_text().split():
        return False
    # A group whose children have controllers may hold no process itself.
    (own / _OWN_LEAF).mkdir(exist_ok=True)
    _move((own / "cgroup.procs").read_text().split(), own / _OWN_LEAF)
    (own / "cgroup.subtree_control").write_text(f"+{controller}")
    return True


def _remove_abandoned(parent: Path) -> None:
    for path in parent.glob(f"{_PREFIX}*"):
        if (lock := try_lock(path)) is not None:
            with suppress(OSError):
                path.rmdir()
            os.close(lock)


def _move(pids: Iterable[int | str], group: Path) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            (group / "cgroup.procs").write_text(str(pid))


class Cgroup:
    """One sandbox's group in each usable hierarchy."""

    def __init__(
        self, parents: dict[Controller, CgroupParent], memory: int, processes: int
    ) -> None:
        name = _PREFIX + os.urandom(6).hex()
        self._places = {c: CgroupParent(at.path / name, at.version) for c, at in parents.items()}
        self._locks: dict[Path, int | None] = {}
        self._counts: dict[Controller, int] = {}
        try:
            for path in {place.path for place in self._places.values()}:
                path.mkdir()
                self._locks[path] = try_lock(path)
            self._set_limits(memory, processes)
        except OSError:
            self.remove()
            raise

    def _set_limits(self, memory: int, processes: int) -> None:
        if place := self._places.get("pids"):
            (place.path / "pids.max").write_text(str(processes))
        if place := self._places.get("memory"):
            if place.version == 2:
                limit, swap, swap_bytes = "memory.max", "memory.swap.max", 0
            else:
                limit, swap = "memory.limit_in_bytes", "memory.memsw.limit_in_bytes"
                swap_bytes = memory  # with the memory itself
            (place.path / limit).write_text(str(memory))
            if (place.path / swap).exists():
                (place.path / swap).write_text(str(swap_bytes))

    def adopt(self, pid: int) -> None:
        """Move a process and its descendants in, parents first, so that none is born outside."""
        todo = [pid]
        while todo:
            pid = todo.pop()
            for path in self._locks:
                _move([pid], path)
            with suppress(OSError):
                for task in os.listdir(f"/proc/{pid}/task"):
                    todo += map(int, Path(f"/proc/{pid}/task/{task}/children").read_text().split())

    def enforced(self) -> Controller | None:
        """The controller that has killed a process or refused a fork since the last call."""
        found = None
        for name, place in self._places.items():
            file, key = _COUNTERS[name, place.version]
            with suppress(OSError):
                row = re.search(rf"^{key} (\d+)", (place.path / file).read_text(), re.MULTILINE)
                if row and int(row[1]) > self._counts.get(name, 0):
                    self._counts[name], found = int(row[1]), found or name
        return found

    def remove(self) -> None:
        """A group that is still in use stays, for the next worker that starts to remove."""
        locks, self._locks = self._locks, {}
        for path, lock in locks.items():
            with suppress(OSError):
                path.rmdir()
            if lock is not None:
                os.close(lock)
