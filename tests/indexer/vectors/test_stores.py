"""One suite for every store, each of them real."""

import asyncio
import socket
import subprocess
import sys
from contextlib import AsyncExitStack, aclosing
from pathlib import Path

import pytest

from patchmesh_indexer.vectors.store import StoreAddress
from patchmesh_indexer.vectors.store_client import StoreClient, StoreError
from tests.indexer.vectors.shop import needs_chroma
from tests.support import until

SERVERS = {"chroma": ("chroma", "run", "--path"), "milvus": ("milvus-lite", "server", "--data-dir")}
EAST, NORTH, FAR_NORTH_EAST = [1.0, 0.0], [0.0, 1.0], [90.0, 80.0]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(
    params=[
        pytest.param("chroma", marks=needs_chroma),
        "milvus",
        pytest.param("chroma server", marks=[needs_chroma, pytest.mark.slow]),
        pytest.param("milvus server", marks=pytest.mark.slow),
    ]
)
async def address(request, tmp_path):
    kind, _, served = request.param.partition(" ")
    folder = str(tmp_path / "vectors" / kind)
    if not served:
        yield StoreAddress(kind, folder)
        return
    (program, *args), port = SERVERS[kind], free_port()
    argv = [Path(sys.executable).with_name(program), *args, tmp_path / "served"]
    where = ["--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen([*argv, *where], cwd=tmp_path, stdout=subprocess.DEVNULL) as server:
        try:
            await until(lambda: listens(port))
            yield StoreAddress(kind, folder, f"http://127.0.0.1:{port}", "a-store-token")
        finally:
            server.kill()


async def test_a_store_keeps_and_finds_vectors_for_all_who_share_it(address, tmp_path, monkeypatch):
    # The libraries would obey each of these.
    (tmp_path / ".env").write_text("CHROMA_API_IMPL=no.such.Module\nMILVUS_URI=nonsense\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MIGRATIONS", "true")
    async with AsyncExitStack() as stack:
        one = await stack.enter_async_context(aclosing(StoreClient(address)))
        # A server is shared by nature. An embedded store has to change hands.
        other = (
            one if address.url else await stack.enter_async_context(aclosing(StoreClient(address)))
        )
        assert await asyncio.gather(one.has("shop"), other.has("shop")) == [False, False]
        assert await one.nearest("shop", EAST, 5) == []
        assert await one.missing_keys("shop", ["east"]) == ["east"]

        await one.put("shop", ["east", "north"], [EAST, NORTH])
        assert await other.nearest("shop", [1.0, 0.1], 16_000) == ["east", "north"]
        await other.put("shop", ["between", "north"], [FAR_NORTH_EAST, NORTH])
        await other.put("farm", ["hay"], [[1.0, 0.0, 0.0]])
        assert await one.nearest("shop", [1.0, 0.1], 5) == ["east", "between", "north"]
        assert await one.nearest("shop", [1.0, 1.0], 1) == ["between"]
        many = [f"key{number}" for number in range(2500)]
        assert await one.missing_keys("shop", ["hay", *many, "east"]) == ["hay", *many]

        await one.put("crowd", ["north"], [NORTH])
        await one.put("crowd", many[:300], [EAST] * 300)
        assert (await one.nearest("crowd", EAST, 400))[300:] == ["north"]

        abandoned = asyncio.create_task(one.nearest("farm", [1.0, 0.0, 0.0], 1))
        await asyncio.sleep(0)
        abandoned.cancel()
        assert await one.nearest("shop", NORTH, 1) == ["north"]

        with pytest.raises(StoreError, match=f"{address.kind.title()} at "):
            await one.put("shop", ["wrong"], [[1.0, 2.0, 3.0]])
        assert await one.missing_keys("shop", ["wrong", "east"]) == ["wrong"]
