"""The limits and address checks of a download, against listeners on loopback."""

import asyncio
import gzip
import logging
import socket
import tracemalloc

import pytest

from patchmesh_agents.knowledge import download as module
from patchmesh_agents.knowledge.download import Unreachable, download
from patchmesh_network import addresses
from patchmesh_workspace.sandbox.network.authority import certify
from tests.agents.knowledge.web import PUBLIC, page, redirect, serving


@pytest.fixture
def dns(monkeypatch):
    """The only names that resolve."""
    records = {}

    async def resolve(host, port):
        if host not in records:
            raise socket.gaierror
        return records[host]

    monkeypatch.setattr(addresses, "resolve", resolve)
    return records


async def test_https_goes_to_the_checked_address_and_verifies_the_name(internet, dns, tmp_path):
    authority, context = certify(["docs.test"])
    (tmp_path / "ca.pem").write_text(authority)
    environment = {"REQUESTS_CA_BUNDLE": str(tmp_path / "ca.pem")}
    dns["docs.test"] = dns["other.test"] = ["127.0.0.1", PUBLIC]
    with serving(PUBLIC, tls=context) as site, serving(port=site.server_port) as private:
        site.pages["/"], port = page("Hello"), site.server_port
        assert (await download(f"https://docs.test:{port}", environment, limit=9)).body == b"Hello"
        with pytest.raises(Unreachable, match="certificate"):
            await download(f"https://other.test:{port}", environment, limit=9)
    assert [seen.headers["Host"] for seen in site.seen] == [f"docs.test:{port}"]
    assert not private.seen


async def test_the_next_address_is_tried_when_one_refuses(internet, dns):
    internet.pages["/"] = page("Hello")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", internet.server_port))
        dns["docs.test"] = ["127.0.0.1", PUBLIC]
        url = f"http://docs.test:{internet.server_port}"
        assert (await download(url, {}, limit=9, trusted=True)).body == b"Hello"


async def test_a_proxy_is_asked_only_for_public_hosts(intranet, internet, dns):
    intranet.pages["/"] = page("Hello")
    environment = {"http_proxy": intranet.url.replace("//", "//ada:pw@")}
    dns.update({"public.test": [PUBLIC], "mixed.test": [PUBLIC, "127.0.0.1"]})
    for host in ("mixed.test", "wiki", "wiki.local"):
        with pytest.raises(Unreachable, match="local or private"):
            await download(f"http://{host}/", environment, limit=9)
    allowed = ["http://public.test/", "http://known-to-the-proxy.test/"]
    for url in allowed:
        await download(url, environment, limit=9)
    assert [seen.path for seen in intranet.seen] == allowed
    assert intranet.seen[0].headers["Proxy-Authorization"] == "Basic YWRhOnB3"


async def test_compression_cannot_get_around_the_size_limit(intranet):
    packed = gzip.compress(bytes(50 << 20), 1)
    intranet.pages = {
        "/once": page(packed, **{"Content-Encoding": "gzip"}),
        "/twice": page(gzip.compress(packed), **{"Content-Encoding": "gzip, gzip"}),
    }
    with pytest.raises(Unreachable, match="more than once"):
        await download(f"{intranet.url}/twice", {}, limit=10, trusted=True)
    tracemalloc.start()
    try:
        assert len((await download(f"{intranet.url}/once", {}, limit=10, trusted=True)).body) == 11
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


async def test_a_response_that_never_ends_times_out(monkeypatch):
    async def stall(reader, writer):
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nHel")
        await reader.read()
        writer.close()

    monkeypatch.setattr(module, "_TIMEOUT_SECONDS", 0.3)
    async with await asyncio.start_server(stall, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with pytest.raises(Unreachable, match="in time"):
            await download(url, {}, limit=9, trusted=True)


async def test_a_key_reaches_no_other_origin_no_error_and_no_log(intranet, internet, caplog):
    caplog.set_level(logging.INFO)
    intranet.pages["/"] = redirect(internet.url)
    url, key = f"{intranet.url}/?key=secret", {"Authorization": "secret"}
    assert (await download(url, {}, limit=9, trusted=True, headers=key, body=b"{}")).status == 302
    assert not internet.seen
    with pytest.raises(Unreachable) as bad_header:
        await download(url, {}, limit=9, trusted=True, headers={"Authorization": "secret\n"})
    with pytest.raises(Unreachable, match="proxy") as bad_proxy:
        await download("http://a.test", {"http_proxy": "x://a:secret@b"}, limit=9, trusted=True)
    assert "secret" not in f"{bad_header.value} {bad_proxy.value} {caplog.text}"
