"""Storage for the environments that are known to run repositories' tests."""

import hashlib
from contextlib import suppress

from msgspec import Struct
from nats.js import JetStreamContext

from patchmesh_bus.nats.append_log import AppendLog, WriteConflict
from patchmesh_bus.nats.blobs import Blobs, UnreadableData
from patchmesh_bus.nats.messages import last_message
from patchmesh_bus.nats.streams import MEMORY, subject
from patchmesh_domain.settings.discovery import FORMAT, KnownEnvironment

_MAX_COMMITS = 50


class _Stored(Struct, frozen=True):
    """The environments for one key, by the commit on which each was found. The newest is last."""

    by_commit: dict[str, KnownEnvironment] = {}


class Environments:
    """Keeps one message for each repository and key."""

    def __init__(self, js: JetStreamContext, blobs: Blobs) -> None:
        self._js = js
        self._blobs = blobs

    async def get(self, repo: str, key: str) -> dict[str, KnownEnvironment]:
        """Return the stored environments by commit, without those that this release cannot read."""
        with suppress(UnreadableData):
            if last := await self._log(repo, key).last():
                return {
                    c: known for c, known in last[1].by_commit.items() if known.format == FORMAT
                }
        return {}

    async def put(self, repo: str, key: str, commit: str, known: KnownEnvironment) -> None:
        """Store an environment, in place of any earlier one for the same commit."""
        while True:
            last = await last_message(self._js, MEMORY, _subject(repo, key))
            others = [row for row in (await self.get(repo, key)).items() if row[0] != commit]
            stored = _Stored(dict([*others, (commit, known)][-_MAX_COMMITS:]))
            with suppress(WriteConflict):
                await self._log(repo, key).append(stored, last.seq if last else 0)
                return

    def _log(self, repo: str, key: str) -> AppendLog[_Stored]:
        return AppendLog(self._js, self._blobs, MEMORY, _subject(repo, key), _Stored)


def _subject(repo: str, key: str) -> str:
    return subject("memory", "environment-" + hashlib.sha256(f"{key} {repo}".encode()).hexdigest())
