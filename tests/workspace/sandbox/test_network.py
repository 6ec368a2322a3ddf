"""What gets out of a real sandbox, against servers of the tests' own on loopback."""

import asyncio
import io
import json
import shlex
import socket
import ssl
import tarfile
import threading
import zipfile
from base64 import b64encode
from contextlib import ExitStack, asynccontextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_network import addresses
from patchmesh_workspace.ecosystems.catalog import merge
from patchmesh_workspace.sandbox.network import routes, streams
from patchmesh_workspace.sandbox.network.authority import certify
from patchmesh_workspace.sandbox.network.gateway import open_gateway
from patchmesh_workspace.sandbox.network.listeners import forward_ports, listen_inside
from patchmesh_workspace.sandbox.network.urls import parse_url

READERS = merge(lambda e: e.registry_readers)
PASSWORD = "correct-horse-battery"
ENCODED = b64encode(f"ada:{PASSWORD}".encode()).decode()
LOGIN = f"Basic {ENCODED}"
# What a hostile install script would gather.
SNOOP = "(env; cat /proc/*/environ /tmp/gateway/* ~/.npmrc ~/.netrc; curl -si {url}) >/tmp/loot; :"


class Pages(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.seen.append(self)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        page = self.server.pages.get(self.path)
        if self.server.private and self.headers["Authorization"] != LOGIN:
            self.answer(401)
        elif isinstance(page, str):
            self.answer(302, Location=page)
        else:
            self.answer(200 if page else 404, page or b"", **{"Set-Cookie": f"id={PASSWORD}"})

    do_HEAD = do_PUT = do_CONNECT = do_GET

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Type": "text/html", **headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)
        self.close_connection |= self.path == "/last"

    def log_message(self, *_):
        pass


@pytest.fixture
def user(tmp_path):
    (tmp_path / "user").mkdir()
    return {"HOME": str(tmp_path / "user"), "PIP_CONFIG_FILE": "/dev/null"}


@pytest.fixture
def serve(user, tmp_path):
    def start(scheme="http", private=False):
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Pages))
        server.pages, server.seen, server.private = {"/": b"hello"}, [], private
        server.place = f"localhost:{server.server_port}"
        server.url = f"{scheme}://{server.place}"
        server.login_url = f"{scheme}://ada:{PASSWORD}@{server.place}"
        if scheme == "https":
            authority, context = certify(["localhost"])
            server.socket = context.wrap_socket(server.socket, server_side=True)
            (tmp_path / "company.pem").write_text(authority)
            user["SSL_CERT_FILE"] = str(tmp_path / "company.pem")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        stack.callback(server.shutdown)
        return server

    with ExitStack() as stack:
        yield start


@pytest.fixture
async def checkout(workspace, repo):
    async with workspace.checkout(repo.project(), repo.head) as checkout:
        yield checkout


@pytest.fixture
def setup(checkout, user):
    """Runs a command as setup would, and returns its output."""

    async def run(command, needs="curl"):
        if (await checkout.run(needs + " --version", 30)).exit_code:
            pytest.skip(f"needs {needs}")
        folders = checkout.tmp / "gateway", checkout.tmp_inside / "gateway"
        async with open_gateway(READERS, user, checkout.pid, *folders) as run.gateway:
            variables = shlex.join(f"{k}={v}" for k, v in run.gateway.variables.items())
            script = f"cd /tmp; unset npm_config_offline; export {variables}; {command}"
            return (await checkout.run(script, 60)).text

    return run


@pytest.fixture
def client(user, tmp_path):
    """A bare connection to a gateway on the host, and the header with its password."""

    @asynccontextmanager
    async def connect():
        async with open_gateway(READERS, user, None, tmp_path / "out", tmp_path / "out") as gateway:
            login = parse_url(gateway.variables["https_proxy"]).authorization
            reader, writer = await asyncio.open_connection("127.0.0.1", gateway.port)

            async def ask(line, *headers, login=login):
                lines = [f"{line} HTTP/1.1", "Host: x", f"Proxy-Authorization: {login}", *headers]
                writer.write("\r\n".join([*lines, "", ""]).encode())
                return int((await reader.readuntil(b"\r\n\r\n")).split()[1])

            ask.reader, ask.writer, ask.gateway = reader, writer, gateway
            yield ask
            writer.close()

    return connect


def tarball(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


def wheel():
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("inhouse.py", "print('from the private index')")
        info = "inhouse-1.0.dist-info"
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: inhouse\nVersion: 1.0")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr(f"{info}/RECORD", "")
    return packed.getvalue()


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_pip_installs_a_private_package(setup, serve, user, scheme):
    index = serve(scheme, private=True)
    file = "/team/files/inhouse-1.0-py3-none-any.whl"
    index.pages |= {"/team/simple/inhouse/": f'<a href="{file}">x</a>'.encode(), file: wheel()}
    user["PIP_INDEX_URL"] = f"{index.login_url}/team/simple"
    user["PIP_FIND_LINKS"] = "/wheels/that/the/sandbox/lacks"
    pip = "/usr/bin/python3 -m pip"
    install = f"{pip} install --disable-pip-version-check --target out inhouse"
    assert "from the private index" in await setup(f"{install} && python3 out/inhouse.py", pip)


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_an_install_script_finds_no_password(setup, serve, user, checkout, scheme):
    registry = serve(scheme, private=True)
    url = f"{registry.url}/npm/@acme%2flib"
    manifest = {"name": "@acme/lib", "version": "1.0.0"}
    manifest["scripts"] = {"postinstall": SNOOP.format(url=url)}
    version = {**manifest, "dist": {"tarball": f"{registry.url}/npm/lib.tgz"}}
    listing = {"name": "@acme/lib", "versions": {"1.0.0": version}}
    registry.pages["/npm/@acme%2flib"] = json.dumps(listing).encode()
    registry.pages["/npm/lib.tgz"] = tarball({"package/package.json": json.dumps(manifest)})
    user["TOKEN"] = ENCODED
    Path(user["HOME"], ".npmrc").write_text(
        f"@acme:registry={registry.url}/npm/\n//{registry.place}/npm/:_auth=${{TOKEN}}\n"
    )
    assert "added 1 package" in await setup("npm install --no-audit @acme/lib", "npm")
    loot = (checkout.tmp / "loot").read_text(errors="replace")  # Java's trust store is binary
    for found in ("https_proxy=", "BEGIN CERTIFICATE", '"dist": {"tarball"'):
        assert found in loot
    for hidden in (PASSWORD, ENCODED, "PRIVATE KEY"):
        assert hidden not in loot
    assert f"{registry.url}/npm/lib.tgz" in (checkout.tmp / "package-lock.json").read_text()


async def test_a_listener_that_is_no_registry_is_refused(setup, serve, user):
    registry, other = serve(), serve()
    user["PIP_INDEX_URL"] = registry.url
    places = [f"127.0.0.1:{other.server_port}", other.place]
    urls = " ".join(f"http://{place}/" for place in places)
    said = await setup(f"curl -sS {urls}; curl -sS --proxytunnel {urls}; curl -s {registry.url}")
    assert said.count("is local or private") == 2
    assert said.count("403") == 2
    assert said.endswith("hello")
    assert setup.gateway.refused == places
    assert not other.seen


async def test_credentials_only_read_and_only_from_their_registry(setup, serve, user):
    registry, mirror = serve("https"), serve()
    registry.pages["/team/moved"] = f"{mirror.url}/team/"
    user |= {"PIP_INDEX_URL": f"{registry.login_url}/team/", "PIP_EXTRA_INDEX_URL": mirror.url}
    await setup(
        f"cd /; u={registry.url}; curl -X PUT -d new $u/team/a; curl --path-as-is $u/team/../b; "
        "curl -L -H 'Host: other.example.com' -H 'X-HTTP-Method-Override: DELETE' $u/team/moved"
    )
    published, walked, moved = registry.seen
    assert [seen.headers["Authorization"] for seen in registry.seen] == [None, None, LOGIN]
    assert (published.body, walked.path) == (b"new", "/team/../b")
    assert moved.headers["Host"] == registry.place
    assert "X-HTTP-Method-Override" not in moved.headers
    assert [seen.headers["Authorization"] for seen in mirror.seen] == [None]


async def test_a_server_that_cannot_be_verified_gets_no_password(setup, serve, user):
    registry = serve("https")
    del user["SSL_CERT_FILE"]
    user["PIP_INDEX_URL"] = registry.login_url
    assert "certificate verify failed" in await setup(f"curl -sS {registry.url}")
    assert not registry.seen


async def test_a_registry_without_credentials_is_a_blind_tunnel(client, serve, user):
    registry = serve("https")
    registry.pages["/big"] = big = bytes(range(256)) * 40_000
    user["PIP_INDEX_URL"] = registry.url
    async with client() as ask:
        assert await ask(f"CONNECT {registry.place}") == 200
        only_the_real_one = ssl.create_default_context(cafile=user["SSL_CERT_FILE"])
        await ask.writer.start_tls(only_the_real_one, server_hostname="localhost")
        assert await ask("GET /big") == 200
        assert await ask.reader.readexactly(len(big)) == big


async def test_on_the_hosts_loopback_it_wants_its_password(client, serve, user):
    registry = serve()
    user["PIP_INDEX_URL"] = registry.login_url
    async with client() as ask:
        assert await ask(f"GET {registry.url}/", login=LOGIN) == 407
    assert not registry.seen
    async with client() as ask:
        assert await ask(f"GET {registry.url}/") == 200
    assert "Proxy-Authorization" not in registry.seen[0].headers


async def test_a_connection_is_kept_until_the_server_closes_it(client, serve, user):
    registry = serve()
    user["PIP_INDEX_URL"] = registry.url
    async with client() as ask:
        for path in ("first", "last", "again"):
            assert await ask(f"GET {registry.url}/{path}") == 404
    first, last, again = (seen.client_address for seen in registry.seen)
    assert first == last != again


@pytest.mark.parametrize(
    "request_", [["GET /"], ["CONNECT localhost:x"], ["GET ftp://x/"], ["GET /", "X: " * 70_000]]
)
async def test_a_malformed_request_is_declined(client, request_):
    async with client() as ask:
        assert await ask(*request_) == 400


async def test_the_users_own_proxy_is_used_and_its_password_stays_outside(client, serve, user):
    theirs = serve()
    user |= {"http_proxy": theirs.login_url, "HTTPS_PROXY": theirs.login_url}
    user["PIP_EXTRA_INDEX_URL"] = "http://pkgs.example.com https://pkgs.example.com"
    async with client() as ask:
        assert await ask("GET http://pkgs.example.com/a?b") == 404
        assert await ask("CONNECT pkgs.example.com:443") == 502
        assert b"your proxy answered 404" in await ask.reader.read()
        assert PASSWORD not in str(ask.gateway.variables)
    assert theirs.seen[0].headers["Proxy-Authorization"] == LOGIN
    assert [seen.path for seen in theirs.seen] == [
        "http://pkgs.example.com/a?b",
        "pkgs.example.com:443",
    ]


async def test_a_name_is_looked_up_once(client, serve, monkeypatch):
    server, lookups = serve(), []

    async def resolve(host, port):
        lookups.append(host)
        return ["127.0.0.1"]

    monkeypatch.setattr(addresses, "resolve", resolve)
    monkeypatch.setattr(routes, "is_local", lambda *_, **__: False)
    async with client() as ask:
        assert await ask(f"GET http://nowhere.invalid:{server.server_port}/") == 200
    assert lookups == ["nowhere.invalid"]


async def test_a_granted_port_leads_to_the_host_and_can_be_half_closed(checkout):
    async def shout(stream):
        await stream.send((await stream.reader.read()).upper())

    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    code = (
        f"import socket; s = socket.create_connection(('127.0.0.1', {port})); "
        "s.send(b'quiet'); s.shutdown(socket.SHUT_WR); print(s.makefile().read())"
    )
    async with streams.serving([listener], shout):
        async with forward_ports(checkout.pid, [port]):
            assert (await checkout.run(f'python3 -S -c "{code}"', 10)).text == "QUIET\n"
        assert "refused" in (await checkout.run(f'python3 -c "{code}"', 10)).text


async def test_forwarded_connections_end_with_the_grant(checkout):
    accepted = asyncio.Queue()
    async with await asyncio.start_server(lambda *s: accepted.put_nowait(s), "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        async with forward_ports(checkout.pid, [port]):
            reading = asyncio.create_task(checkout.run(f"cat </dev/tcp/127.0.0.1/{port}", 20))
            reader, writer = await accepted.get()
        assert await reader.read() == b""
        assert (await reading).cut_short is None
        writer.close()


async def test_connections_beyond_the_limit_wait_their_turn(monkeypatch):
    monkeypatch.setattr(streams, "MAX_CONNECTIONS", 1)
    events = []

    async def echo(stream):
        events.append("open")
        while line := await stream.reader.readline():
            await stream.send(line)
        events.append("close")

    listener = socket.create_server(("127.0.0.1", 0))
    async with streams.serving([listener], echo):
        both = [await streams.connect(["127.0.0.1"], listener.getsockname()[1]) for _ in range(2)]
        for stream in both:
            await stream.send(b"ping\n")
            await stream.reader.readline()
            await stream.close()
    assert events[:3] == ["open", "close", "open"]


async def test_a_port_that_is_taken_inside_is_reported(checkout):
    (listener,) = await listen_inside(checkout.pid, [0])
    with listener, pytest.raises(EnvironmentProblem, match="already in use"):
        await listen_inside(checkout.pid, [listener.getsockname()[1]])
