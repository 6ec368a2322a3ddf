"""The gateway: an HTTP proxy through which setup reaches the internet and the user's registries.

It runs in the worker and adds credentials to requests there, so they never enter the sandbox.
"""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from netrc import NetrcParseError, netrc
from pathlib import Path

from patchmesh_workspace.sandbox.network.listeners import listen_inside
from patchmesh_workspace.sandbox.network.proxy import Proxy
from patchmesh_workspace.sandbox.network.registry_settings import RegistryReader, RegistrySettings
from patchmesh_workspace.sandbox.network.routes import Routes
from patchmesh_workspace.sandbox.network.streams import serving
from patchmesh_workspace.sandbox.network.trust import (
    java_trust_store,
    trusted_certificates,
    verifying_context,
)
from patchmesh_workspace.sandbox.network.urls import basic

# Nothing bypasses the gateway, not even loopback: a registry may be on the host's loopback.
_NO_BYPASS = {"no_proxy": "", "NO_PROXY": ""}
_USER = "patchmesh"


Readers = Mapping[str, RegistryReader]  # by the tool's name


@dataclass(frozen=True)
class Gateway:
    """A running gateway."""

    variables: dict[str, str]  # to export before setup
    port: int
    refused: list[str]  # each refused host:port, appended to while the gateway is open


@asynccontextmanager
async def open_gateway(
    readers: Readers, secrets: Mapping[str, str], pid: int | None, folder: Path, folder_inside: Path
) -> AsyncIterator[Gateway]:
    """Run a gateway in the network namespace of `pid`, or on the host's loopback if that is None.

    `secrets` is the user's environment. Settings files for the sandbox are written to `folder`,
    which the sandbox sees as `folder_inside`.
    """
    # On the host's loopback, the machine's other users could connect, so require a password.
    password = os.urandom(16).hex() if pid is None else None
    settings = RegistrySettings(secrets, folder_inside)
    if pid is None:
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    else:
        (listener,) = await listen_inside(pid, [0])
    port = listener.getsockname()[1]
    settings.port, settings.login = str(port), (_USER, password) if password else None
    try:
        proxy = await asyncio.to_thread(_prepare, readers, settings, folder, password)
    except BaseException:
        listener.close()
        raise
    async with serving([listener], proxy.handle):
        login = f"{_USER}:{password}@" if password else ""
        proxies = dict.fromkeys(settings.proxy_variables, f"http://{login}127.0.0.1:{port}")
        yield Gateway(settings.variables | _NO_BYPASS | proxies, port, proxy.routes.refused)


def _prepare(
    readers: Readers, settings: RegistrySettings, folder: Path, password: str | None
) -> Proxy:
    """Read the user's settings, write the sandbox's versions to `folder`, and return the proxy."""
    # .netrc is read last, because it adds logins to the registries that the others have found.
    settings.run_readers({**readers, ".netrc": _read_netrc})
    certificates = trusted_certificates(settings)
    routes = Routes(settings, verifying_context(certificates))
    private = [registry.origin for registry in settings.registries if registry.authorization]
    tls = None
    if hosts := {origin.host for origin in private if origin.scheme == "https"}:
        from patchmesh_workspace.sandbox.network.authority import certify

        authority, tls = certify(hosts)
        certificates.append(authority)
    if certificates:
        settings.files["ca.pem"] = "\n".join([*certificates, ""])
        bundle = str(settings.folder_inside / "ca.pem")
        settings.variables |= dict.fromkeys(settings.ca_variables, bundle)
    for name, content in settings.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    (folder / settings.java_trust_store.name).write_bytes(java_trust_store(certificates))
    login = basic(_USER, password) if password else None
    return Proxy(routes, settings.registries, settings.safe_headers, tls, login)


def _read_netrc(settings: RegistrySettings) -> None:
    """Add logins from .netrc, but only to configured registries: it also holds git tokens."""
    path = settings.path("NETRC", settings.home / ".netrc")
    try:
        logins = netrc(path).hosts if path.is_absolute() else {}
    except (OSError, UnicodeError, NetrcParseError):
        return  # ignore it, as pip and Go do; the registry will then report the missing login
    for number, registry in enumerate(settings.registries):
        login = logins.get(registry.origin.endpoint) or logins.get(registry.origin.host)
        if login and not registry.authorization:
            authorization = basic(login[0], login[2] or "")  # the user and the password
            settings.registries[number] = registry._replace(authorization=authorization)
