"""Reads the MCP servers in a commit's .mcp.json, each with a digest of the files that it runs."""

import asyncio
import hashlib
import posixpath
import re
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from patchmesh_agents.extensions.claude_folder import skipping
from patchmesh_agents.extensions.frontmatter import MAX_FILE_BYTES, InvalidDefinition
from patchmesh_domain.agent.extensions import FOLDER_VARIABLES, REFERENCE, McpServer
from patchmesh_domain.text import read_text
from patchmesh_workspace.git.batch_read import MAX_BATCH_BYTES, read_files
from patchmesh_workspace.git.mirror import Mirror
from patchmesh_workspace.git.tree import Tree

MCP_FILE = ".mcp.json"
MAX_SERVERS = 20
MAX_SERVER_FILES = 1000
_WORD = re.compile(r"[^\s=;&|\"']+")


class _File(msgspec.Struct, rename="camel"):
    mcp_servers: dict[str, object]


class _Entry(msgspec.Struct):
    type: str = "stdio"
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str | int] = {}
    url: str = ""
    headers: dict[str, str] = {}
    disabled: bool = False


async def read_servers(mirror: Mirror, commit: str, notices: list[str]) -> tuple[McpServer, ...]:
    """Return the enabled servers. Problems are appended to `notices`."""
    tree = await mirror.tree(commit)
    if MCP_FILE not in tree:
        return ()
    entries: dict[str, object] = {}
    with skipping(MCP_FILE, notices):
        files = await read_files(mirror, commit, [MCP_FILE], MAX_FILE_BYTES)
        entries = _entries(files.get(MCP_FILE))
    servers: dict[str, McpServer] = {}
    for name, raw in entries.items():
        with skipping(f"the MCP server {name[:80]}", notices):
            if len(servers) >= MAX_SERVERS:
                raise InvalidDefinition(f"only the first {MAX_SERVERS} are used")
            if (server := _server(name, raw)) is None:
                continue
            if server.name in servers:
                raise InvalidDefinition(f"another one is already named {server.name}")
            servers[server.name] = await _pin(server, mirror, commit, tree)
    return tuple(servers.values())


async def server_files(mirror: Mirror, commit: str, roots: Sequence[str]) -> dict[str, bytes]:
    """Return the contents of the files and folders in `roots`, by path."""
    tree = await mirror.tree(commit)
    paths = sorted({path for root in roots for path in tree.under(root) or [root]})
    if len(paths) <= MAX_SERVER_FILES:
        contents = await read_files(mirror, commit, paths)
        if None not in contents.values():
            return {path: content or b"" for path, content in contents.items()}
    limit = f"{MAX_SERVER_FILES} files or {MAX_BATCH_BYTES // 10**6} MB"
    raise InvalidDefinition(f"the paths that it names ({', '.join(roots)}) hold over {limit}")


def _entries(content: bytes | None) -> dict[str, object]:
    if content is None:
        raise InvalidDefinition(f"it is not a file of up to {MAX_FILE_BYTES // 1000} KB")
    try:
        text = read_text(content, MCP_FILE, strict=False)
        return msgspec.json.decode(text, type=_File).mcp_servers
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidDefinition(str(error)) from None


def _server(name: str, raw: object) -> McpServer | None:
    """Validate one entry. Returns None if it is disabled."""
    try:
        entry = msgspec.convert(raw, _Entry)
    except msgspec.ValidationError as error:
        raise InvalidDefinition(str(error)) from None
    if entry.disabled:
        return None
    # Two underscores in a row end the server's part of a tool's name.
    name = re.sub("[^A-Za-z0-9-]+", "_", name).strip("_")
    if not 0 < len(name) <= 40:
        raise InvalidDefinition("its name must have from 1 to 40 letters, digits and hyphens")
    if entry.type == "stdio" and entry.command:
        env = {key: str(value) for key, value in entry.env.items()}
        return McpServer(name, (entry.command, *entry.args), env)
    if entry.type in ("http", "streamable-http") and entry.url:
        return McpServer(name, url=entry.url, headers=entry.headers)
    raise InvalidDefinition('it needs a "command", or "type": "http" and a "url"')


async def _pin(server: McpServer, mirror: Mirror, commit: str, tree: Tree) -> McpServer:
    """Add the repository files that the entry names, and their digest.

    The user's trust is granted for that digest, so it ends when one of the files changes.
    """

    def relocate(word: re.Match[str]) -> str:
        """Point an absolute path at the pinned copy, rather than at the working tree."""
        path = word[0].removeprefix(f"{mirror.repo}/")
        return f"${{PWD}}/{path}" if path != word[0] and _root(path, tree) else word[0]

    command = tuple(_WORD.sub(relocate, text) for text in server.command)
    env = {name: _WORD.sub(relocate, text) for name, text in server.env.items()}
    texts = [REFERENCE.sub(_static_value, text) for text in (*command, *env.values())]
    words = [*texts, *_WORD.findall(" ".join(texts))]
    roots = tuple(sorted({root for word in words if (root := _root(word, tree))}))
    files = await server_files(mirror, commit, roots)
    digest = await asyncio.to_thread(hashlib.sha256, msgspec.msgpack.encode(list(files.values())))
    digest.update(ascii(list(files)).encode())
    return replace(server, command=command, env=env, files=roots, digest=digest.hexdigest())


def _static_value(reference: re.Match[str]) -> str:
    """Return what a `${VARIABLE}` reference is known to be without the user's environment."""
    return "." if reference[1] in FOLDER_VARIABLES else reference[2] or reference[0]


def _root(word: str, tree: Tree) -> str | None:
    """Return the file or folder that a word names. A script brings its folder, for its imports."""
    module = word.replace(".", "/")
    for path in (posixpath.normpath(word), f"{module}.py", module):
        if tree.has_folder(path):
            return path
        if path in tree:
            return posixpath.dirname(path) or path
    return None
