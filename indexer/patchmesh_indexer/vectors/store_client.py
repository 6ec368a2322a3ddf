"""A store, as the event loop sees it: through a keeper, which is started when it is needed."""

import asyncio
import os
import re
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from patchmesh_domain.errors import PatchmeshError
from patchmesh_domain.text import headline
from patchmesh_indexer.vectors.extras import require_extra
from patchmesh_indexer.vectors.store import STORES, StoreAddress, Vectors
from patchmesh_indexer.vectors.store_process import frame

_PASSED_ON = re.compile(
    r"(?i)HOME|PATH|TMPDIR|LANG|PYTHON\w+|\w+_LIBRARY_PATH|\w+_PROXY|SSL_CERT_\w+|GRPC_\w+"
)
_QUIET = {"PYTHON_DOTENV_DISABLED": "1", "ORT_DISABLE_TELEMETRY": "1"}
_KEYS_AT_ONCE = 2000
_CLOSING_SECONDS = 30


class StoreError(PatchmeshError):
    pass


class StoreClient:
    """A collection that does not exist is an empty one."""

    def __init__(self, address: StoreAddress) -> None:
        kind = STORES[address.kind]
        require_extra(address.kind, kind.client, *([] if address.url else [kind.embedded]))
        self._address = address
        self._keeper: Process | None = None
        self._turn = asyncio.Lock()
        self._owed = False  # an answer whose asker has gone is still on its way
        self._size: int | None = None

    async def has(self, collection: str) -> bool:
        return bool(await self._ask("has", collection))

    async def lacking(self, collection: str, keys: Sequence[str]) -> list[str]:
        held: set[str] = set()
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            held.update(await self._ask("held", collection, keys[start : start + _KEYS_AT_ONCE]))
        return [key for key in keys if key not in held]

    async def put(self, collection: str, keys: Sequence[str], vectors: Vectors) -> None:
        await self._ask("put", collection, keys, vectors)

    async def nearest(self, collection: str, vector: Sequence[float], limit: int) -> list[str]:
        return list(await self._ask("nearest", collection, vector, limit))

    async def aclose(self) -> None:
        keeper, self._keeper = self._keeper, None
        self._owed, self._size = False, None
        if keeper is None:
            return
        assert keeper.stdin
        keeper.stdin.close()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(0 if self._address.url else _CLOSING_SECONDS):
                    await keeper.communicate()
        finally:
            with suppress(ProcessLookupError):
                keeper.kill()
        await keeper.wait()

    async def _ask(self, *request: object) -> Any:
        async with self._turn:
            if self._keeper and self._keeper.returncode is not None:
                await self.aclose()
            keeper = self._keeper = self._keeper or await self._start()
            assert keeper.stdin
            try:
                if self._owed:
                    await self._receive(keeper)
                keeper.stdin.write(frame(request))
                self._owed = True
                problem, answer = await self._receive(keeper)
            except (asyncio.IncompleteReadError, ConnectionError):
                code = await keeper.wait()
                problem = "no answer" if code == -signal.SIGALRM else f"it ended with code {code}"
        if problem:
            token = self._address.token
            reason = problem.replace(token, "[redacted]") if token else problem
            raise StoreError(headline(f"{self._address}: {reason}", 400))
        return answer

    async def _receive(self, keeper: Process) -> Any:
        """It can be cancelled, and called again."""
        assert keeper.stdout
        if self._size is None:
            self._size = int.from_bytes(await keeper.stdout.readexactly(4))
        data = await keeper.stdout.readexactly(self._size)
        self._owed, self._size = False, None
        return msgspec.msgpack.decode(data)

    async def _start(self) -> Process:
        folder = Path(self._address.folder).parent
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        env = {name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)}
        keeper = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", f"{__package__}.store_process"),
            stdin=PIPE,
            stdout=PIPE,
            stderr=DEVNULL,
            cwd=folder,
            env=env | _QUIET,
            start_new_session=True,  # Ctrl-C must not stop it in the middle of a write
        )
        assert keeper.stdin
        keeper.stdin.write(frame(self._address))
        return keeper
