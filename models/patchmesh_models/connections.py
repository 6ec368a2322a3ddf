"""The SDK clients of one process, and their connection pools."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

import httpx2

from patchmesh_models.access import ProviderCredentials
from patchmesh_models.sdks import Sdk
from patchmesh_network.client import open_client
from patchmesh_network.settings import NetworkSettings

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic
    from openai import AsyncOpenAI

MAX_CLIENTS = 32


class Connections:
    """Opens an SDK client for each set of credentials, and a pool for each network setting."""

    def __init__(self) -> None:
        self._pools: dict[NetworkSettings, httpx2.AsyncClient] = {}
        self._clients: dict[tuple[ProviderCredentials, Sdk], AsyncAnthropic | AsyncOpenAI] = {}
        self._opening = asyncio.Lock()

    async def client(self, access: ProviderCredentials, sdk: Sdk) -> AsyncAnthropic | AsyncOpenAI:
        key = (access, sdk)
        if key not in self._clients:
            async with self._opening:
                if key not in self._clients:
                    variables = access.variables
                    if (network := NetworkSettings.from_env(variables)) not in self._pools:
                        self._pools[network] = await asyncio.to_thread(open_client, network)
                    client = await asyncio.to_thread(sdk.open, variables, self._pools[network])
                    if len(self._clients) >= MAX_CLIENTS:
                        # Not closed: that would close the pool under calls in flight.
                        del self._clients[next(iter(self._clients))]
                    self._clients[key] = client
        return self._clients[key]

    async def close(self) -> None:
        pools, self._pools = self._pools, {}
        self._clients.clear()
        for pool in pools.values():
            await pool.aclose()
