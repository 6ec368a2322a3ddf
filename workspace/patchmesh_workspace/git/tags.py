"""The tags in a commit's history, which `git describe` and version plugins read in a checkout.

A mirror records them in `tags/COMMIT`. The tag objects are kept under `refs/tag-objects`, so the
mirror has no name of any tag outside that history.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

import msgspec

from patchmesh_workspace.git.commands import GitError, line
from patchmesh_workspace.git.mirror import WHOLE_HISTORY, Mirror
from patchmesh_workspace.git.repository import Repository, open_source
from patchmesh_workspace.system.durable_files import replacing

_MAX_TAGS = 200
_ROW = re.compile(r"^([0-9a-f]{40,64})\s+refs/tags/([^\s^~:?*\[\\]+)(\^\{\})?$", re.MULTILINE)
_RELEASE = re.compile(rb"^Version: (\d++(?:\.?[a-z]*+\d++){0,6})\r?$", re.MULTILINE)
# Signs that a project reads its tags. Only then is an old one worth fetching the whole history.
_READS_TAGS = (
    r"git.{1,6}describe|setuptools.scm|hatch-vcs|versioneer|versioningit|dynamic.versioning"
    r'|source *= *"scm"'
)


class Tag(NamedTuple):
    """A tag. Its `id` differs from its `commit` if it is annotated."""

    name: str
    id: str
    commit: str


class _Record(msgspec.Struct):
    """A commit's tags, with a digest of the state that they were found in."""

    digest: str = ""
    tags: list[Tag] = []


async def tags_of(mirror: Mirror, commit: str, secrets: Mapping[str, str]) -> list[Tag]:
    """Return the tags in a commit's history, newest first, after fetching what they need.

    An unpacked Python release has none, and its version plugin would call it 0.1, which packages
    that depend on it reject. So it gets a tag for the version in its PKG-INFO.
    """
    tags = await _real_tags(mirror, commit, secrets)
    if tags or "PKG-INFO" not in await mirror.tree(commit):
        return tags
    version = _RELEASE.search(await mirror.read(commit, "PKG-INFO") or b"")
    return [Tag(version[1].decode(), commit, commit)] if version else []


async def _real_tags(mirror: Mirror, commit: str, secrets: Mapping[str, str]) -> list[Tag]:
    """Ask a server only once for each commit. If it cannot be reached, there are no tags."""
    path, record = mirror.path / "tags" / commit, _Record()
    with suppress(OSError, msgspec.DecodeError):
        record = msgspec.msgpack.decode(path.read_bytes(), type=_Record)
    source = open_source(mirror.repo, secrets)
    with suppress(GitError):
        listing = await source.list_tags() if isinstance(source, Repository) else None
        if listing == "":
            return []
        if record.digest != _digest(mirror, listing):
            tags = _parse(listing or await source.list_tags())
            tags = await _fetch(mirror, commit, tags, secrets) if tags else []
            record = _Record(_digest(mirror, listing), tags)
            path.parent.mkdir(exist_ok=True)
            with replacing(path, durable=False) as draft:
                draft.write_bytes(msgspec.msgpack.encode(record))
    return record.tags


def _digest(mirror: Mirror, listing: str | None) -> str:
    """Cover the shallow boundary as well, since fetching another commit can move it."""
    boundary = b""
    with suppress(FileNotFoundError):
        boundary = (mirror.path / "shallow").read_bytes()
    return sha256(ascii((listing, boundary)).encode()).hexdigest()


def _parse(listing: str) -> list[Tag]:
    tags: dict[str, Tag] = {}
    for object_id, name, is_target in _ROW.findall(listing):
        if name.isprintable():
            own = tags[name].id if is_target and name in tags else object_id
            tags[name] = Tag(name, own, object_id)
    return list(tags.values())


async def _fetch(
    mirror: Mirror, commit: str, tags: list[Tag], secrets: Mapping[str, str]
) -> list[Tag]:
    source = open_source(mirror.repo, secrets)
    async with mirror.fetching(commit) as lock:
        found = await _in_history(mirror, commit, tags)
        if not found and (mirror.path / "shallow").exists() and await _reads_tags(mirror, commit):
            await source.fetch_into(mirror.path, commit, WHOLE_HISTORY, lock)
            found = await _in_history(mirror, commit, tags)
        if annotated := [tag.id for tag in found if tag.id != tag.commit]:
            await source.fetch_tag_objects(mirror.path, annotated, lock)
    return found


async def _in_history(mirror: Mirror, commit: str, tags: list[Tag]) -> list[Tag]:
    history = line(await mirror.git("rev-list", "--topo-order", commit)).split()
    age = {each: number for number, each in enumerate(history)}
    return sorted((t for t in tags if t.commit in age), key=lambda t: age[t.commit])[:_MAX_TAGS]


async def _reads_tags(mirror: Mirror, commit: str) -> bool:
    with suppress(GitError):  # also the exit code for no match
        await mirror.git("grep", "-qIE", _READS_TAGS, commit)
        return True
    return False
