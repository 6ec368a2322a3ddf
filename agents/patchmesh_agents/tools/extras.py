"""The tools that exist only if the repository has skills or MCP servers."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from patchmesh_agents.tools.tool import Tool, ToolContext, ToolOutput
from patchmesh_domain.agent.extensions import SkillFile

CallServer = Callable[[str, dict[str, Any]], Awaitable[ToolOutput]]


class Skill(Tool, frozen=True):
    """Load the instructions of one of the project's skills, by its name."""

    skill: str

    async def run(self, at: ToolContext) -> ToolOutput:
        return ToolOutput(await at.skill(self.skill))


class ServerCall(Tool, frozen=True):
    """Its effects are outside the checkout, so a successor can neither undo nor repeat them."""

    name: str
    arguments: dict[str, Any]
    send: CallServer

    async def run(self, at: ToolContext) -> ToolOutput:
        return await self.send(self.name, self.arguments)

    def subject(self) -> str:
        return ""


def list_skills(skills: Mapping[str, SkillFile]) -> str:
    lines = "".join(f"\n- {name}: {skill.description}" for name, skill in skills.items())
    return f"\n\n# Skills\nWhen one fits your work, load it with Skill first.{lines}"
