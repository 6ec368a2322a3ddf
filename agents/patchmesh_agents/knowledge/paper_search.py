"""The services that find papers. A new one is a row of LIBRARIES."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlencode
from xml.etree import ElementTree

import msgspec

from patchmesh_agents.knowledge.cache import DAY, Cache
from patchmesh_agents.knowledge.download import Response, Unreachable, download
from patchmesh_agents.knowledge.pages import read_page
from patchmesh_agents.knowledge.sources import CandidateDocument
from patchmesh_agents.worker.budget import StepBudget
from patchmesh_agents.worker.step_context import StepContext
from patchmesh_bus.nats.queues import LEASE_SECONDS
from patchmesh_bus.redis.throttle import Throttle
from patchmesh_domain.agent.knowledge import KnowledgeSettings, Library
from patchmesh_domain.settings.schema import ProviderLimits
from patchmesh_domain.spend.amounts import NANO, Amount, BudgetReservation, Charge, Tokens
from patchmesh_domain.text import headline, printable
from patchmesh_workspace.sandbox.network.urls import parse_url

_RESULTS = 5
_MAX_ANSWER_BYTES = 8 * 1024 * 1024
_ARXIV_SECONDS = 3
_ATOM = {"": "http://www.w3.org/2005/Atom"}
_STATUSES = {
    401: "it refuses the key",
    402: "its quota is spent",
    403: "it refuses access",
    429: "it has had too many requests",
}


class Paper(NamedTuple):
    title: str
    abstract: str
    link: str
    full_text: str  # a URL


class SearchRequest(NamedTuple):
    path: str
    headers: dict[str, str] | None = None
    body: bytes | None = None


class PaperService(NamedTuple):
    title: str
    url: str
    key: str  # the variable that has it
    ask: Callable[[str, str], SearchRequest]  # given the terms and the key
    read: Callable[[bytes], Iterator[tuple[Any, ...]]]  # a Paper's fields, any of them None
    price: Amount = Amount()  # of one search that is made with a key


def _ask_arxiv(terms: str, _: str) -> SearchRequest:
    query = " AND ".join(f"all:{word}" for word in terms.replace("-", " ").split())
    return SearchRequest(
        "/api/query?" + urlencode({"search_query": query, "max_results": _RESULTS})
    )


def _read_arxiv(answer: bytes) -> Iterator[tuple[Any, ...]]:
    feed = ElementTree.fromstring(answer)
    if feed.tag != f"{{{_ATOM['']}}}feed":
        raise ValueError
    for entry in feed.iterfind("entry", _ATOM):
        title, summary, link = (
            entry.findtext(tag, "", _ATOM) for tag in ("title", "summary", "id")
        )
        if "/api/errors" in link:
            raise Unreachable(f"it refuses the search: {headline(summary)}")
        pdf = entry.find("link[@title='pdf']", _ATOM)
        yield title, summary, link, None if pdf is None else pdf.get("href")


def _ask_elicit(terms: str, key: str) -> SearchRequest:
    if not key:
        raise Unreachable("ELICIT_API_KEY is not set")
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    body = msgspec.json.encode({"query": terms, "maxResults": _RESULTS})
    return SearchRequest("/api/v2/search/papers", headers, body)


def _read_elicit(answer: bytes) -> Iterator[tuple[Any, ...]]:
    for paper in msgspec.json.decode(answer)["papers"]:
        url = next(iter(paper.get("urls") or ()), None)
        yield paper.get("title"), paper.get("abstract"), paper.get("doi") or url, url


def _ask_openalex(terms: str, key: str) -> SearchRequest:
    query = {"search": terms, "per_page": _RESULTS} | ({"api_key": key} if key else {})
    return SearchRequest(f"/works?{urlencode(query)}")


def _read_openalex(answer: bytes) -> Iterator[tuple[Any, ...]]:
    for work in msgspec.json.decode(answer)["results"]:
        index = work.get("abstract_inverted_index") or {}
        words = sorted((place, word) for word, places in index.items() for place in places)
        yield (
            work.get("title") or work.get("display_name"),
            " ".join(word for _, word in words),
            work.get("doi") or work.get("id"),
            (work.get("best_oa_location") or {}).get("pdf_url"),
        )


PAPER_SERVICES: dict[Library, PaperService] = {
    "arxiv": PaperService("arXiv", "https://export.arxiv.org", "", _ask_arxiv, _read_arxiv),
    "elicit": PaperService(
        "Elicit", "https://elicit.com", "ELICIT_API_KEY", _ask_elicit, _read_elicit
    ),
    "openalex": PaperService(
        "OpenAlex",
        "https://api.openalex.org",
        "OPENALEX_API_KEY",
        _ask_openalex,
        _read_openalex,
        price=Amount(NANO // 1000),
    ),
}


class PaperSearch:
    def __init__(
        self, context: StepContext, settings: KnowledgeSettings, cache: Cache, budget: StepBudget
    ) -> None:
        self._budget = budget
        self._context = context
        self._cache = cache
        self._urls = {
            name: settings.urls.get(name, row.url) for name, row in PAPER_SERVICES.items()
        }

    async def find(self, name: Library, queries: Sequence[str]) -> list[CandidateDocument]:
        return [
            CandidateDocument(
                headline(paper.title, 200),
                headline(f"{PAPER_SERVICES[name].title} {paper.link}", 200),
                f"# {paper.title}\n\n{paper.abstract}",
                more=partial(self._full_text, paper.full_text) if paper.full_text else None,
            )
            for terms in queries
            for paper in await self._search(name, terms)
        ]

    async def _search(self, name: Library, terms: str) -> list[Paper]:
        service, secrets = PAPER_SERVICES[name], self._context.secrets
        key = ("search", name, self._urls[name], terms)
        if (known := await self._cache.get(key, list[Paper], DAY)) is not None:
            return known
        api_key = secrets.get(service.key, "").strip()
        path, headers, body = service.ask(terms, api_key)
        url = self._urls[name].rstrip("/") + path
        search = partial(
            download,
            url,
            secrets,
            limit=_MAX_ANSWER_BYTES,
            trusted=True,
            headers=headers,
            body=body,
        )
        async with self._turn(name == "arxiv"):
            is_paid = api_key and service.price != Amount()
            status, _, answer = await (self._paid(name, search) if is_paid else search())
        if status != 200:
            raise Unreachable(_STATUSES.get(status, f"it answered with status {status}"))
        try:
            found = [Paper(*map(_line, fields)) for fields in service.read(answer)]
        except (ValueError, TypeError, LookupError, AttributeError, SyntaxError, RecursionError):
            raise Unreachable("its answer is not in the form that it documents") from None
        papers = [paper for paper in found if paper.title][:_RESULTS]
        await self._cache.put(key, papers)
        return papers

    async def _paid(self, name: Library, search: Callable[[], Awaitable[Response]]) -> Response:
        """Make a search within the task's budget."""
        price = PAPER_SERVICES[name].price
        outcome: Response | Unreachable = Unreachable("the budget has no room for a search")

        async def spend(allowance: Amount) -> BudgetReservation:
            nonlocal outcome
            if (tab := BudgetReservation(allowance)).has_room(price):
                try:
                    outcome = await search()
                except Unreachable as error:  # the service may have charged for it
                    outcome, tab.unconfirmed = error, price
                else:
                    if outcome.status == 200:
                        tab.charges.append(Charge(name, Tokens(), price))
            return tab

        await self._budget.spend_within_budget(price, spend)
        if isinstance(outcome, Unreachable):
            raise outcome
        return outcome

    async def _full_text(self, url: str) -> str:
        try:
            host = parse_url(url).origin.host
        except ValueError:
            raise Unreachable("it is at no http or https address") from None
        async with self._turn(f".{host}".endswith(".arxiv.org")):
            return await read_page(url, self._context.secrets, self._cache)

    @asynccontextmanager
    async def _turn(self, at_arxiv: bool) -> AsyncIterator[None]:
        """arXiv's terms allow one connection, and a request every three seconds."""
        throttle = Throttle(self._context.bus.store, LEASE_SECONDS, minute=_ARXIV_SECONDS)
        limits = ProviderLimits(1, 1) if at_arxiv else ProviderLimits()
        waiting = partial(self._context.tell, "waiting its turn at arXiv")
        async with throttle.turn("arxiv", limits, waiting) as turn:
            try:
                yield
            finally:
                await turn.send()  # counted from its end, as only then has it surely arrived


def _line(value: str | None) -> str:
    return printable(" ".join((value or "").split()))
