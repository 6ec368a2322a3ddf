"""The bubblewrap command for a step. What is not listed here does not exist inside."""

import fnmatch
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from patchmesh_domain.errors import EnvironmentProblem

CONTROL = Path("/run/patchmesh")
USER = "patchmesh"
USR = Path("/usr")

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
_HIDDEN = ("--tmpfs",)
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_ETC = [
    "alternatives",
    "ld.so.cache",
    "localtime",
    "timezone",
    "os-release",
    "ssl/certs",
    "ssl/openssl.cnf",
    "pki/tls/certs",
    "pki/ca-trust",
    "ca-certificates",
    "crypto-policies",
    "mime.types",
    "protocols",
    "services",
    "fonts",
    "java-*",
    "maven/m2.conf",
    "python3*",
    "perl",
    "terminfo",
    "debian_version",
]


class Mount(NamedTuple):
    at: Path
    flags: tuple[str | Path, ...]  # a Path stands for a descriptor of that file


def read_only(path: Path, at: Path | None = None) -> Mount:
    return Mount(at or path, ("--ro-bind", str(path)))


def copied(path: Path, at: Path) -> Mount:
    """For a small file. Each mount makes bubblewrap read the mount table, and a copy does not."""
    return Mount(at, ("--perms", "0644", "--file", path))


def writable(path: Path, at: Path) -> Mount:
    return Mount(at, ("--bind", str(path)))


def hidden(at: Path) -> Mount:
    return Mount(at, _HIDDEN)


def private_devices(folder: Path) -> list[Mount]:
    """Device files of the sandbox's own, if root starts it: it could change the machine's."""
    mounts = []
    if os.geteuid() == 0 and not os.statvfs(folder).f_flag & os.ST_NODEV:
        with suppress(OSError):  # as in a container that may not make any
            for name in _DEVICES:
                about = os.stat(f"/dev/{name}")
                os.mknod(folder / name, about.st_mode, about.st_rdev)
                mounts.append(Mount(Path("/dev", name), ("--dev-bind", str(folder / name))))
    return mounts


def overlay(lower: Path, upper: Path, work: Path, at: Path) -> Mount:
    return Mount(at, ("--overlay-src", str(lower), "--overlay", str(upper), str(work)))


def read_only_overlay(path: Path, above: Path) -> Mount:
    return Mount(path, ("--overlay-src", str(path), "--overlay-src", str(above), "--ro-overlay"))


def system_mounts() -> Iterator[Mount]:
    for path in map(Path, _SYSTEM):
        if path.is_symlink():
            yield Mount(path, ("--symlink", str(path.readlink())))
        elif path.exists():
            yield read_only(path)
    names = os.listdir("/etc")
    for pattern in _ETC:
        for name in fnmatch.filter(names, pattern) if "*" in pattern else [pattern]:
            if os.access(path := Path("/etc", name), os.R_OK):
                yield read_only(path) if path.is_dir() else copied(path, path)


def identity_mounts(folder: Path) -> list[Mount]:
    """Stand-ins for the files that would list the machine's users and hosts."""
    uid, gid = _ids()
    contents = {
        "passwd": f"{USER}:x:{uid}:{gid}::{Path.home()}:/bin/bash\n",
        "group": f"{USER}:x:{gid}:\n",
        "hosts": f"127.0.0.1 localhost {USER}\n::1 localhost\n",
    }
    for name, content in contents.items():
        (folder / name).write_text(content)
    return [copied(folder / name, Path("/etc", name)) for name in contents]


def bubblewrap(mounts: Iterable[Mount], cwd: Path) -> list[str | Path]:
    program = shutil.which("bwrap")
    if program is None:
        raise EnvironmentProblem("the sandbox did not start: bubblewrap is not installed")
    uid, gid = _ids()
    argv: list[str | Path] = [
        *(program, "--unshare-all", "--unshare-user", "--die-with-parent", "--new-session"),
        *("--as-pid-1", "--hostname", USER, "--uid", str(uid), "--gid", str(gid)),
        # Started by root, it would keep its capabilities, and could set the kernel's parameters.
        *("--cap-drop", "ALL", "--proc", "/proc", "--ro-bind", "/proc/sys", "/proc/sys"),
        *("--dev", "/dev"),
    ]
    in_memory = ["/dev", "/"]  # where no limit would count what is written
    for mount in sorted(mounts, key=lambda mount: len(mount.at.parts)):
        argv += (*mount.flags, str(mount.at))
        if mount.flags == _HIDDEN:
            in_memory.append(str(mount.at))
    for path in in_memory:
        argv += ("--remount-ro", path)
    return [*argv, "--chdir", str(cwd)]


def _ids() -> tuple[int, int]:
    """Never root inside: PostgreSQL, Chromium and many tests refuse to run as root."""
    return os.getuid() or 1000, os.getgid() or 1000
