"""What every source of documents is, and the source that is the person's own."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from patchmesh_agents.knowledge.cache import Cache
from patchmesh_agents.knowledge.download import Unreachable
from patchmesh_agents.knowledge.formats import text_of
from patchmesh_agents.knowledge.pages import read_page
from patchmesh_agents.worker.step_context import StepContext
from patchmesh_domain.agent.knowledge import SubmittedDocument
from patchmesh_domain.errors import UsageError
from patchmesh_domain.task.project import Project


class CandidateDocument(NamedTuple):
    title: str
    origin: str
    text: str
    known: str = ""  # words that it was found by, and which so say nothing of its relevance
    more: Callable[[], Awaitable[str]] | None = None  # fetches the rest, if it proves promising


# It raises Unreachable when it is down.
Source = Callable[[], Awaitable[Sequence[CandidateDocument]]]


async def from_the_user(
    context: StepContext, project: Project, cache: Cache, doc: SubmittedDocument
) -> list[CandidateDocument]:
    if doc.problem:
        raise Unreachable(doc.problem)
    if doc.url:
        text = await read_page(doc.url, context.secrets, cache)
    elif doc.path:
        content = await (await context.mirror(project)).read(project.trusted, doc.path)
        if content is None:
            raise UsageError(f"the doc {doc.name} is no file of the commit {project.trusted[:10]}")
        text = await text_of(content, doc.name)
    else:
        text = (await context.bus.blobs.get(doc.blob)).decode()
    return [CandidateDocument(doc.name, "given with the task", text)]
