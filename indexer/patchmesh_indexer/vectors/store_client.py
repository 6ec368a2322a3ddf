"""The asynchronous client of a vector store, which runs in a subprocess (`store_process`)."""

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
from patchmesh_indexer.vectors.store import StoreAddress, Vectors, load_adapter
from patchmesh_indexer.vectors.store_process import frame

_INHERITED = re.compile(
    r"(?i)HOME|PATH|TMPDIR|LANG|PYTHON\w+|\w+_LIBRARY_PATH|\w+_PROXY|SSL_CERT_\w+|GRPC_\w+"
)
_QUIET = {"PYTHON_DOTENV_DISABLED": "1", "ORT_DISABLE_TELEMETRY": "1"}
_KEYS_PER_REQUEST = 2000
_CLOSING_SECONDS = 30


class StoreError(PatchmeshError):
    """A vector store failed, or has nothing to search."""


class StoreClient:
    """Sends one request at a time to the store's process, starting it when necessary.

    A collection that does not exist behaves as an empty one.
    """

    def __init__(self, address: StoreAddress) -> None:
        adapter = load_adapter(address.kind)
        embedded = [] if address.url else [adapter.EMBEDDED_LIBRARY]
        require_extra(address.kind, adapter.CLIENT_LIBRARY, *embedded)
        self._address = address
        self._process: Process | None = None
        self._lock = asyncio.Lock()
        # True from sending a request until its response has been read. If the caller is cancelled
        # in between, the next request has to discard that response first.
        self._response_pending = False
        self._size: int | None = None  # of a response whose header alone has been read

    async def has(self, collection: str) -> bool:
        return bool(await self._request("has", collection))

    async def missing_keys(self, collection: str, keys: Sequence[str]) -> list[str]:
        existing: set[str] = set()
        for start in range(0, len(keys), _KEYS_PER_REQUEST):
            page = keys[start : start + _KEYS_PER_REQUEST]
            existing.update(await self._request("existing_keys", collection, page))
        return [key for key in keys if key not in existing]

    async def put(self, collection: str, keys: Sequence[str], vectors: Vectors) -> None:
        await self._request("put", collection, keys, vectors)

    async def nearest(self, collection: str, vector: Sequence[float], limit: int) -> list[str]:
        return list(await self._request("nearest", collection, vector, limit))

    async def aclose(self) -> None:
        """Stop the process. An embedded store is first given time to close its files."""
        process, self._process = self._process, None
        self._response_pending, self._size = False, None
        if process is None:
            return
        assert process.stdin
        process.stdin.close()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(0 if self._address.url else _CLOSING_SECONDS):
                    await process.communicate()
        finally:
            with suppress(ProcessLookupError):
                process.kill()
        await process.wait()

    async def _request(self, *request: object) -> Any:
        async with self._lock:
            if self._process and self._process.returncode is not None:
                await self.aclose()
            process = self._process = self._process or await self._start()
            assert process.stdin
            try:
                if self._response_pending:
                    await self._receive(process)
                process.stdin.write(frame(request))
                self._response_pending = True
                error, result = await self._receive(process)
            except (asyncio.IncompleteReadError, ConnectionError):
                code = await process.wait()
                error = "no answer" if code == -signal.SIGALRM else f"it exited with code {code}"
        if error:
            token = self._address.token
            reason = error.replace(token, "[redacted]") if token else error
            raise StoreError(headline(f"{self._address}: {reason}", 400))
        return result

    async def _receive(self, process: Process) -> Any:
        """Read one response. If this is cancelled, calling it again continues the same response."""
        assert process.stdout
        if self._size is None:
            self._size = int.from_bytes(await process.stdout.readexactly(4))
        data = await process.stdout.readexactly(self._size)
        self._response_pending, self._size = False, None
        return msgspec.msgpack.decode(data)

    async def _start(self) -> Process:
        folder = Path(self._address.folder).parent
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        env = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", f"{__package__}.store_process"),
            stdin=PIPE,
            stdout=PIPE,
            stderr=DEVNULL,
            cwd=folder,
            env=env | _QUIET,
            start_new_session=True,  # Ctrl-C must not stop it in the middle of a write
        )
        assert process.stdin
        process.stdin.write(frame(self._address))
        return process
