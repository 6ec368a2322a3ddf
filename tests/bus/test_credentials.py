"""Logins and TLS, against real servers that demand them."""

import base64
import json
import os
from contextlib import asynccontextmanager

import nkeys
import pytest

from patchmesh.local.child_process import ChildProcess
from patchmesh.local.programs import require_program
from patchmesh.local.servers import claim_port, is_listening
from patchmesh_bus.bus import open_bus
from patchmesh_bus.connections import RedisStore, connect_nats
from patchmesh_bus.credentials import without_login
from patchmesh_domain.errors import UsageError
from tests.deploy.files import run
from tests.support import until

SECRET = "s3cr/t@with,all:sorts"


@asynccontextmanager
async def server(folder, program, config):
    with claim_port() as claim:
        port = claim.getsockname()[1]
        path = folder / f"{program}.conf"
        path.write_text(config.replace("PORT", str(port)))
        flag = ["-a", "127.0.0.1", "-p", str(port), "-c"] * (program == "nats-server")
        child = ChildProcess(program, [require_program(program), *flag, str(path)], {})
        try:
            await until(lambda: child.deaths or is_listening(port))
            yield f"127.0.0.1:{port}"
        finally:
            await child.stop()


def certificate(folder, name):
    """It is its own authority."""
    cert, key = folder / f"{name}.pem", folder / f"{name}.key"
    command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    about = ("-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1")
    files = ("-out", cert, "-keyout", key)
    run("openssl", *command.split(), *about, *files)
    return str(cert), str(key)


async def log_in(url):
    if url.startswith("redis"):
        store = RedisStore(url)
        try:
            return await store.require_reachable()
        finally:
            await store.close()
    client = await connect_nats(url)
    await client.flush()
    return await client.close()


async def refusal(url):
    with pytest.raises(UsageError) as raised:
        await log_in(url)
    assert "s3cr" not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize("kind", ["NATS", "REDIS"])
async def test_a_password_an_own_authority_and_a_client_certificate(tmp_path, monkeypatch, kind):
    (cert, key), (own_cert, own_key) = (certificate(tmp_path, n) for n in ("server", "client"))
    program, scheme, config = {
        "NATS": (
            "nats-server",
            "tls",
            f'authorization {{ user: me, password: "{SECRET}" }}\ntls {{ cert_file: "{cert}", '
            f'key_file: "{key}", ca_file: "{own_cert}", verify: true }}',
        ),
        "REDIS": (
            "redis-server",
            "rediss",
            f'bind 127.0.0.1\nport 0\ntls-port PORT\nsave ""\ntls-cert-file {cert}\n'
            f"tls-key-file {key}\ntls-ca-cert-file {own_cert}\n"
            f"user default off\nuser me on >{SECRET} ~* +@all",
        ),
    }[kind]
    (tmp_path / "password").write_text(f"\ufeff{SECRET}\r\n")
    right = {"USER": "me", "PASSWORD_FILE": str(tmp_path / "password")}
    right |= {"CA": cert, "CERT": own_cert, "KEY": own_key}

    def choose(**changed):
        for name, value in ({"PASSWORD": ""} | right | changed).items():
            monkeypatch.setenv(f"PATCHMESH_{kind}_{name}", value)

    async with server(tmp_path, program, config) as address:
        url = f"{scheme}://{address}"
        choose()
        await log_in(url)
        choose(CA=own_cert)
        assert "certificate verify failed" in await refusal(url)
        choose(CERT="", KEY="")
        assert f"at {url}: " in await refusal(url)
        choose(PASSWORD_FILE="", PASSWORD="s3cr-but-wrong")
        assert "Authorization" in (said := await refusal(url)) or "password" in said
        for name in ("PASSWORD_FILE", "CA", "KEY"):
            choose(**{name: str(tmp_path / "nothing")})
            assert f"PATCHMESH_{kind}_{name}" in await refusal(url)


async def test_no_password_is_sent_in_the_clear_once_tls_is_set(tmp_path, servers, monkeypatch):
    for kind in ("NATS", "REDIS"):
        monkeypatch.setenv(f"PATCHMESH_{kind}_CA", certificate(tmp_path, kind)[0])
    assert "secure connection" in await refusal(servers.nats_url)
    assert "rediss://" in await refusal(servers.redis_url)


async def test_a_token_and_a_list_of_servers_of_which_one_is_down(tmp_path, monkeypatch):
    monkeypatch.setenv("PATCHMESH_NATS_TOKEN", SECRET)
    async with server(tmp_path, "nats-server", f'authorization {{ token: "{SECRET}" }}') as address:
        with claim_port() as down:
            await log_in(f"nats://127.0.0.1:{down.getsockname()[1]}, nats://{address},")
        with pytest.raises(UsageError, match="JetStream off"):
            await open_bus(f"nats://{address}", "").__aenter__()


def jwt(signer, subject, kind, **claims):
    def part(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    body = {"iss": signer.public_key.decode(), "sub": subject.public_key.decode()}
    body["nats"] = {"type": kind, "version": 2, **claims}
    head = {"typ": "JWT", "alg": "ed25519-nkey"}
    signed = b".".join(part(json.dumps(piece).encode()) for piece in (head, body))
    return (signed + b"." + part(signer.sign(signed))).decode()


async def test_a_creds_file(tmp_path, monkeypatch):
    kinds = (nkeys.PREFIX_BYTE_OPERATOR, nkeys.PREFIX_BYTE_ACCOUNT, nkeys.PREFIX_BYTE_USER)
    operator, account, user = (nkeys.from_seed(nkeys.encode_seed(os.urandom(32), k)) for k in kinds)
    free = {"subs": -1, "data": -1, "payload": -1}
    limits = free | {"conn": -1, "wildcards": True}
    config = (
        f"operator: {jwt(operator, operator, 'operator')}\nresolver: MEMORY\nresolver_preload: "
        f"{{ {account.public_key.decode()}: {jwt(operator, account, 'account', limits=limits)} }}"
    )
    blocks = {"NATS USER JWT": jwt(account, user, "user", **free)}
    blocks["USER NKEY SEED"] = user.seed.decode()
    text = "".join(f"-----BEGIN {k}-----\n{v}\n------END {k}------\n\n" for k, v in blocks.items())
    async with server(tmp_path, "nats-server", config) as address:
        assert "Authorization" in await refusal(f"nats://{address}")
        monkeypatch.setenv("PATCHMESH_NATS_CREDS", str(creds := tmp_path / "user.creds"))
        for saved in (text, "\ufeff" + text.replace("\n", "\r\n")):
            creds.write_bytes(saved.encode())
            await log_in(f"nats://{address}")
        for broken in (text[:60], text.replace(user.seed.decode(), "s3cr")):
            creds.write_text(broken)
            assert "PATCHMESH_NATS_CREDS" in await refusal(f"nats://{address}")


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        (f"nats://me:{SECRET}@a:1,nats://me:{SECRET}@b:2", "nats://a:1,nats://b:2"),
        (f"me:{SECRET}@a:1", "a:1"),
        (f"redis://a/0?password={SECRET}", "redis://a/0"),
        ("nats://a,nats://b", "nats://a,nats://b"),
    ],
)
def test_an_address_is_shown_without_its_login(url, shown):
    assert without_login(url) == shown
