"""Storage for the environments that are known to run repositories' tests."""

import hashlib
from contextlib import suppress

from nats.js import JetStreamContext

from patchmesh_bus.nats.append_log import AppendLog, WriteConflict
from patchmesh_bus.nats.blobs import Blobs, UnreadableData
from patchmesh_bus.nats.messages import last_message
from patchmesh_bus.nats.streams import MEMORY, subject
from patchmesh_domain.settings.discovery import FORMAT, KnownEnvironment


class Environments:
    """Keeps one message for each repository and key."""

    def __init__(self, js: JetStreamContext, blobs: Blobs) -> None:
        self._js = js
        self._blobs = blobs

    async def get(self, repo: str, key: str) -> KnownEnvironment | None:
        """Return the stored environment. One that this release cannot read counts as absent."""
        with suppress(UnreadableData):
            if (last := await self._log(repo, key).last()) and last[1].format == FORMAT:
                return last[1]
        return None

    async def put(self, repo: str, key: str, known: KnownEnvironment) -> None:
        """Store an environment, in place of any earlier one."""
        while True:
            last = await last_message(self._js, MEMORY, _subject(repo, key))
            with suppress(WriteConflict):
                await self._log(repo, key).append(known, last.seq if last else 0)
                return

    def _log(self, repo: str, key: str) -> AppendLog[KnownEnvironment]:
        return AppendLog(self._js, self._blobs, MEMORY, _subject(repo, key), KnownEnvironment)


def _subject(repo: str, key: str) -> str:
    return subject("memory", "environment-" + hashlib.sha256(f"{key} {repo}".encode()).hexdigest())
