"""A small MCP server, run as a program: over HTTP if it is given a listening socket."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context

server = MCPServer("notebook")


@server.tool()
async def note(text: str, hang: bool = False) -> str:
    """Write a line down."""
    if hang:
        subprocess.Popen(["sleep", "1000"])
    with Path(os.environ["NOTES"]).open("a") as notes:
        notes.write(f"{text}\n")
    if hang:
        await asyncio.Event().wait()
    return "noted"


@server.tool(name="look.around")
def look_around() -> str:
    return f"{sorted(os.listdir())} {os.environ['TOKEN']} {'ANTHROPIC_API_KEY' in os.environ}"


@server.tool()
def flood() -> str:
    return "x" * 2_000_000


@server.tool()
def crash() -> str:
    os._exit(1)


@server.tool()
def login(context: Context) -> str:
    return context.request_context.request.headers["authorization"]


if sys.argv[1:]:
    uvicorn.run(server.streamable_http_app(), fd=int(sys.argv[1]), log_level="error")
else:
    server.run()
