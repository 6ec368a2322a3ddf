"""Changing several files in the user's working tree, with a rollback if any change fails."""

import errno
import filecmp
import os
import shutil
import stat
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self

from patchmesh_domain.errors import PatchmeshError
from patchmesh_workspace.system.durable_files import flush, replacing


class FileTransaction:
    """A set of file writes and deletions that is rolled back if its `with` block raises.

    Its methods may be called from another thread. Each file is replaced by a rename, so after a
    power cut it is either the old one or the new one. As with git, another hard link to a file
    keeps the old content.
    """

    def __init__(self, root: Path, backups_in: Path) -> None:
        self._root = root
        self._backups = Path(tempfile.mkdtemp(prefix="patchmesh-backup-", dir=backups_in))
        self._originals: dict[str, Path] = {}
        self._undo: list[Callable[[], object]] = []
        self._touched: set[Path] = set()
        self._lock = threading.Lock()
        self._ended = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._lock:  # a cancelled caller's thread may still be writing
            self._ended = True
        problems = []
        for undo in reversed(self._undo if failure else ()):
            try:
                undo()
            except OSError as error:
                problems.append(error)
        if problems:
            raise PatchmeshError(
                f"writing failed, and so did undoing it ({problems[0]}); "
                f"the files that could not be put back are in {self._backups}"
            )
        shutil.rmtree(self._backups, ignore_errors=True)

    def delete(self, path: str) -> None:
        with self._exclusive():
            self._back_up(path)
            (self._root / path).unlink()
            self._undo.append(partial(_restore, self._originals[path], self._root / path))

    def write(self, path: str, source: Path, replaces: str | None, executable: bool | None) -> None:
        """Copy the file or link `source` to `path`, and verify the copy by reading it back.

        `replaces` is the path of the old file whose owner, permissions and extended attributes the
        new one inherits: `path` itself, or a deleted path if the file was renamed. `executable`
        sets or clears the execute bits of those permissions, unless it is None.
        """
        with self._exclusive():
            target = self._root / path
            self._make_parents(target)
            if replaces == path:
                self._back_up(path)
            elif target.is_dir() and not target.is_symlink():
                for folder, _, _ in os.walk(target, topdown=False):
                    self._remove_folder(Path(folder))
            elif os.path.lexists(target):
                raise FileExistsError(errno.EEXIST, "a file is in the way", str(target))
            # _copy flushes the file, and finish flushes each folder once.
            with replacing(target, durable=False) as draft:
                _copy(source, draft, self._originals.get(replaces or ""), executable)
            self._touched.add(target.parent)
            restore = partial(_restore, self._originals.get(path, target), target)
            self._undo.append(restore if replaces == path else target.unlink)
            if not source.is_symlink() and not filecmp.cmp(source, target, shallow=False):
                raise OSError(errno.EIO, "it does not read back as it was written", str(target))

    def finish(self, deleted: Iterable[str]) -> None:
        """Remove the folders that deletions have emptied, and make everything durable."""
        with self._exclusive():
            for path in deleted:
                with suppress(OSError):
                    for folder in Path(path).parents[:-1]:
                        if not (self._root / folder).samefile("."):
                            self._remove_folder(self._root / folder)
            for folder in self._touched:
                sync_folder(folder)

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        with self._lock:
            if self._ended:
                raise PatchmeshError("the transaction has ended")
            yield

    def _back_up(self, path: str) -> None:
        target, backup = self._root / path, self._backups / path
        backup.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(target, backup, follow_symlinks=False)
        except OSError:  # another file system, or one with no hard links
            shutil.copy2(target, backup, follow_symlinks=False)
        self._originals[path] = backup
        self._touched.add(target.parent)

    def _make_parents(self, target: Path) -> None:
        for folder in reversed(target.relative_to(self._root).parents[:-1]):
            folder = self._root / folder
            if folder.is_symlink() or not folder.is_dir():
                folder.mkdir()
                self._undo.append(folder.rmdir)
                self._touched.add(folder.parent)

    def _remove_folder(self, folder: Path) -> None:
        mode = stat.S_IMODE(folder.lstat().st_mode)
        folder.rmdir()
        self._undo += [partial(folder.chmod, mode), folder.mkdir]
        self._touched.add(folder.parent)


def sync_folder(folder: Path) -> None:
    """Flush a folder's entries to disk, if it exists and its file system supports that."""
    with suppress(OSError):
        flush(f"{folder}/")  # with the slash, opening anything but a folder fails


def _restore(backup: Path, target: Path) -> None:
    target.unlink(missing_ok=True)
    shutil.move(backup, target)


def _copy(source: Path, draft: Path, original: Path | None, executable: bool | None) -> None:
    if source.is_symlink():
        draft.symlink_to(source.readlink())
        return
    if original and original.is_symlink():
        original = None
    mode = 0o600 if original else 0o777 if source.stat().st_mode & stat.S_IXUSR else 0o666
    opener = partial(os.open, mode=mode)
    with source.open("rb") as content, open(draft, "xb", opener=opener) as file:
        shutil.copyfileobj(content, file)
        file.flush()
        if original:
            _inherit(original, draft, executable)
        os.fsync(file.fileno())


def _inherit(original: Path, draft: Path, executable: bool | None) -> None:
    old = original.stat()
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with suppress(PermissionError):  # only root can change a file's owner
            os.chown(draft, owner, group)
    shutil.copystat(original, draft)
    os.utime(draft)  # build tools and git detect a change by its modification time
    if executable is not None:
        mode = stat.S_IMODE(old.st_mode)
        draft.chmod(mode | (mode & 0o444) >> 2 if executable else mode & ~0o111)
