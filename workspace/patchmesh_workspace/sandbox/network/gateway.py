"""Setup's way to the internet and the user's registries. Credentials stay on this side of it."""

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
from patchmesh_workspace.sandbox.network.routes import Routes
from patchmesh_workspace.sandbox.network.streams import serving
from patchmesh_workspace.sandbox.network.survey import (
    RegistryReader,
    RegistrySettings,
    understanding,
)
from patchmesh_workspace.sandbox.network.trust import trusted_certificates, verifying_context
from patchmesh_workspace.sandbox.network.upstream import Upstream
from patchmesh_workspace.sandbox.network.urls import basic

# Nothing bypasses the gateway, not even loopback: a registry may be on the host's loopback.
_NO_BYPASS = {"no_proxy": "", "NO_PROXY": ""}
_USER = "patchmesh"


Readers = Mapping[str, RegistryReader]  # by the tool's name


@dataclass(frozen=True)
class Gateway:
    variables: dict[str, str]  # to export before setup
    port: int
    refused: list[str]  # host:port, growing while the gateway is open


@asynccontextmanager
async def open_gateway(
    readers: Readers, secrets: Mapping[str, str], pid: int | None, folder: Path, folder_inside: Path
) -> AsyncIterator[Gateway]:
    """Listen in the network of the process `pid`, or with None on the host's own loopback.

    `secrets` is the user's environment. The sandbox sees `folder` as `folder_inside`.
    """
    # On the host's loopback, the machine's other users could connect.
    password = os.urandom(16).hex() if pid is None else None
    survey = RegistrySettings(secrets, folder_inside)
    proxy = await asyncio.to_thread(_prepare, readers, survey, folder, password)
    if pid is None:
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    else:
        (listener,) = await listen_inside(pid, [0])
    async with serving([listener], proxy.attend):
        port = listener.getsockname()[1]
        login = f"{_USER}:{password}@" if password else ""
        proxies = dict.fromkeys(survey.proxy_variables, f"http://{login}127.0.0.1:{port}")
        yield Gateway(survey.variables | _NO_BYPASS | proxies, port, proxy.routes.refused)


def _prepare(
    readers: Readers, survey: RegistrySettings, folder: Path, password: str | None
) -> Proxy:
    # .netrc is read last, because it adds logins to the registries that the others have found.
    for tool, read in {**readers, ".netrc": _read_netrc}.items():
        with understanding(f"a registry setting of {tool}"):
            read(survey)
    certificates = trusted_certificates(survey)
    origins = [registry.origin for registry in survey.registries]
    routes = Routes(origins, Upstream(survey), verifying_context(certificates))
    private = [registry.origin for registry in survey.registries if registry.authorization]
    tls = None
    if hosts := {origin.host for origin in private if origin.scheme == "https"}:
        from patchmesh_workspace.sandbox.network.authority import certify

        authority, tls = certify(hosts)
        certificates.append(authority)
    if certificates:
        survey.files["ca.pem"] = "\n".join([*certificates, ""])
        survey.variables |= dict.fromkeys(survey.ca_variables, str(survey.folder_inside / "ca.pem"))
    for name, content in survey.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    login = basic(_USER, password) if password else None
    return Proxy(routes, survey.registries, survey.safe_headers, tls, login)


def _read_netrc(survey: RegistrySettings) -> None:
    path = survey.path("NETRC", survey.home / ".netrc")
    try:
        logins = netrc(path).hosts if path.is_absolute() else {}
    except (OSError, UnicodeError, NetrcParseError):
        return  # as pip and Go do; the registry then says that it wants a password
    for number, registry in enumerate(survey.registries):
        login = logins.get(registry.origin.endpoint) or logins.get(registry.origin.host)
        if login and not registry.authorization:
            user, _, password = login
            survey.registries[number] = registry._replace(authorization=basic(user, password or ""))
