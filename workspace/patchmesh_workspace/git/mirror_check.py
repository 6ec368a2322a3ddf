"""Checking a mirror's files for damage.

Git does not flush most of its files to disk, and treats an empty object file as a stored object. So
each file is checked against its name or checksum once per boot. The result is recorded, and later
checks read only the files whose size or modification time has changed.
"""

import asyncio
import hashlib
import os
import re
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from patchmesh_workspace.git.commands import attempt, is_commit_id
from patchmesh_workspace.git.lfs import is_intact
from patchmesh_workspace.system.durable_files import replacing
from patchmesh_workspace.system.integrity import boot_id, walk

_RECORD = "verified"
_BLOCK_BYTES = 1 << 20
_LARGE_FILE = re.compile(r"lfs/objects/../../[0-9a-f]{64}")


class _Record(msgspec.Struct):
    """The files (with size and modification time) and commits that were last found intact."""

    boot: str = ""
    files: dict[str, tuple[int, int]] = {}
    commits: frozenset[str] = frozenset()


async def is_sound(mirror: Path, env: Mapping[str, str], *, thorough: bool) -> bool:
    """Whether the mirror's files are intact and its commits have all their objects.

    A `thorough` check ignores the record of earlier checks, and reads every file.
    """
    if (records := await asyncio.to_thread(_check_files, mirror, thorough)) is None:
        return False
    old, new = records
    has_lost_files = not old.files.keys() <= new.files.keys()  # which `git gc` also causes
    if commits := new.commits if has_lost_files else new.commits - old.commits:
        args = ("rev-list", "--objects", "--no-walk", "--quiet", "--stdin")
        if (await attempt(mirror, *args, input="\n".join(commits).encode(), env=env)).code:
            return False
    if new != old:
        # The record is only a cache, so it may be lost.
        with suppress(OSError), replacing(mirror / _RECORD, durable=False) as draft:
            draft.write_bytes(msgspec.msgpack.encode(new))
    return True


def _check_files(mirror: Path, thorough: bool) -> tuple[_Record, _Record] | None:
    """Return the previous record and the current one, or None if a file is damaged."""
    old, new = _Record(), _Record(boot_id())
    with suppress(OSError, msgspec.DecodeError):
        old = msgspec.msgpack.decode((mirror / _RECORD).read_bytes(), type=_Record)
    large_files = set(filter(_LARGE_FILE.fullmatch, old.files))
    if thorough or old.boot != new.boot:
        old = _Record()
    try:
        new.commits = frozenset(filter(is_commit_id, os.listdir(mirror / "have")))
        algorithm = "sha256" if b"sha256" in (mirror / "config").read_bytes() else "sha1"
    except FileNotFoundError:
        return None
    for path, status in walk(mirror):
        if check := next((c for pattern, c in _CHECKS if re.fullmatch(pattern, path)), None):
            # Git touches a pack whenever it is asked to write an object that the pack contains.
            stamp = (status.st_size, 0 if path.endswith(".pack") else status.st_mtime_ns)
            with suppress(FileNotFoundError):
                if old.files.get(path) != stamp and not check(mirror / path, algorithm):
                    return None
                new.files[path] = stamp
    return (old, new) if {"HEAD", *large_files} <= new.files.keys() else None


def _is_valid_object(path: Path, algorithm: str) -> bool:
    try:
        digest = hashlib.new(algorithm, zlib.decompress(path.read_bytes()))
    except zlib.error:
        return False
    return digest.hexdigest() == path.parent.name + path.name


def _ends_in_its_checksum(path: Path, algorithm: str) -> bool:
    digest = hashlib.new(algorithm)
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size - digest.digest_size
        for start in range(0, size, _BLOCK_BYTES):
            digest.update(file.read(min(_BLOCK_BYTES, size - start)))
        return file.read() == digest.digest()


def _is_complete_text(path: Path, _: str) -> bool:
    content = path.read_bytes()
    return content.endswith(b"\n") and b"\0" not in content


# How each kind of file is checked, given its path and the repository's hash algorithm.
_CHECKS: list[tuple[str, Callable[[Path, str], bool]]] = [
    (r"objects/[0-9a-f]{2}/[0-9a-f]{38,62}", _is_valid_object),
    (r"objects/(pack/pack-\w+\.(pack|idx|rev|bitmap)|info/commit-graph)", _ends_in_its_checksum),
    (_LARGE_FILE.pattern, lambda file, _: is_intact(file)),
    (r"HEAD|config|shallow|packed-refs|refs/[a-z-]+/[0-9a-f]+", _is_complete_text),
]
