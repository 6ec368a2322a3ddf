"""An agent's use of code search: the code that it starts with, and its Search tool."""

from collections.abc import Iterable, Sequence

from patchmesh_agents.worker.budget import StepBudget
from patchmesh_agents.worker.step_context import StepContext
from patchmesh_domain.agent.search import CodePassage, SearchQuery, SearchResult
from patchmesh_domain.spend.amounts import NANO, Amount, BudgetReservation
from patchmesh_domain.task.project import FileChange
from patchmesh_domain.task.steps import Assignment

# A large repository's first index takes longer than this, and is then ready for a later call.
_WAIT_SECONDS = 20
_MOST_FOR_ONE = Amount(NANO // 20, 50_000)
_HITS = 10
_QUERY_CHARACTERS = 20_000
_LINES_SHOWN = 120


class Retrieval:
    def __init__(self, context: StepContext, job: Assignment, budget: StepBudget) -> None:
        self._context = context
        self._job = job
        self._budget = budget

    async def find(self, text: str, changes: Sequence[FileChange] = ()) -> SearchResult:
        context, project = self._context, self._job.project
        where = (context.step.task, project.repo, project.base, self._job.start, tuple(changes))
        found = SearchResult((), BudgetReservation())

        async def ask(allowance: Amount) -> BudgetReservation:
            nonlocal found
            query = SearchQuery(*where, text[:_QUERY_CHARACTERS], _HITS, allowance, project.scope)
            found = await context.bus.searches.ask(query, _WAIT_SECONDS)
            return found.tab

        if project.settings.embeds or project.settings.reranks:
            await self._budget.spend_within_budget(_MOST_FOR_ONE, ask)
        else:
            await ask(Amount())
        return found


def topic_of(job: Assignment) -> str:
    """The first line counts as a title, so the narrowest statement of the work goes first."""
    return "\n".join(
        filter(None, (job.focus, *reversed(job.replies), job.text, " ".join(job.terms)))
    )


def named_by(terms: Sequence[str], passages: Iterable[CodePassage]) -> list[CodePassage]:
    names = tuple(f".{term.removesuffix('()')}" for term in terms)
    return [passage for passage in passages if f".{passage.symbol}".endswith(names)]


def show(passages: Iterable[CodePassage], room: int, in_full: int) -> str:
    """The first `in_full` with their code, as far as there is room, and the rest by name."""
    shown: dict[CodePassage, str] = {}
    named: list[str] = []
    seen: set[str] = set()
    for passage in passages:
        heading = f"{passage.path}:{passage.start_line}-{passage.end_line} {passage.symbol}".strip()
        uses = [signature for signature in passage.uses if signature not in seen]
        whole = "\n".join([f"## {heading}", _code(passage), *(f"Uses {use}" for use in uses)])
        if len(shown) < in_full and len(whole) <= room and not _repeats(passage, shown):
            shown[passage] = whole
            seen.update(uses)
            room -= len(whole)
        else:
            named.append(heading)
    also = ["## Also"] if shown and named else []
    return "\n".join([*shown.values(), *also, *named])


def _repeats(passage: CodePassage, shown: Iterable[CodePassage]) -> bool:
    """As a method does, if its class is in view."""
    return any(
        other.path == passage.path
        and other.start_line <= passage.start_line
        and passage.end_line <= min(other.end_line, other.start_line + _LINES_SHOWN - 1)
        for other in shown
    )


def _code(passage: CodePassage) -> str:
    lines = passage.text.rstrip().split("\n")
    more = len(lines) - _LINES_SHOWN
    return "\n".join(lines[:_LINES_SHOWN]) + f"\n[{more} more lines]" * (more > 0)
