"""The tools that one role may use, and carrying out a call to one of them."""

from collections.abc import Iterable
from typing import TypeVar

import msgspec

from patchmesh_agents.tools.command_patterns import describe_limits, require_allowed
from patchmesh_agents.tools.commands import Bash, Glob, Grep, Install
from patchmesh_agents.tools.extras import CallServer, ServerCall, Skill
from patchmesh_agents.tools.files import Edit, Read, Write
from patchmesh_agents.tools.lookup import Consult, Search
from patchmesh_agents.tools.tool import Tool, ToolError, spec
from patchmesh_domain.agent.messages import ToolCall, ToolSpec
from patchmesh_domain.agent.roles import SKILL, Role
from patchmesh_domain.task.results import REPORTS, Report

S = TypeVar("S", bound=msgspec.Struct)

FINISH = "Finish"
TOOLS: dict[str, type[Tool]] = {
    t.__name__: t for t in (Read, Write, Edit, Bash, Grep, Glob, Search, Install, Skill, Consult)
}


def offer(
    role: Role, has_skills: bool, of_servers: Iterable[ToolSpec], has_documents: bool = False
) -> tuple[ToolSpec, ...]:
    names = [*role.tools, *[SKILL] * (has_skills and role.may_use(SKILL))]
    names += [Consult.__name__] * has_documents
    limits = {"Bash": describe_limits(role)}
    return (
        *(
            spec(name, f"{TOOLS[name].__doc__}{limits.get(name, '')}", TOOLS[name])
            for name in names
        ),
        *of_servers,
        spec(FINISH, "End your work, and hand over its result.", REPORTS[role.result]),
    )


class Toolbox:
    """It has what the step's journal offered, whatever a server would list today."""

    def __init__(
        self, role: Role, offered: Iterable[ToolSpec] = (), call_server: CallServer | None = None
    ) -> None:
        self.specs = tuple(offered) or offer(role, False, ())
        self._role = role
        self._names = [tool.name for tool in self.specs]
        self._call_server = call_server

    def parse(self, call: ToolCall) -> Tool | Report:
        if call.name not in self._names:
            names = ", ".join(self._names)
            raise ToolError(f"there is no tool {call.name[:100]!r}; you have {names}")
        if call.name == FINISH:
            return arguments(call, REPORTS[self._role.result])
        if self._call_server and call.name not in TOOLS:
            return ServerCall(call.name, _decode(call), self._call_server)
        tool = arguments(call, TOOLS[call.name])
        if isinstance(tool, Bash):
            require_allowed(self._role, tool.command)
        return tool


def arguments(call: ToolCall, kind: type[S]) -> S:
    raw = _decode(call)
    given = {name: value for name, value in raw.items() if value is not None and name != "type"}
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise _wrong(call, error) from None


def _decode(call: ToolCall) -> dict[str, object]:
    try:
        return msgspec.json.decode(call.arguments or "{}", type=dict[str, object])
    except msgspec.ValidationError as error:
        raise _wrong(call, error) from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise ToolError(f"the arguments for {call.name} are not valid JSON: {error}") from None


def _wrong(call: ToolCall, error: Exception) -> ToolError:
    return ToolError(f"wrong arguments for {call.name}: {error}")
