"""Code search for an agent: for its initial context, and for its Search tool."""

from collections.abc import Iterable, Sequence

from patchmesh_agents.worker.budget import StepBudget
from patchmesh_agents.worker.step_context import StepContext
from patchmesh_domain.agent.search import CodePassage, SearchQuery, SearchResult
from patchmesh_domain.spend.amounts import NANO, Amount, BudgetReservation
from patchmesh_domain.task.project import FileChange
from patchmesh_domain.task.steps import Assignment

# A large repository's first index takes longer than this, and is then ready for a later call.
_WAIT_SECONDS = 20
_MAX_SEARCH_COST = Amount(NANO // 20, 50_000)
_HITS = 10
_QUERY_CHARACTERS = 20_000
_LINES_SHOWN = 120


class Retrieval:
    """Sends a step's queries to the indexer, within the step's budget."""

    def __init__(self, context: StepContext, job: Assignment, budget: StepBudget) -> None:
        self._context = context
        self._job = job
        self._budget = budget

    async def find(self, text: str, changes: Sequence[FileChange] = ()) -> SearchResult:
        """Search the step's start commit, with the agent's uncommitted `changes` applied."""
        context, project = self._context, self._job.project
        where = (context.step.task, project.repo, project.base, self._job.start, tuple(changes))
        result = SearchResult((), BudgetReservation())

        async def ask(allowance: Amount) -> BudgetReservation:
            nonlocal result
            query = SearchQuery(*where, text[:_QUERY_CHARACTERS], _HITS, allowance, project.scope)
            result = await context.bus.searches.ask(query, _WAIT_SECONDS)
            return result.tab

        if project.settings.embeds or project.settings.reranks:
            await self._budget.spend_within_budget(_MAX_SEARCH_COST, ask)
        else:
            await ask(Amount())
        return result


def search_text(job: Assignment) -> str:
    """Return the query for a job. Search weights the first line, so the most specific is first."""
    parts = (job.focus, *reversed(job.replies), job.text, " ".join(job.terms))
    return "\n".join(filter(None, parts))


def named_by(terms: Sequence[str], passages: Iterable[CodePassage]) -> list[CodePassage]:
    """Return the passages that define one of the symbols in `terms`."""
    names = tuple(f".{term.removesuffix('()')}" for term in terms)
    return [passage for passage in passages if f".{passage.symbol}".endswith(names)]


def format_passages(passages: Iterable[CodePassage], max_chars: int, in_full: int) -> str:
    """Format up to `in_full` passages with their code, within `max_chars`, and list the rest."""
    shown: dict[CodePassage, str] = {}
    headings: list[str] = []
    seen: set[str] = set()
    for passage in passages:
        heading = f"{passage.path}:{passage.start_line}-{passage.end_line} {passage.symbol}".strip()
        uses = [signature for signature in passage.uses if signature not in seen]
        block = "\n".join([f"## {heading}", _code(passage), *(f"Uses {use}" for use in uses)])
        if len(shown) < in_full and len(block) <= max_chars and not _repeats(passage, shown):
            shown[passage] = block
            seen.update(uses)
            max_chars -= len(block)
        else:
            headings.append(heading)
    also = ["## Also"] if shown and headings else []
    return "\n".join([*shown.values(), *also, *headings])


def _repeats(passage: CodePassage, shown: Iterable[CodePassage]) -> bool:
    """Whether a passage is already visible inside another, as a method is inside its class."""
    return any(
        other.path == passage.path
        and other.start_line <= passage.start_line
        and passage.end_line <= min(other.end_line, other.start_line + _LINES_SHOWN - 1)
        for other in shown
    )


def _code(passage: CodePassage) -> str:
    lines = passage.text.rstrip().split("\n")
    more = len(lines) - _LINES_SHOWN
    return "\n".join([*lines[:_LINES_SHOWN], f"[{more} more lines]"] if more > 0 else lines)
