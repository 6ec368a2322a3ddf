"""Making `rename` work on existing folders in an unprivileged overlay file system.

Such an overlay fails with EXDEV when asked to rename a folder that exists in a lower layer. So a
seccomp filter pauses every rename in a sandbox and notifies this module (see seccomp_unotify(2)).
If the source is such a folder, it is first copied up, so that it exists only in the upper layer.
The kernel then continues the original call, with the caller's own permissions.
"""

import ctypes
import errno
import fcntl
import os
import select
import stat
import struct
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

from patchmesh_workspace.system.descriptors import closing_fd

T = TypeVar("T")


class _Architecture(NamedTuple):
    """A CPU architecture's audit id and system call numbers."""

    audit: int
    seccomp: int
    renames: dict[int, bool]  # by call number: whether it starts with a folder descriptor


_ARCHITECTURES = {
    "x86_64": _Architecture(0xC000003E, 317, {82: False, 264: True, 316: True}),
    "aarch64": _Architecture(0xC00000B7, 277, {38: True, 276: True}),
}
_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER = 1
_FLAG_SPEC_ALLOW, _FLAG_NEW_LISTENER, _FLAG_WAIT_KILLABLE = 4, 8, 32
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")  # id, pid, flags, call, architecture, address, arguments
_RESPONSE = struct.Struct("=QqiI")
_CONTINUE = 1
_OPENAT2 = 437
_OPEN_TRIES = 100
_RESOLVE_IN_ROOT_NO_MAGIC_LINKS = 0x10 | 0x02
_AT_FDCWD = -100
_OVERLAY_MAGIC = 0x794C7630
_PATH_MAX = 4096
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class RenameSupervisor:
    """Handles the renames of every process that is started through `spawn`.

    A filter belongs to one thread and to what it starts, so the rest of the worker has none.
    Raises OSError where the kernel or a container does not allow it.
    """

    def __init__(self) -> None:
        if (architecture := _ARCHITECTURES.get(os.uname().machine)) is None:
            raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
        self._calls = architecture.renames
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._spawner = ThreadPoolExecutor(1, "sandbox-spawner")
        self._locks: WeakValueDictionary[int, threading.Lock] = WeakValueDictionary()
        self.copied_up = 0
        try:
            self._listener = self.spawn(lambda: self._install_filter(architecture))
        except OSError:
            self.close()
            raise
        threading.Thread(target=self._serve, name="sandbox-renames", daemon=True).start()

    def spawn(self, start: Callable[[], T]) -> T:
        """Call `start` in the thread that has the filter, so that its processes inherit it."""
        return self._spawner.submit(start).result()

    def close(self) -> None:
        """End the spawning thread. Its sandboxes die with it."""
        self._spawner.shutdown()

    def _install_filter(self, architecture: _Architecture) -> int:
        """Install the BPF filter in this thread, and return its notification descriptor."""
        count = len(self._calls)
        # Load the architecture, and allow the call if it is foreign. Then load the call's number,
        # and notify if it is one of the renames.
        instructions = [
            (_LOAD, 0, 0, 4),
            (_JUMP_IF_EQUAL, 0, count + 1, architecture.audit),
            (_LOAD, 0, 0, 0),
            *((_JUMP_IF_EQUAL, count - at, 0, call) for at, call in enumerate(self._calls)),
            (_RETURN, 0, 0, _ALLOW),
            (_RETURN, 0, 0, _NOTIFY),
        ]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *i) for i in instructions))
        program = struct.pack("HP", len(instructions), ctypes.addressof(code))
        self._libc.prctl(*map(ctypes.c_long, (_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
        flags = _FLAG_NEW_LISTENER | _FLAG_SPEC_ALLOW
        install = partial(self._syscall, architecture.seccomp, _SET_MODE_FILTER)
        with suppress(OSError):  # since Linux 5.19; stops signals from interrupting a copy-up
            return install(flags | _FLAG_WAIT_KILLABLE, program)
        return install(flags, program)

    def _serve(self) -> None:
        poller = select.poll()
        poller.register(self._listener, select.POLLIN)
        while not poller.poll()[0][1] & select.POLLHUP:  # until no process has the filter
            notification = bytearray(_NOTIFICATION.size)
            with suppress(OSError):  # the caller was killed
                fcntl.ioctl(self._listener, _RECEIVE, notification)
                self._handle(notification)
        os.close(self._listener)

    def _handle(self, notification: bytearray) -> None:
        """Resume a paused rename: at once, or after a copy-up if it is of an overlay's folder."""
        ident, pid, _, call, _, _, first, second, *_ = _NOTIFICATION.unpack(notification)
        at, address = (ctypes.c_int(first).value, second)
        if not self._calls[call]:
            at, address = _AT_FDCWD, first
        with suppress(OSError, OverflowError, RuntimeError):
            path = _read_path(pid, at, address)
            # This fails for anything but a folder, so a file's rename is resumed at once.
            with self._open_inside(pid, path, os.O_PATH | os.O_NOFOLLOW) as folder:
                if self._is_overlay(folder):
                    # In a thread, so that a large folder holds up only its own overlay.
                    lock = self._locks.setdefault(os.fstat(folder).st_dev, threading.Lock())
                    arguments = os.dup(self._listener), ident, pid, path, lock
                    threading.Thread(target=self._prepare, args=arguments, daemon=True).start()
                    return
        _resume(self._listener, ident)

    def _prepare(
        self, listener: int, ident: int, pid: int, path: bytes, lock: threading.Lock
    ) -> None:
        """Copy the folder up, and then resume the paused rename."""
        parent, name = os.path.split(path)
        try:
            # After a failure, the call itself reports what is wrong.
            with lock, suppress(OSError, RecursionError), self._open_inside(pid, parent) as folder:
                same_mount = os.lstat(name, dir_fd=folder).st_dev == os.fstat(folder).st_dev
                if name not in (b".", b"..") and same_mount:
                    self.copied_up += _copy_up(folder, name)
        finally:
            _resume(listener, ident)
            os.close(listener)

    @contextmanager
    def _open_inside(self, pid: int, path: bytes, flags: int = os.O_RDONLY) -> Iterator[int]:
        """Open a folder as the process would, so that no link or `..` leads out of its sandbox."""
        flags |= os.O_DIRECTORY | os.O_CLOEXEC
        how = struct.pack("QQQ", flags, 0, _RESOLVE_IN_ROOT_NO_MAGIC_LINKS)
        with closing_fd(os.open(f"/proc/{pid}/root", os.O_PATH)) as root:
            for tries_left in reversed(range(_OPEN_TRIES)):
                try:
                    folder = self._syscall(_OPENAT2, root, path, how, len(how))
                    break
                except BlockingIOError:  # a rename anywhere raced with resolving a `..`
                    if not tries_left:
                        raise
        with closing_fd(folder):
            yield folder

    def _is_overlay(self, folder: int) -> bool:
        status = (ctypes.c_long * 32)()  # struct statfs, which starts with the type
        return bool(self._libc.fstatfs(folder, status) == 0 and status[0] == _OVERLAY_MAGIC)

    def _syscall(self, *arguments: int | bytes) -> int:
        given = (ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)
        result: int = self._libc.syscall(*given)
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result


def _resume(listener: int, ident: int) -> None:
    with suppress(OSError):  # the caller was killed
        fcntl.ioctl(listener, _SEND, bytearray(_RESPONSE.pack(ident, 0, 0, _CONTINUE)))


def _read_path(pid: int, at: int, address: int) -> bytes:
    """Read a paused call's path argument, and return it as an absolute path in the sandbox."""
    with closing_fd(os.open(f"/proc/{pid}/mem", os.O_RDONLY)) as memory:
        path = os.pread(memory, _PATH_MAX, address).partition(b"\0")[0].rstrip(b"/")
    if path.startswith(b"/"):
        return path
    start = "cwd" if at == _AT_FDCWD else f"fd/{at}"
    return os.path.join(os.readlink(os.fsencode(f"/proc/{pid}/{start}")), path)


def _copy_up(parent: int, name: bytes) -> bool:
    """Replace a folder that cannot be renamed with an equal one that can. Returns whether it did.

    A trial rename shows whether that is needed. If so, the children are moved one by one into a new
    folder, which then takes the old one's name. Moving a file makes the overlay copy it up, with
    its mode and times. After a failure, such as a full disk, the files are moved back.
    """
    temporary = b".patchmesh-" + os.urandom(6).hex().encode()
    try:
        _move(parent, name, parent, temporary)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    else:
        _move(parent, temporary, parent, name)
        return False
    with ExitStack() as descriptors, ExitStack() as undo:
        old = descriptors.enter_context(closing_fd(os.open(name, _FOLDER, dir_fd=parent)))
        status = os.fstat(old)
        os.fchmod(old, status.st_mode | stat.S_IRWXU)
        undo.callback(os.fchmod, old, status.st_mode)
        os.mkdir(temporary, 0o700, dir_fd=parent)
        undo.callback(os.rmdir, temporary, dir_fd=parent)
        new = descriptors.enter_context(closing_fd(os.open(temporary, _FOLDER, dir_fd=parent)))
        for child in map(os.fsencode, os.listdir(old)):
            with _writable(old, child, new):
                try:
                    _move(old, child, new, child)
                except OSError as error:
                    if error.errno != errno.EXDEV or not _copy_up(old, child):
                        raise
                    _move(old, child, new, child)
            undo.callback(_move, new, child, old, child)
        os.fchmod(new, status.st_mode)
        os.utime(new, ns=(status.st_atime_ns, status.st_mtime_ns))
        _move(parent, temporary, parent, name)
        undo.pop_all()
    return True


@contextmanager
def _writable(old: int, name: bytes, new: int) -> Iterator[None]:
    """Make a read-only folder writable while it is moved, as the kernel requires."""
    mode = os.lstat(name, dir_fd=old).st_mode
    if not stat.S_ISDIR(mode) or mode & stat.S_IWUSR:
        yield
        return
    _set_mode(old, name, mode | stat.S_IWUSR)
    try:
        yield
    except OSError:
        _set_mode(old, name, mode)
        raise
    _set_mode(new, name, mode)


def _set_mode(parent: int, name: bytes, mode: int) -> None:
    with closing_fd(os.open(name, _FOLDER, dir_fd=parent)) as folder:
        os.fchmod(folder, mode)


def _move(source: int, name: bytes, target: int, new_name: bytes) -> None:
    os.rename(name, new_name, src_dir_fd=source, dst_dir_fd=target)
