"""The tools that look things up: in the code index, and in the task's documents."""

from patchmesh_agents.tools.tool import Tool, ToolContext, ToolOutput


class Search(Tool, frozen=True):
    """Find definitions by what they do or by name, best first, with their code."""

    query: str

    async def run(self, at: ToolContext) -> ToolOutput:
        return ToolOutput(await at.search(self.query) or "[no match]")


class Consult(Tool, frozen=True):
    """Get the outside documents' passages that answer a question, or read on from a § number."""

    question: str = ""
    document: int | None = None
    passage: int | None = None

    async def run(self, at: ToolContext) -> ToolOutput:
        return ToolOutput(await at.consult(self.question, self.document, self.passage))
