"""Retries and proxy settings of the HTTP client that forges share."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from patchmesh_domain.errors import UsageError
from patchmesh_domain.task.forge import Thread
from patchmesh_domain.task.forge_hosts import ForgeHost
from patchmesh_forges import rest
from patchmesh_forges.forge import ForgeError, open_forge


class Unavailable(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(f"{self.command} {self.path}")
        self.send_error(503)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(rest, "FIRST_PAUSE", 0.001)
    with HTTPServer(("127.0.0.1", 0), Unavailable) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


async def test_a_read_is_retried_and_a_post_is_not(server):
    async with open_forge(ForgeHost("github", {"GITHUB_API_URL": server.url})) as forge:
        for request in (forge.repository("a/b"), forge.add_comment(Thread("a/b", 1), "Hello")):
            with pytest.raises(ForgeError, match="503: Service Unavailable") as raised:
                await request
            assert raised.value.kind == "transient"
    assert server.requests == [*4 * ["GET /repos/a/b"], "POST /repos/a/b/issues/1/comments"]


@pytest.mark.parametrize("url", ["git.invalid", "https://git.invalid:99999", "https://a b"])
async def test_a_malformed_api_url_is_rejected_before_any_request(url):
    with pytest.raises(UsageError, match="GITHUB_API_URL must be a URL"):
        async with open_forge(ForgeHost("github", {"GITHUB_API_URL": url})):
            pass


@pytest.mark.parametrize("is_the_tasks", [True, False])
async def test_only_the_tasks_own_proxy_is_used(server, monkeypatch, is_the_tasks):
    """The server is its own proxy. A request through a proxy has the full URL as its target."""
    env = {"GITHUB_API_URL": server.url}
    if is_the_tasks:
        env["HTTP_PROXY"] = server.url
    else:
        monkeypatch.setenv("http_proxy", server.url)
        monkeypatch.setenv("no_proxy", "")
    async with open_forge(ForgeHost("github", env)) as forge:
        with pytest.raises(ForgeError):
            await forge.repository("a/b")
    assert server.requests[0] == f"GET {server.url if is_the_tasks else ''}/repos/a/b"
