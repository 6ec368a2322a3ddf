"""Chooses the tools that a role is offered, and parses the model's calls to them."""

from collections.abc import Iterable
from typing import TypeVar

import msgspec

from patchmesh_agents.tools.command_patterns import describe_limits, require_allowed
from patchmesh_agents.tools.commands import Bash, Glob, Grep, Install
from patchmesh_agents.tools.extras import CallServer, Consult, Search, ServerCall, Skill
from patchmesh_agents.tools.files import Edit, Read, Write
from patchmesh_agents.tools.tool import Tool, ToolError, spec
from patchmesh_domain.agent.messages import ToolCall, ToolSpec
from patchmesh_domain.agent.roles import SKILL, Role
from patchmesh_domain.task.results import REPORTS, Report

T = TypeVar("T")

FINISH = "Finish"
TOOLS: dict[str, type[Tool]] = {
    t.__name__: t for t in (Read, Write, Edit, Bash, Grep, Glob, Search, Install, Skill, Consult)
}


def offer(
    role: Role, has_skills: bool, mcp_tools: Iterable[ToolSpec], has_documents: bool = False
) -> tuple[ToolSpec, ...]:
    """Return the definitions of the tools that the role gets, ending with Finish."""
    optional = {SKILL: has_skills and role.may_use(SKILL), Consult.__name__: has_documents}
    names = [*role.tools, *(name for name, available in optional.items() if available)]
    limits = {"Bash": describe_limits(role)}
    specs = [spec(n, f"{TOOLS[n].__doc__}{limits.get(n, '')}", TOOLS[n]) for n in names]
    finish = spec(FINISH, "End your work, and hand over its result.", REPORTS[role.result])
    return (*specs, *mcp_tools, finish)


class Toolbox:
    """Parses calls to the tools that a step was offered.

    `offered` comes from the journal, so the tools stay the same after a takeover, even if an MCP
    server now lists different ones.
    """

    def __init__(self, role: Role, offered: Iterable[ToolSpec], call_server: CallServer) -> None:
        self._names = [tool.name for tool in offered]
        self._role = role
        self._call_server = call_server

    def parse(self, call: ToolCall) -> Tool | Report:
        """Return the tool to run, or the report if the call is to Finish. Raises `ToolError`."""
        if call.name not in self._names:
            offered = ", ".join(self._names)
            raise ToolError(f"there is no tool {call.name[:100]!r}; you have {offered}")
        if call.name == FINISH:
            return arguments(call, REPORTS[self._role.result])
        if call.name not in TOOLS:
            return ServerCall(call.name, _decode(call), self._call_server)
        tool = arguments(call, TOOLS[call.name])
        if isinstance(tool, Bash):
            require_allowed(self._role, tool.command)
        return tool


def arguments(call: ToolCall, kind: type[T]) -> T:
    """Convert a call's arguments to `kind`, ignoring nulls and accepting numbers as strings."""
    given = {k: v for k, v in _decode(call).items() if v is not None and k != "type"}
    return _convert(call, given, kind)


def _decode(call: ToolCall) -> dict[str, object]:
    try:
        return _convert(call, msgspec.json.decode(call.arguments or "{}"), dict[str, object])
    except (msgspec.DecodeError, RecursionError) as error:
        raise ToolError(f"the arguments for {call.name} are not valid JSON: {error}") from None


def _convert(call: ToolCall, value: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise ToolError(f"wrong arguments for {call.name}: {error}") from None
