"""Linux control groups (v1 and v2), through which the kernel enforces a sandbox's limits.

Groups are only created below this process's own group, so its limits still apply.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from patchmesh_workspace.system.descriptors import closing_fd
from patchmesh_workspace.system.locks import try_lock

Controller = Literal["memory", "pids"]

_CONTROLLERS: tuple[Controller, ...] = ("memory", "pids")
_PREFIX = "patchmesh-sandbox-"
_OWN_LEAF = "patchmesh-main"


class CgroupParent(NamedTuple):
    """A cgroup's folder in one controller's hierarchy, and that hierarchy's version."""

    path: Path
    version: int


CgroupParents = dict[Controller, CgroupParent]


def own_groups(proc: Path = Path("/proc/self")) -> CgroupParents:
    """Return the cgroup that this process is in, for each controller that is mounted."""
    try:
        rows = [row.split(":", 2) for row in (proc / "cgroup").read_text().splitlines()]
        mounts = os.fsdecode((proc / "mountinfo").read_bytes()).splitlines()
    except OSError:
        return {}
    memberships = {name: Path(path) for _, names, path in rows for name in names.split(",")}
    result: CgroupParents = {}
    for mount in mounts:
        fields = mount.split(" ")
        root, at, kind, options = fields[3], Path(fields[4]), fields[-3], fields[-1].split(",")
        for name in _CONTROLLERS:
            version = 1 if name in memberships else 2
            fits = kind == "cgroup" and name in options if version == 1 else kind == "cgroup2"
            path = memberships.get(name if version == 1 else "")
            if fits and path and path.is_relative_to(root):
                path = path.parent if path.name == _OWN_LEAF else path
                result[name] = CgroupParent(at / path.relative_to(root), version)
    return result


def memory_ceiling(groups: CgroupParents) -> int:
    """Return the machine's memory in bytes, or the container's limit if that is lower."""
    ceilings = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if own := groups.get("memory"):
        name = "memory.max" if own.version == 2 else "memory.limit_in_bytes"
        for folder in (own.path, *own.path.parents):
            with suppress(OSError, ValueError):
                ceilings.append(int((folder / name).read_text()))
    return min(ceilings)


def usable_parents(groups: CgroupParents) -> CgroupParents:
    """Return those of our cgroups under which we can create one, and remove abandoned ones."""
    usable = {}
    for name, own in groups.items():
        with suppress(OSError):
            if os.access(own.path, os.W_OK) and (own.version == 1 or _enable(own.path, name)):
                _remove_abandoned(own.path)
                usable[name] = own
    return usable


def _enable(own: Path, controller: Controller) -> bool:
    """Enable a v2 controller for a delegated group's children. Returns whether it is enabled."""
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
            with closing_fd(lock), suppress(OSError):
                path.rmdir()


def _move(pids: Iterable[int | str], group: Path) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            (group / "cgroup.procs").write_text(str(pid))


class Cgroup:
    """One sandbox's cgroup in each usable hierarchy, locked to show that it is in use."""

    def __init__(self, parents: CgroupParents, memory: int, processes: int) -> None:
        name = _PREFIX + os.urandom(6).hex()
        self._groups = {c: CgroupParent(at.path / name, at.version) for c, at in parents.items()}
        self._locks: dict[Path, int | None] = {}
        self._counts: dict[Controller, int] = {}
        try:
            for path in {group.path for group in self._groups.values()}:
                path.mkdir()
                self._locks[path] = try_lock(path)
            self._set_limits(memory, processes)
        except OSError:
            self.remove()
            raise

    def _set_limits(self, memory: int, processes: int) -> None:
        if group := self._groups.get("pids"):
            (group.path / "pids.max").write_text(str(processes))
        if group := self._groups.get("memory"):
            if group.version == 2:
                limit, swap, swap_bytes = "memory.max", "memory.swap.max", 0
            else:
                limit, swap = "memory.limit_in_bytes", "memory.memsw.limit_in_bytes"
                swap_bytes = memory  # in v1, this limit covers memory plus swap
            (group.path / limit).write_text(str(memory))
            if (group.path / swap).exists():
                (group.path / swap).write_text(str(swap_bytes))

    def adopt(self, pid: int) -> None:
        """Move a process and its descendants in. Parents go first, so no new child escapes."""
        todo = [pid]
        while todo:
            pid = todo.pop()
            for path in self._locks:
                _move([pid], path)
            with suppress(OSError):
                for task in os.listdir(f"/proc/{pid}/task"):
                    todo += map(int, Path(f"/proc/{pid}/task/{task}/children").read_text().split())

    def enforced(self) -> Controller | None:
        """Return the controller that has killed a process or refused a fork since the last call."""
        result = None
        for name, group in self._groups.items():
            # The file, and the key in it, that count how often the limit was hit.
            is_v1_memory = name == "memory" and group.version == 1
            file = "memory.oom_control" if is_v1_memory else f"{name}.events"
            key = "oom_kill" if name == "memory" else "max"
            with suppress(OSError):
                row = re.search(rf"^{key} (\d+)", (group.path / file).read_text(), re.MULTILINE)
                if row and int(row[1]) > self._counts.get(name, 0):
                    self._counts[name], result = int(row[1]), result or name
        return result

    def remove(self) -> None:
        """Remove the group. If it still has processes, the next worker to start removes it."""
        locks, self._locks = self._locks, {}
        for path, lock in locks.items():
            with suppress(OSError):
                path.rmdir()
            if lock is not None:
                os.close(lock)
