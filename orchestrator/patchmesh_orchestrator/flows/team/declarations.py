"""What a team's engineers have declared, for judging the checks on the whole project."""

from msgspec.structs import replace

from patchmesh_domain.task.evidence import Evidence, Waivers
from patchmesh_domain.task.gate import EarlierRound, GateDecision, judge, with_code_inherited
from patchmesh_domain.task.results import CodeReport
from patchmesh_domain.team.reports import ModuleReport
from patchmesh_orchestrator.stages.gates import Checked


class TeamDeclarations:
    """Collects a round's declarations. Each covers only what its module's checks showed to QA."""

    def __init__(self, earlier: EarlierRound) -> None:
        self._earlier = earlier
        self._declared = CodeReport("")
        self._changed_tests = set(earlier.waivers.changed_tests)
        self._not_run = set(earlier.waivers.not_run)
        self._reasons = earlier.waivers.untestable
        self._has_unshown_work = earlier.not_shown

    def add(self, report: ModuleReport, checked: Checked | None) -> None:
        """Record an engineer's report, and the waivers that the checks on its module needed."""
        old, waivers = self._declared, checked.ruling.waivers if checked else Waivers()
        self._declared = replace(
            old,
            changed_tests=old.changed_tests + report.changed_tests,
            failures_unrelated=old.failures_unrelated or report.failures_unrelated,
        )
        if checked and (proof := checked.evidence.proof):
            self._not_run.difference_update(map(str, proof.not_run))
            self._has_unshown_work |= not (proof.shown_by or waivers.not_shown)
        self._changed_tests.update(waivers.changed_tests)
        self._not_run.update(waivers.not_run)
        self._reasons += waivers.untestable

    def judge(self, evidence: Evidence, task_text: str) -> GateDecision:
        """Judge the evidence on the whole project. Nobody can declare anything new for it."""
        declared = replace(
            self._declared,
            changed_tests=self._declared.changed_tests + self._earlier.waivers.changed_tests,
            behavior_unchanged=not self._reasons,
            untestable=self._reasons,
        )
        known = self._earlier.waivers.changed_tests
        waivers = Waivers(known, tuple(self._not_run), untestable=self._reasons)
        earlier = EarlierRound(waivers, self._has_unshown_work)
        evidence = with_code_inherited(evidence)
        decision = judge(evidence, task_text, declared, earlier)
        if unseen := set(decision.waivers.changed_tests) - self._changed_tests:
            # They were declared, but no reviewer saw them, and no declaration can settle that.
            reports = tuple(
                replace(r, inherited=(*r.inherited, *(t for t in r.changed_tests if t in unseen)))
                for r in evidence.reports
            )
            return judge(replace(evidence, reports=reports), task_text, declared, earlier)
        return decision
