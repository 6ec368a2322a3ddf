"""Several independent attempts at one step. The checks pick the best, and a review breaks ties."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from patchmesh_domain.task.evidence import Proof
from patchmesh_domain.task.results import Finished
from patchmesh_domain.task.steps import Section
from patchmesh_orchestrator.engine.run import Run
from patchmesh_orchestrator.stages.brief import Brief, assign
from patchmesh_orchestrator.stages.candidate import Candidate
from patchmesh_orchestrator.stages.executor_steps import logged_evidence
from patchmesh_orchestrator.stages.gates import Checked, check_work, review_by

# Both are ordered from best to worst.
_GATES = ("open", "unverified", "incomplete", "shut")
_VERDICTS = ("pass", "revise", "reject")


class _Attempt(NamedTuple):
    done: Finished
    checked: Checked | None  # None if the attempt changed nothing

    @property
    def rank(self) -> tuple[int, ...]:
        """A lower rank means stronger evidence."""
        if self.checked is None:
            return (len(_GATES),)
        evidence, ruling = self.checked
        failures = sum(len(r.broken + r.still_failing) + r.unexplained for r in evidence.reports)
        proof = evidence.proof or Proof()
        return (
            _GATES.index(ruling.gate),
            failures,
            not proof.shown_by,
            len(proof.not_run),
            sum(len(report.changed_tests) for report in evidence.reports),
            sum(lines.last - lines.first + 1 for lines in proof.lines_not_run),
        )


def first_draft(run: Run, brief: Brief, judges: Sequence[str]) -> Candidate:
    """Have the coder make the first version of the change."""

    def code(suffix: str) -> Finished:
        return assign(run, brief, f"coder-1{suffix}", "coder")

    return Candidate.of(best_attempt(run, brief, code, judges, "1"))


def best_attempt(
    run: Run,
    brief: Brief,
    code: Callable[[str], Finished],
    judges: Sequence[str],
    label: str,
    remarks: tuple[Section, ...] = (),
) -> Finished:
    """Run the configured number of attempts in parallel, and return the best.

    `code` runs one attempt, and takes the suffix that makes its step's name unique. Ties are
    reviewed by the last role in `judges`, whose steps are named after `label`.
    """
    if brief.project.settings.attempts == 1:
        return code("")

    def attempt(number: int) -> _Attempt:
        done = code(f":{number}")
        if done.commit is None or done.commit == done.start:
            return _Attempt(done, None)
        first = logged_evidence(run, done.commit)[:1]
        return _Attempt(done, check_work(run, brief, Candidate.of(done), judges, first))

    def reviewed(candidate: _Attempt) -> tuple[int, int]:
        assert candidate.checked
        work = Candidate.of(candidate.done)._replace(remarks=remarks)
        review = review_by(run, brief, judges[-1], label, work, candidate.checked)
        return _VERDICTS.index(review.verdict), len(review.findings)

    attempts = [partial(attempt, n + 1) for n in range(brief.project.settings.attempts)]
    # A failed attempt is dropped and not retried, unless all of them have failed.
    not_failed = [a for a in attempts if [s.status for s in run.inspect(a).steps[:1]] != ["failed"]]
    candidates = run.all(not_failed or attempts)
    best = min(candidate.rank for candidate in candidates)
    tied = [candidate for candidate in candidates if candidate.rank == best]
    if len(tied) > 1 and judges and tied[0].checked:
        ranks = run.all([partial(reviewed, candidate) for candidate in tied])
        return tied[ranks.index(min(ranks))].done
    return tied[0].done
