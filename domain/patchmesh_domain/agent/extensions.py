"""The skills and MCP servers that a repository adds to its agents' tools."""

import re
import shlex

from msgspec import Struct

from patchmesh_domain.settings.schema import KEY_PREFIXES

REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
# For an MCP server these expand to its private folder, never to the user's working tree.
FOLDER_VARIABLES = ("PWD", "CLAUDE_PROJECT_DIR")


class SkillFile(Struct, frozen=True):
    """A skill's description, and the path of its SKILL.md."""

    description: str
    path: str


class McpServer(Struct, frozen=True):
    """An entry of .mcp.json. Its `${VAR}` references are expanded only when the server starts."""

    name: str
    command: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str = ""
    headers: dict[str, str] = {}
    files: tuple[str, ...] = ()  # the files and folders of the commit that the command may run
    digest: str = ""  # a hash of their contents, so that trust ends when they change

    @property
    def prefix(self) -> str:
        """The start of its tools' names."""
        return f"mcp__{self.name}__"

    @property
    def variables(self) -> list[str]:
        """The names of the user's variables that the entry refers to."""
        texts = (*self.command, *self.env.values(), self.url, *self.headers.values())
        named = {found[1] for text in texts for found in REFERENCE.finditer(text)}
        return sorted(named.difference(FOLDER_VARIABLES))


def describe_server(server: McpServer) -> list[str]:
    """Return everything that the user agrees to by trusting a server, as lines of text.

    Line breaks in the entry are escaped, so that it cannot imitate one of these lines.
    """
    action = f"runs outside the sandbox: {shlex.join(server.command)}"
    lines = [
        f"the MCP server {server.name}, {f'at {server.url}' if server.url else f'which {action}'}",
        *(f"  with {name}={value}" for name, value in server.env.items()),
        *(f"  with the header {name}: {value}" for name, value in server.headers.items()),
        *(f"  with {path}, as it is committed now" for path in server.files),
        *(
            f"  it gets your {name}"
            + (", A MODEL, GIT OR MESH KEY" if name.startswith(KEY_PREFIXES) else "")
            for name in server.variables
        ),
    ]
    return [line.replace("\n", "\\n") for line in lines]
