"""The requests and results that agents and the indexer exchange."""

from msgspec import Struct

from patchmesh_domain.spend.amounts import Amount, BudgetReservation, Cap
from patchmesh_domain.task.project import Commit, FileChange, Project
from patchmesh_domain.team.scopes import Scope


class SearchQuery(Struct, frozen=True):
    """A code search over an agent's files: a commit, plus the agent's own changes."""

    task: str
    repo: str
    base: str
    start: Commit | None
    changes: tuple[FileChange, ...]  # the agent's changes on top of `start`
    text: str
    limit: int
    allowance: Amount = Amount()  # the most that embedding the text and reranking may cost
    scope: Scope | None = None


class CodePassage(Struct, frozen=True):
    """One hit of a code search: a definition, or a section of a file."""

    path: str
    symbol: str
    start_line: int
    end_line: int
    text: str
    uses: tuple[str, ...]  # the signatures of the project's APIs that it calls


class SearchResult(Struct, frozen=True):
    """The indexer's response, with what the search cost."""

    passages: tuple[CodePassage, ...]
    tab: BudgetReservation
    problem: str = ""  # why the search could not be made


class Embed(Struct, frozen=True, tag="embed"):
    """The indexer's job of embedding the project's base commit, within a share of the budget."""

    project: Project
    cap: Cap


class Embedded(Struct, frozen=True, tag="embedded"):
    """The result of an `Embed` job."""

    done: int  # the number of passages that were embedded
    left: int
    why: str = ""  # why some are left
