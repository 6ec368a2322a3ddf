"""The branch that a plan's steps are merged into, one at a time."""

from msgspec.structs import replace

from patchmesh_domain.settings.flows import EXECUTOR
from patchmesh_domain.task.evidence import some
from patchmesh_domain.task.plans import PlanStep, describe_step, within
from patchmesh_domain.task.project import Commit
from patchmesh_domain.task.results import CodeReport, Finished, Merged
from patchmesh_domain.task.steps import Merge, Section
from patchmesh_orchestrator.engine.run import Run
from patchmesh_orchestrator.stages.brief import Brief, assign, commit_title, report_of
from patchmesh_orchestrator.stages.candidate import Candidate


class Integration:
    def __init__(self, run: Run, brief: Brief) -> None:
        self._run = run
        self._brief = brief
        self._reports: list[CodeReport] = []
        self._strays: list[str] = []
        self.head: Commit | None = None
        self.summary = ""
        self.finished: list[PlanStep] = []

    def has(self, step: PlanStep) -> bool:
        """A new plan may list a finished step again."""
        return replace(step, needs=()) in [replace(done, needs=()) for done in self.finished]

    def preface(self, step: PlanStep) -> str:
        return f"{self.summary}\n- {step.id}: ".lstrip()

    def add(self, step: PlanStep, name: str, done: Finished) -> Finished:
        """Nothing here changes unless the merge is complete."""
        report = report_of(done, CodeReport)
        summary = self.preface(step) + report.summary
        if done.start == self.head:
            self.head = done.commit
        elif done.commit != done.start:
            self.head = self._merge(step, name, done, summary)
        self.summary = summary
        self._reports.append(report)
        self.finished += [] if report.plan_problem else [step]
        if strays := [p for p in done.paths if not any(within(p, own) for own in step.paths)]:
            self._strays.append(f"- {step.id}: {some(strays, 50)}")
        return done

    def as_work(self, replies_seen: int) -> Candidate:
        report = CodeReport(
            self.summary,
            changed_tests=tuple(test for report in self._reports for test in report.changed_tests),
            failures_unrelated=any(report.failures_unrelated for report in self._reports),
        )
        strays = Section(
            "Edits outside the files that the plan gave a step", "\n".join(self._strays)
        )
        return Candidate(report, self.head, replies_seen, (strays,))

    def _merge(self, step: PlanStep, name: str, done: Finished, summary: str) -> Commit | None:
        run, brief = self._run, self._brief
        sides = "-".join(
            commit.sha[:6] if commit else "base" for commit in (self.head, done.commit)
        )
        job = Merge(brief.project, self.head, done.start, done.commit, commit_title(run), summary)
        merged = run.step(f"merge-{name}-{sides}", EXECUTOR, job, Merged)
        if not merged.conflicts:
            return merged.commit
        told = [
            Section("The team's work so far", summary),
            Section("The step that was merged last", describe_step(step)),
            Section("To fix now: conflicts in these files", "\n".join(merged.conflicts)),
        ]
        mend = {
            "start": merged.commit,
            "preface": f"{summary}\n- debugger: ",
            "conflicts": merged.conflicts,
        }
        mended = assign(
            run, brief, f"debugger-{name}-{sides}", "debugger", told, None, revision=True, **mend
        )
        return mended.commit
