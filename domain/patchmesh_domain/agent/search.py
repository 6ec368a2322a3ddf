"""Code search, as agents and the indexer speak of it."""

from msgspec import Struct

from patchmesh_domain.spend.amounts import Amount, BudgetReservation, Cap
from patchmesh_domain.task.project import Commit, FileChange, Project
from patchmesh_domain.team.scopes import Scope


class SearchQuery(Struct, frozen=True):
    task: str
    repo: str
    base: str
    start: Commit | None
    changes: tuple[FileChange, ...]  # what the agent has done to it since
    text: str
    limit: int
    allowance: Amount = Amount()  # for embedding the text, and for reranking
    scope: Scope | None = None


class CodePassage(Struct, frozen=True):
    path: str
    symbol: str
    start_line: int
    end_line: int
    text: str
    uses: tuple[str, ...]  # the signatures of the project's APIs that it calls


class SearchResult(Struct, frozen=True):
    passages: tuple[CodePassage, ...]
    tab: BudgetReservation
    problem: str = ""  # why there is no answer


class Embed(Struct, frozen=True, tag="embed"):
    project: Project
    cap: Cap


class Embedded(Struct, frozen=True, tag="embedded"):
    done: int  # passages
    left: int
    why: str = ""  # some are left
