"""Manages the MCP servers of one step."""

import asyncio
from importlib import import_module
from typing import TYPE_CHECKING, Any

import msgspec

from patchmesh_agents.tools.tool import ToolError, ToolOutput
from patchmesh_agents.worker.step_context import StepContext
from patchmesh_domain.agent.extensions import McpServer
from patchmesh_domain.agent.messages import ToolSpec
from patchmesh_domain.agent.roles import Role
from patchmesh_domain.task.project import Project

if TYPE_CHECKING:
    from patchmesh_agents.mcp.connection import McpConnection

MAX_TOOLS = 100  # OpenAI accepts 128, including the built-in tools
MAX_SCHEMA_BYTES = 20_000


class McpServers:
    """The servers that a role may use. Each starts on first use, and stops with the step."""

    def __init__(self, context: StepContext, project: Project, role: Role) -> None:
        self._context = context
        self._project = project
        self._role = role
        self._servers = [server for server in project.servers if role.may_reach(server.prefix)]
        self._connections: dict[str, McpConnection] = {}

    async def aclose(self) -> None:
        await asyncio.gather(*(connection.close() for connection in self._connections.values()))

    async def discover(self) -> tuple[list[ToolSpec], list[str]]:
        """Return the tools that the role may use, and a message for any that are unavailable."""
        specs: list[ToolSpec] = []
        problems = []
        for connection in [await self._connect(server) for server in self._servers]:
            try:
                await connection.ready()
                specs += [spec for spec in connection.specs if self._role.may_use(spec.name)]
            except ToolError as error:
                problems.append(str(error))
        small = [s for s in specs if len(msgspec.json.encode(s.schema)) <= MAX_SCHEMA_BYTES]
        if left_out := len(specs) - len(small[:MAX_TOOLS]):
            problems.append(f"{left_out} MCP tools are left out: too many, or too large a schema")
        return small[:MAX_TOOLS], problems

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolOutput:
        for server in self._servers:
            if name.startswith(server.prefix):
                return await (await self._connect(server)).call(name, arguments)
        raise ToolError(f"the server of {name} is no longer trusted")

    async def _connect(self, server: McpServer) -> "McpConnection":
        """Return the server's connection, starting it again if it has stopped."""
        connection = self._connections.get(server.name)
        if connection is None or connection.ended:
            # The SDK takes most of a second to load.
            module = await asyncio.to_thread(import_module, f"{__package__}.connection")
            connection = module.McpConnection(self._context, self._project, server)
            self._connections[server.name] = connection
        return connection
