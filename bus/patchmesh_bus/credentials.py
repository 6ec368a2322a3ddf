"""Login and TLS options for NATS and Redis, from environment variables or the files they name.

A login in the URL takes precedence.
"""

import re
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nats.aio.client import RawCredentials

from patchmesh_domain.errors import UsageError
from patchmesh_domain.text import read_text

_MAX_BYTES = 64 * 1024
_CREDS = re.compile(r"USER JWT-+\s+(\S+)\s.*?NKEY SEED-+\s+(SU[A-Z2-7]{56})\s", re.DOTALL)


def nats_options(url: str, env: Mapping[str, str]) -> dict[str, Any]:
    options: dict[str, Any] = {"tls": _tls("PATCHMESH_NATS", env)}
    if "@" in url:
        return options
    user, password, token = (
        _secret(f"PATCHMESH_NATS_{name}", env) for name in ("USER", "PASSWORD", "TOKEN")
    )
    if bool(user) != bool(password):
        raise UsageError("set both PATCHMESH_NATS_USER and PATCHMESH_NATS_PASSWORD, or neither")
    if env.get(name := "PATCHMESH_NATS_CREDS"):
        # Parse the file here: nats-py's parser loops forever on a file that lacks a part.
        if not (match := _CREDS.search(_read(name, env))):
            raise UsageError(f"the file that {name} names lacks a user's JWT or seed")
        options["user_credentials"] = RawCredentials(
            f"-----BEGIN NATS USER JWT-----\n{match[1]}\n"
            f"-----BEGIN USER NKEY SEED-----\n{match[2]}\n"
        )
    return options | {"user": user, "password": password, "token": token}


def redis_options(url: str, env: Mapping[str, str]) -> dict[str, Any]:
    options = {
        "username": _secret("PATCHMESH_REDIS_USER", env),
        "password": _secret("PATCHMESH_REDIS_PASSWORD", env),
    }
    if _tls("PATCHMESH_REDIS", env) is None:
        return options
    if not url.startswith("rediss://"):
        raise UsageError("Redis has TLS settings, so its URL must start with rediss://")
    files = {"ssl_ca_certs": "CA", "ssl_certfile": "CERT", "ssl_keyfile": "KEY"}
    return options | {k: env.get(f"PATCHMESH_REDIS_{name}") or None for k, name in files.items()}


def without_login(url: str) -> str:
    """Return a URL, or a list of them, without its login or query, even if it is malformed."""
    url = re.sub(r"\?\w+=.*", "", url, flags=re.DOTALL)
    scheme, colon, _ = url.partition("://")
    start = f"{scheme}://" if colon and scheme.isalnum() else ""
    hosts = [part.rpartition("@")[2] for part in url.split(f",{start}" if start else "\0")]
    return ",".join(start + host.removeprefix(start) for host in hosts)


def _secret(name: str, env: Mapping[str, str]) -> str | None:
    if not env.get(f"{name}_FILE"):
        return env.get(name) or None
    if env.get(name):
        raise UsageError(f"set {name} or {name}_FILE, not both")
    if not (value := _read(f"{name}_FILE", env).strip()):
        raise UsageError(f"the file that {name}_FILE names is empty")
    return value


def _read(name: str, env: Mapping[str, str]) -> str:
    try:
        with Path(env[name]).open("rb") as file:
            return read_text(file.read(_MAX_BYTES), name)
    except OSError as error:
        raise UsageError(f"cannot read the file that {name} names: {error.strerror}") from None


def _tls(prefix: str, env: Mapping[str, str]) -> ssl.SSLContext | None:
    ca, cert, key = (env.get(f"{prefix}_{name}") or None for name in ("CA", "CERT", "KEY"))
    if key and not cert:
        raise UsageError(f"{prefix}_KEY is set; set {prefix}_CERT too")
    if not (ca or cert):
        return None
    names = f"{prefix}_CA"
    try:
        context = ssl.create_default_context(cafile=ca)
        if cert:
            names = f"{prefix}_CERT and {prefix}_KEY"
            context.load_cert_chain(cert, key, password="")  # never prompt for a password
    except OSError as error:
        raise UsageError(f"cannot load {names}: {error.strerror}") from None
    return context
