"""The sources that can be indexed: a folder of working files, or a git commit.

Both have the same interface. `listing` maps each path to a key, which is git's blob id of the
content. `reader` reads the contents that the index lacks. `place` identifies the source.
"""

import functools
import hashlib
import os
import stat
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from patchmesh_domain.errors import UsageError
from patchmesh_indexer.lexical.segments import FORMAT, write_atomically
from patchmesh_indexer.parsing.selection import MAX_BYTES
from patchmesh_workspace.git.commands import (
    WITHOUT_USER_CONFIG,
    GitError,
    command,
    names,
    unattended,
)

Wanted = Callable[[str], bool]
# Takes a path and its listed key, and returns the current key and the content.
Reader = Callable[[str, str], tuple[str, bytes]]

_SETTLED_NS = 3 * 10**9  # a newer file could change again without its timestamps changing
_UNTRACKED_OUTPUT = ("node_modules/", ".venv/", "venv/", "/build/", "/dist/", "/target/")


def blob_id(content: bytes, like: str = "") -> str:
    """Return git's id for the content, with the same hash algorithm as the object id `like`."""
    digest = hashlib.new("sha256" if len(like) == 64 else "sha1", b"blob %d\0" % len(content))
    digest.update(content)
    return digest.hexdigest()


@dataclass(frozen=True)
class Folder:
    """The working files in a folder, except those that git ignores or would ignore."""

    path: Path

    @property
    def place(self) -> str:
        return os.path.realpath(self.path)

    def listing(self, wanted: Wanted, key_cache: Path) -> dict[str, str]:
        """Return the key of each wanted file. `key_cache` is a file that saves rereading them."""
        if not os.path.isdir(root := self.place):
            raise UsageError(f"{self.path} is not a folder")
        known = _read_key_cache(key_cache)
        keys, settled, limit = {}, {}, time.time_ns() - _SETTLED_NS
        for path, status in _walk(root, "", wanted, key_cache.parent):
            stamp = hash((status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino))
            name = os.fsencode(path)
            old_stamp, key = known.get(name, (None, ""))
            if old_stamp != stamp:
                if (content := _read_file(f"{root}/{path}")) is None:
                    continue
                key = blob_id(content)
            keys[path] = key
            if status.st_ctime_ns < limit:
                settled[name] = (stamp, key)
        if settled != known:
            body = msgspec.msgpack.encode((FORMAT, settled))
            write_atomically(key_cache, hashlib.sha1(body).digest() + body)
        return keys

    @contextmanager
    def reader(self) -> Iterator[Reader]:
        """Yield a function that reads a file, which may have changed since it was listed."""
        root = self.place

        def read(path: str, _: str) -> tuple[str, bytes]:
            content = _read_file(f"{root}/{path}") or b""
            return blob_id(content), content

        yield read


@dataclass(frozen=True)
class Commit:
    """A commit with uncommitted `changes` applied. A change of None deletes the path."""

    git_dir: Path
    sha: str
    changes: Mapping[str, bytes | None] = field(default_factory=dict)

    @property
    def place(self) -> str:
        return os.path.realpath(self.git_dir)

    def listing(self, wanted: Wanted, key_cache: Path) -> dict[str, str]:
        """Return the key of each wanted file. Git has the keys, so `key_cache` is not used."""
        keys = dict(self._tree(self.sha, ""))
        for path, content in self.changes.items():
            if content is None and keys.pop(path, None) is None:
                keys = {p: key for p, key in keys.items() if not p.startswith(f"{path}/")}
            elif content is not None:
                keys[path] = blob_id(content, self.sha)
        return {path: key for path, key in keys.items() if wanted(path)}

    @contextmanager
    def reader(self) -> Iterator[Reader]:
        """Yield a function that reads blobs through one `git cat-file` process."""
        with _start(
            self.place, "cat-file", "--batch", **WITHOUT_USER_CONFIG, GIT_DIR=self.place
        ) as git:

            def read(path: str, key: str) -> tuple[str, bytes]:
                if (content := self.changes.get(path)) is not None:
                    return key, content
                assert git.stdin
                assert git.stdout
                os.write(git.stdin.fileno(), f"{key}\n".encode())
                if len(header := git.stdout.readline().split()) != 3:
                    raise GitError(f"{self.git_dir} lacks the content of {path}")
                size = int(header[2])
                # An oversized blob must be read to its end too, so it is discarded in pieces.
                for start in range(0, size + 1, MAX_BYTES + 1):
                    content = git.stdout.read(min(MAX_BYTES + 1, size + 1 - start))
                return key, content[:-1] if content and size <= MAX_BYTES else b""

            yield read

    def _tree(self, sha: str, prefix: str) -> Iterator[tuple[str, str]]:
        """Yield the path and blob id of each regular file, including those of submodules."""
        args = ("ls-tree", "-r", "-z", "--full-tree", "--end-of-options", sha)
        for row in names(_git(self.place, *args, **WITHOUT_USER_CONFIG, GIT_DIR=self.place)):
            about, _, path = row.partition("\t")
            if about.startswith("10"):
                yield prefix + path, about[12:]
            elif about.startswith("16"):
                with suppress(GitError):  # a submodule that could not be fetched
                    yield from self._tree(about[14:], f"{prefix}{path}/")


Source = Folder | Commit


def _walk(
    root: str, prefix: str, wanted: Wanted, cache: Path
) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the wanted regular files, including those of nested repositories."""

    @functools.cache
    def is_real(folder: str) -> bool:
        """Return whether no part of a folder's path is a symbolic link or `..`.

        Git still lists the tracked files of a folder that has been replaced by a symbolic link.
        """
        if not folder:
            return True
        parent, _, name = folder.rpartition("/")
        return name != ".." and is_real(parent) and not os.path.islink(f"{root}/{folder}")

    for name in _unignored(f"{root}/{prefix}", cache):
        path = prefix + name.rstrip("/")
        if name.strip("./") and wanted(path) and is_real(path.rpartition("/")[0]):
            try:
                status = os.lstat(f"{root}/{path}")
            except OSError:
                continue
            if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_BYTES:
                yield path, status
            elif stat.S_ISDIR(status.st_mode) and os.path.lexists(f"{root}/{path}/.git"):
                yield from _walk(root, f"{path}/", wanted, cache)


def _unignored(folder: str, cache: Path) -> list[str]:
    excluded = (f"--exclude={pattern}" for pattern in _UNTRACKED_OUTPUT)
    args = ("ls-files", "-z", "--cached", "--others", "--exclude-standard", *excluded)
    with suppress(GitError):
        if found := [name for name in names(_git(folder, *args)) if name != "./"]:
            return found
    # The folder is not in a repository, or is in one that ignores all of it. Git still applies its
    # .gitignore files if it is given an empty repository to use with the folder.
    empty = cache.absolute() / "empty.git"
    for part in ("objects", "refs"):
        (empty / part).mkdir(parents=True, exist_ok=True)
    write_atomically(empty / "HEAD", b"ref: refs/heads/main\n")
    return names(_git(folder, *args, GIT_DIR=str(empty), GIT_WORK_TREE=folder))


def _read_key_cache(key_cache: Path) -> dict[bytes, tuple[int, str]]:
    with suppress(OSError, msgspec.DecodeError):
        data = key_cache.read_bytes()
        if hashlib.sha1(data[20:]).digest() == data[:20]:
            shape = tuple[int, dict[bytes, tuple[int, str]]]
            version, known = msgspec.msgpack.decode(data[20:], type=shape)
            return known if version == FORMAT else {}
    return {}


def _read_file(path: str) -> bytes | None:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", 0) as file:
            return file.readall()
    except OSError:
        return None


def _start(where: str, *args: str, **env: str) -> subprocess.Popen[bytes]:
    argv = command(where, *args)
    # With no protocol allowed, a partial clone cannot fetch, which could run a configured command.
    variables = {**unattended(os.environ), "GIT_ALLOW_PROTOCOL": "", **env}
    pipe = subprocess.PIPE
    try:
        return subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, env=variables)
    except FileNotFoundError:
        raise GitError("git is not installed") from None


def _git(where: str, *args: str, **env: str) -> bytes:
    with _start(where, *args, **env) as git:
        output, errors = git.communicate()
    if git.returncode:
        raise GitError(f"git {args[0]} failed: {errors.decode(errors='replace').strip()[:600]}")
    return output
