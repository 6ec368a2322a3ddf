"""A change on its way through the gates."""

from typing import NamedTuple

from patchmesh_domain.task.project import Commit
from patchmesh_domain.task.results import CodeReport, Finished
from patchmesh_domain.task.steps import Section
from patchmesh_orchestrator.stages.brief import report_of


class Candidate(NamedTuple):
    report: CodeReport
    commit: Commit | None
    replies_seen: int
    remarks: tuple[Section, ...] = ()  # for those who judge it

    @classmethod
    def of(cls, done: Finished) -> "Candidate":
        return cls(report_of(done, CodeReport), done.commit, done.replies_seen)


class Accepted(NamedTuple):
    """Work that is through the gates. `doubt` says why no check could vouch for it."""

    work: Candidate
    doubt: str = ""
