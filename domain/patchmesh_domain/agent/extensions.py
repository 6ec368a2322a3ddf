"""What a repository adds to its agents' tools: skills and MCP servers."""

import re
import shlex

from msgspec import Struct

from patchmesh_domain.settings.schema import KEY_PREFIXES

REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
# For a server these mean its own folder, and never the person's working tree.
FOLDER_VARIABLES = ("PWD", "CLAUDE_PROJECT_DIR")


class SkillFile(Struct, frozen=True):
    description: str
    path: str


class McpServer(Struct, frozen=True):
    """An entry of .mcp.json. Its `${VAR}` references are expanded only when it starts."""

    name: str
    command: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str = ""
    headers: dict[str, str] = {}
    files: tuple[str, ...] = ()  # the commit's files and folders that the command may run
    digest: str = ""  # of their contents

    @property
    def prefix(self) -> str:
        return f"mcp__{self.name}__"

    @property
    def variables(self) -> list[str]:
        texts = (*self.command, *self.env.values(), self.url, *self.headers.values())
        named = {found[1] for text in texts for found in REFERENCE.finditer(text)}
        return sorted(named.difference(FOLDER_VARIABLES))


def describe_server(server: McpServer) -> list[str]:
    """All that a person agrees to. A line break in an entry cannot pass for a line of ours."""
    action = f"runs outside the sandbox: {shlex.join(server.command)}"
    lines = [
        f"the MCP server {server.name}, {f'at {server.url}' if server.url else f'which {action}'}",
        *(f"  with {name}={value}" for name, value in server.env.items()),
        *(f"  with the header {name}: {value}" for name, value in server.headers.items()),
        *(f"  with {path}, as it is committed now" for path in server.files),
        *(
            f"  it gets your {name}" + ", A MODEL, GIT OR MESH KEY" * name.startswith(KEY_PREFIXES)
            for name in server.variables
        ),
    ]
    return [line.replace("\n", "\\n") for line in lines]
