"""What counts as a handoff and as a revision, read from a task's events.

An agent's result is on offer until another agent has used or mended it. Meanwhile code goes to the
checks and the judges, anything else to the next agent, and both to a person who must approve.
"""

import re
from typing import NamedTuple

from msgspec import Struct, field

from patchmesh_domain import events as ev
from patchmesh_domain.settings.flows import EXECUTOR, INDEXER
from patchmesh_domain.spend.amounts import Charge
from patchmesh_domain.spend.digest import UNKNOWN
from patchmesh_domain.task.evidence import Evidence
from patchmesh_domain.task.plans import Plan
from patchmesh_domain.task.results import CodeReport, Finished, Merged, Review
from patchmesh_domain.team.reports import FAULTLESS, ModuleReport, QaReport, SyncReport

CHECKS, MERGE, PERSON = "checks", "merge", "person"


class Revision(NamedTuple):
    """A step that was queued because work was sent back."""

    role: str  # that does it again
    cause: str  # who sent it back: a role, the checks, a merge or the person
    model: str  # that had made the work


class Handoff(NamedTuple):
    """An agent's result, and what its receiver did with it."""

    from_role: str
    to_role: str  # a role, the checks or the person
    accepted: bool
    model: str  # that had made the result


class _Work(NamedTuple):
    step: str
    role: str
    model: str
    is_code: bool
    start: str | None
    commit: str | None

    @property
    def job(self) -> str:
        """Its step's name, without the numbers of the move, the attempt and the rewind."""
        return re.sub(r"^(r?\d+-)+|[:~]\d+", "", self.step)

    def rivals(self, other: "_Work") -> bool:
        is_alike = (self.job, self.start) == (other.job, other.start)
        return is_alike and self.is_code and self != other


class _Receipt(NamedTuple):
    receiver: str
    work: tuple[_Work, ...]
    objects: bool | None  # None: only what the flow does next can tell


class HandoffTracker(Struct):
    """Both lists only grow, so whatever is new in them can be added to a counter."""

    handoffs: list[Handoff] = field(default_factory=list)
    revisions: list[Revision] = field(default_factory=list)
    charges: dict[str, tuple[Charge, ...]] = field(default_factory=dict)  # by step
    since: float = 0  # when the task last began or ceased to be active
    first_ended: float | None = None
    first_shipped: float | None = None

    _outcome: ev.Outcome | None = None
    _offered: tuple[_Work, ...] = ()
    _plan: _Work | None = None  # or the modules' specifications: what code is written from
    _authors: dict[str, _Work] = field(default_factory=dict)  # each role's latest
    _shown: set[_Work] = field(default_factory=set)  # to the person
    _suggested: str = ""  # a commit with a reviewer's suggestions, which is no agent's work
    _objections: list[_Receipt] = field(default_factory=list)  # that no step has answered
    _last: _Receipt | None = None  # until the next agent's step is queued
    _undecided: bool = False  # its handoffs are not counted yet
    _red: dict[str | None, bool | None] = field(default_factory=dict)  # by commit
    # By step:
    _roles: dict[str, str] = field(default_factory=dict)
    _given: dict[str, tuple[_Work, ...]] = field(default_factory=dict)
    _offered_after: dict[str, tuple[_Work, ...]] = field(default_factory=dict)
    _revising: set[str] = field(default_factory=set)

    def apply(self, event: ev.Event, at: float, outcome: ev.Outcome) -> None:
        """`outcome` is the task's, after the event."""
        asked = self._outcome is not None and self._outcome.reason in ev.APPROVABLE
        match event:
            case ev.StepQueued() if event.step not in self._roles:
                self._queue(event)
            case ev.StepEnded():
                self._end(event)
            case ev.Replied() if asked:
                self._receive(_Receipt(PERSON, self._show() or self._offered[-1:], objects=True))
            case ev.Approved():
                self._count(_Receipt(PERSON, self._show(), objects=False), accepted=True)
            case ev.Rewound():
                self._start_from(self._offered_after[event.step])
            case ev.FollowUpStarted():
                self._start_from(())
                self._plan, self._authors = None, {}
        if outcome != self._outcome:
            self._move(outcome, at)

    def _move(self, outcome: ev.Outcome, at: float) -> None:
        active = outcome.status in ev.ACTIVE
        if self._outcome is None or active != (self._outcome.status in ev.ACTIVE):
            self.since = at
        self._outcome = outcome
        if outcome.reason == "revision_limit":
            self._decide(accepted=False)
        elif not active and outcome.status != "waiting":
            self._decide(accepted=True)
            self.first_ended = self.first_ended or at
        if outcome.status in ("passed", "unverified"):
            self.first_shipped = self.first_shipped or at

    def _start_from(self, offered: tuple[_Work, ...]) -> None:
        self._decide(accepted=True)
        self._offered, self._last, self._objections = offered, None, []

    def _show(self) -> tuple[_Work, ...]:
        unseen = tuple(work for work in self._offered if work not in self._shown)
        self._shown.update(unseen)
        return unseen

    def _queue(self, event: ev.StepQueued) -> None:
        step, role = event.step, event.role
        self._roles[step], self._given[step] = role, self._offered
        if role in (EXECUTOR, INDEXER):
            return
        cause = self._blame(role) if event.revision else self._owed_by(role)
        self._decide(accepted=cause is not self._last)
        self._last = None
        if cause:
            if cause in self._objections:
                self._objections.remove(cause)
            made = cause.work[-1] if cause.work else self._authors.get(role)
            self.revisions.append(Revision(role, cause.receiver, made.model if made else UNKNOWN))
            self._revising.add(step)
            self._given[step] = cause.work or self._offered

    def _blame(self, role: str) -> _Receipt:
        """Why the flow wants a revision."""
        last = self._last
        if last and last.objects is not False and last.receiver not in self._authors:
            return last
        if owed := self._owed_by(role):
            return owed
        if last and (author := self._authors.get(last.receiver)):
            # One that has undone all the work, or one that gives instructions.
            return _Receipt(CHECKS if author.is_code else author.role, (), objects=True)
        return _Receipt(PERSON, last.work if last else (), objects=True)  # by an early hint

    def _owed_by(self, role: str) -> _Receipt | None:
        """Code goes back to the role that wrote it. The rest may go to one further up."""
        own = self._authors.get(role)
        for objection in self._objections if own else ():
            to_its_author = any(work.role == role for work in objection.work)
            on_code = objection.receiver != PERSON and any(w.is_code for w in objection.work)
            if to_its_author or (own and not own.is_code and not on_code):
                return objection
        return None

    def _end(self, event: ev.StepEnded) -> None:
        step = event.step
        self.charges[step] = event.charges
        match result := event.result:
            case Finished(report=QaReport(verdict="spec_problem")) if self._plan:
                self._receive(_Receipt(self._roles[step], (self._plan,), objects=True))
            case Finished(report=Review(verdict=verdict) | QaReport(verdict=verdict)):
                commit = result.start.sha if result.start else None
                self._judge(step, self._roles[step], commit, verdict not in FAULTLESS)
            case Finished():
                self._build(step, result)
            case Evidence() if result.commit != self._suggested:
                self._judge(step, CHECKS, result.commit, _objects(result))
            case Merged() if result.conflicts:
                self._decide(accepted=True)
                self._last = _Receipt(MERGE, (), objects=True)
            case Merged() if result.applied and result.commit:
                self._suggested = result.commit.sha
        self._offered_after[step] = self._offered

    def _judge(self, step: str, judge: str, commit: str | None, objects: bool | None) -> None:
        code = sorted((w for w in self._given[step] if w.is_code), key=lambda w: w.commit == commit)
        module = _module(step, judge).removesuffix(f"-{commit or '':.10}")
        code = [work for work in code if module and _module(work.step, work.role) == module] or code
        judged = tuple({work.job: work for work in code}.values())  # of several attempts, one
        self._receive(_Receipt(judge, judged, objects))
        if judge == CHECKS:
            self._red[commit] = objects
        if not any(work.rivals(other) for work in judged for other in self._offered):
            return
        if objects:
            self._objections.pop()  # another attempt may be kept instead
        # Attempts that tie are reviewed even when red, and what is mended first is the checks.
        red = self._red.get(commit, False)
        if judge != CHECKS and (red or (red is None and not objects)):
            self._last = _Receipt(CHECKS, judged, objects=True)

    def _build(self, step: str, done: Finished) -> None:
        role, given, report = self._roles[step], self._given[step], done.report
        is_code = isinstance(report, CodeReport | ModuleReport)
        received = tuple(w for w in given if not w.is_code and w.role != role)
        if is_code and self._plan:
            received = (self._plan,)
        objects = _finds_fault(done)
        is_handoff = objects or step not in self._revising
        self._receive(_Receipt(role, received if is_handoff else (), objects))
        main = max(self.charges[step], key=lambda charge: charge.tokens.output, default=None)
        start, commit = (each.sha if each else None for each in (done.start, done.commit))
        work = _Work(step, role, main.model if main else UNKNOWN, is_code, start, commit)
        mends = is_code and step in self._revising
        used = {w.job for w in given if mends or not w.is_code} | {work.job}
        self._offered = (*(w for w in self._offered if w.job not in used or work.rivals(w)), work)
        self._objections = [o for o in self._objections if not any(map(work.rivals, o.work))]
        self._authors[role] = work
        if isinstance(report, Plan | SyncReport):
            self._plan = work

    def _receive(self, receipt: _Receipt) -> None:
        self._decide(accepted=True)
        self._last, self._undecided = receipt, True
        if receipt.objects is not None:
            self._decide(accepted=not receipt.objects)
        if receipt.objects:
            self._objections.append(receipt)

    def _decide(self, *, accepted: bool) -> None:
        if self._last and self._undecided:
            self._count(self._last, accepted=accepted)
        self._undecided = False

    def _count(self, receipt: _Receipt, *, accepted: bool) -> None:
        self.handoffs += (
            Handoff(work.role, receipt.receiver, accepted, work.model) for work in receipt.work
        )


def _objects(evidence: Evidence) -> bool | None:
    """Whether old failures and changed tests shut the gate depends on what was declared."""
    if any(report.regressed and report.check.kind == "test" for report in evidence.reports):
        return True
    return False if all(r.green and not r.changed_tests for r in evidence.reports) else None


def _finds_fault(done: Finished) -> bool:
    """With what it was given to work from."""
    match done.report:
        case CodeReport(plan_problem=problem) | ModuleReport(spec_problem=problem):
            return bool(problem)
        case SyncReport():
            return bool(done.team_documents and done.team_documents.questions)
    return False


def _module(step: str, role: str) -> str:
    """In a name such as `7-engineer-store:2`."""
    return re.split("[:~]", step.partition(f"{role}-")[2])[0]
