"""Setup's way to the internet and the user's registries. Credentials stay on this side of it."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from patchmesh_workspace.sandbox.network.listeners import listen_inside
from patchmesh_workspace.sandbox.network.proxy import Proxy
from patchmesh_workspace.sandbox.network.readers import cargo, go, netrc, node, python
from patchmesh_workspace.sandbox.network.routes import Routes
from patchmesh_workspace.sandbox.network.streams import serving
from patchmesh_workspace.sandbox.network.survey import RegistrySettings, understanding
from patchmesh_workspace.sandbox.network.trust import (
    CA_VARIABLES,
    trusted_certificates,
    verifying_context,
)
from patchmesh_workspace.sandbox.network.upstream import Upstream
from patchmesh_workspace.sandbox.network.urls import basic

_READERS = {
    "pip": python.read_pip,
    "uv": python.read_uv,
    "Poetry": python.read_poetry,
    "npm": node.read_npm,
    "Yarn": node.read_yarn,
    "Corepack": node.read_corepack,
    "Go": go.read_go,
    "Cargo": cargo.read_cargo,
    ".netrc": netrc.read_netrc,  # last: it completes what the others have found
}
_PROXY_VARIABLES = (
    *("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY", "PIP_PROXY", "CARGO_HTTP_PROXY"),
    *("npm_config_proxy", "npm_config_https_proxy", "YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"),
)
# No exceptions, not even loopback: a registry may be on the host's.
_FIXED = {"no_proxy": "", "NO_PROXY": "", "NODE_USE_ENV_PROXY": "1"}
_USER = "patchmesh"


@dataclass(frozen=True)
class Gateway:
    variables: dict[str, str]  # to export before setup
    port: int
    refused: list[str]  # host:port, growing while the gateway is open


@asynccontextmanager
async def open_gateway(
    pid: int | None, secrets: Mapping[str, str], folder: Path, folder_inside: Path
) -> AsyncIterator[Gateway]:
    """Listen in the network of the process `pid`, or with None on the host's own loopback.

    `secrets` is the user's environment. The sandbox sees `folder` as `folder_inside`.
    """
    # On the host's loopback, the machine's other users could connect.
    password = os.urandom(16).hex() if pid is None else None
    proxy, variables = await asyncio.to_thread(_prepare, secrets, folder, folder_inside, password)
    if pid is None:
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    else:
        (listener,) = await listen_inside(pid, [0])
    async with serving([listener], proxy.attend):
        port = listener.getsockname()[1]
        login = f"{_USER}:{password}@" if password else ""
        variables |= _FIXED | dict.fromkeys(_PROXY_VARIABLES, f"http://{login}127.0.0.1:{port}")
        yield Gateway(variables, port, proxy.routes.refused)


def _prepare(
    secrets: Mapping[str, str], folder: Path, folder_inside: Path, password: str | None
) -> tuple[Proxy, dict[str, str]]:
    survey = RegistrySettings(secrets, folder_inside)
    for tool, read in _READERS.items():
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
        survey.variables |= dict.fromkeys(CA_VARIABLES, str(folder_inside / "ca.pem"))
    for name, content in survey.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    login = basic(_USER, password) if password else None
    return Proxy(routes, survey.registries, tls, login), survey.variables
