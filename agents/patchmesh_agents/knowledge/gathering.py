"""The step that collects a task's documents, keeps the best, and has each summed up."""

import asyncio
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from patchmesh_agents.knowledge.cache import Cache
from patchmesh_agents.knowledge.dependency_docs import from_dependencies
from patchmesh_agents.knowledge.download import Unreachable
from patchmesh_agents.knowledge.model_questions import ModelQuestions, NoAnswer
from patchmesh_agents.knowledge.paper_search import PAPER_SERVICES, PaperSearch
from patchmesh_agents.knowledge.passages import rank, split, terms_of
from patchmesh_agents.knowledge.queries import write_queries
from patchmesh_agents.knowledge.sources import CandidateDocument, Source, from_the_user
from patchmesh_agents.knowledge.synthesis import excerpts, synthesize
from patchmesh_agents.model_caller import ModelCaller
from patchmesh_agents.worker.budget import StepBudget
from patchmesh_agents.worker.step_context import StepContext
from patchmesh_domain.agent.knowledge import Document, GatheredDocuments, ReadingList
from patchmesh_domain.errors import UsageError
from patchmesh_domain.redaction import redact
from patchmesh_domain.task.results import Failed
from patchmesh_domain.task.steps import Assignment
from patchmesh_domain.text import counted, headline

MAX_KEPT = 5
_MAX_JUDGED = 8
_SHORT = 6000  # characters; a synthesis of so few would save nothing, and could lose something


class _Scored(NamedTuple):
    shared: int  # the most terms of the task that one passage has
    candidate: CandidateDocument


class Gathering:
    def __init__(
        self, context: StepContext, job: Assignment, make_caller: Callable[[], ModelCaller]
    ) -> None:
        self._context = context
        self._project = job.project
        self._budget = StepBudget(context, job.cap)
        self._topic = "\n".join([*reversed(job.replies), job.text])
        self._is_follow_up = bool(job.replies)
        self._terms = terms_of(self._topic)
        self._cache = Cache(context.workspace.home)
        self._asker = ModelQuestions(context, self._cache, make_caller)
        self._notes: list[str] = []

    async def run(self, wanted: ReadingList) -> GatheredDocuments | Failed:
        read = partial(from_the_user, self._context, self._project, self._cache)
        await self._context.tell("reading")
        given: list[Sequence[CandidateDocument]] = []
        for doc in wanted.docs:
            try:
                given.append(await self._consult(doc.name, partial(read, doc)))
            except UsageError as error:
                if not self._is_follow_up:  # no money has been spent yet
                    return Failed("doc", str(error))
                self._note(str(error))
                given.append(())
        kept = [await self._digest(one, given=True) for found in given for one in found]
        documents = list(filter(None, kept))
        if len(documents) < MAX_KEPT:
            for candidate in await self._promising(await self._sources(wanted)):
                if document := await self._digest(await self._complete(candidate), given=False):
                    documents.append(document)
                if len(documents) == MAX_KEPT:
                    break
        missing = [doc.name for doc, found in zip(wanted.docs, given, strict=True) if not found]
        return GatheredDocuments(tuple(documents), tuple(self._notes), tuple(missing))

    async def _sources(self, wanted: ReadingList) -> dict[str, Source]:
        context, project = self._context, self._project
        sources: dict[str, Source] = {}
        if wanted.packages:
            installed = partial(from_dependencies, context, project, wanted.packages)
            sources["the dependencies' docs"] = installed
        if wanted.libraries and (queries := await self._queries()):
            libraries = PaperSearch(context, project.settings.knowledge, self._cache, self._budget)
            await context.tell(f"searching for {'; '.join(queries)}")
            self._terms = terms_of("\n".join([*queries, self._topic]))
            for name in wanted.libraries:
                sources[PAPER_SERVICES[name].title] = partial(libraries.find, name, queries)
        return sources

    async def _queries(self) -> list[str]:
        try:
            queries, withheld = await write_queries(self._asker, self._topic)
        except NoAnswer as error:
            self._note(f"No papers were searched for: {error}")
            return []
        if withheld:
            self._note(f"Not sent, for looking like code: {counted(withheld, 'search term')}")
        return queries

    async def _consult(self, name: str, source: Source) -> Sequence[CandidateDocument]:
        try:
            return await source()
        except Unreachable as error:
            self._note(f"Went on without {name}: {error}")
            return ()

    async def _promising(self, sources: Mapping[str, Source]) -> list[CandidateDocument]:
        """The best first. What shares too few words with the task costs no model call."""
        async with asyncio.TaskGroup() as group:
            asked = [group.create_task(self._consult(*source)) for source in sources.items()]
        unique: dict[str, CandidateDocument] = {}
        for candidate in (one for task in asked for one in task.result()):
            title = "".join(filter(str.isalnum, candidate.title.lower()))
            unique[title] = max(unique.get(title, candidate), candidate, key=lambda c: len(c.text))
        scored = [await asyncio.to_thread(self._score, one) for one in unique.values()]
        scored.sort(key=lambda each: (not each.candidate.known, -each.shared))
        return [each.candidate for each in scored if each.shared][:_MAX_JUDGED]

    def _score(self, candidate: CandidateDocument) -> _Scored:
        known = terms_of(candidate.known)
        terms = [term for term in self._terms if term not in known]
        shared = max((match.terms for match in rank(split(candidate.text), terms)), default=0)
        return _Scored(shared if shared >= min(2, math.ceil(len(terms) / 2)) else 0, candidate)

    async def _complete(self, candidate: CandidateDocument) -> CandidateDocument:
        if candidate.more is None:
            return candidate
        try:
            return candidate._replace(text=f"{candidate.text}\n\n{await candidate.more()}")
        except (Unreachable, UsageError) as error:
            self._note(f"Only the abstract of {headline(candidate.title)} was read: {error}")
            return candidate

    async def _digest(self, candidate: CandidateDocument, *, given: bool) -> Document | None:
        title, origin, text, *_ = candidate
        stored = partial(Document, title, origin)
        put = partial(self._context.bus.blobs.put, text.encode())
        if given and len(text) <= _SHORT:
            return stored(await put(), "whole", text)
        await self._context.tell(f"reading {title}")
        passages = await asyncio.to_thread(split, text)
        best = [match.passage for match in await asyncio.to_thread(rank, passages, self._terms)]
        try:
            if digest := await synthesize(self._asker, self._topic, passages, best):
                return stored(await put(), "synthesis", digest)
            if not given:
                return None
        except NoAnswer as error:
            self._note(f"Agents start with excerpts of {headline(title)}, not a synthesis: {error}")
        return stored(await put(), "excerpts", excerpts(passages, best))

    def _note(self, text: str) -> None:
        self._notes.append(headline(redact(text, self._context.secrets), 400))
