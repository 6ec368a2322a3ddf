"""Restricts Bash to the commands that a role's file allows, as in `Bash(git diff:*)`."""

import re
import shlex
from collections.abc import Iterable
from fnmatch import fnmatchcase

from patchmesh_agents.tools.tool import ToolError
from patchmesh_domain.agent.roles import Role

# One command whose words are known without running it: no expansion, redirection or comment.
_COMMAND = re.compile(
    r"""(?>(?: [ ]2>&1(?!\w) | [ ]2>/dev/null(?![^\s;&|]) | '[^']*' | "(?:[^"\\$`]|\\.)*" | \\.
    | [^'"\\$`()<>\#;&|\n] )+)""",
    re.VERBOSE,
)


def describe_limits(role: Role) -> str:
    """Return the role's command patterns as sentences for the model, or "" if it has none."""
    lists = {"Only": role.commands, "Never": role.denied_commands}
    return "".join(f" {word}: {', '.join(listed)}." for word, listed in lists.items() if listed)


def require_allowed(role: Role, line: str) -> None:
    """Raise `ToolError` unless the role may run every command in the line."""
    if not (limits := describe_limits(role)):
        return
    if _COMMAND.sub("", line).strip(";&|\n"):
        raise ToolError(f"your role runs only plain commands, with no $, `, (, <, > or #.{limits}")
    for part in filter(str.strip, _COMMAND.findall(line)):
        command = " ".join(shlex.split(part))
        if _matches(command, role.denied_commands) or not _matches(command, role.commands or ["*"]):
            raise ToolError(f"your role may not run {command[:200]!r}.{limits}")


def _matches(command: str, patterns: Iterable[str]) -> bool:
    for pattern in patterns:
        literal = re.sub(r"[?\[]", r"[\g<0>]", pattern)
        forms = [literal]
        if literal.endswith((":*", " *")):
            forms += [literal[:-2], f"{literal[:-2]} *"]
        if any(fnmatchcase(command, form) for form in forms):
            return True
    return False
