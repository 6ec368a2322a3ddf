"""Running one plan: a step starts once its needs are merged and its paths are free."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from patchmesh_domain.task.plans import Plan, PlanStep, describe_step, overlap
from patchmesh_domain.task.results import CodeReport, Finished
from patchmesh_domain.task.steps import Section
from patchmesh_domain.text import clip
from patchmesh_orchestrator.engine.run import PartResult, Run
from patchmesh_orchestrator.stages.attempts import best_attempt
from patchmesh_orchestrator.stages.brief import Brief, assign, report_of
from patchmesh_orchestrator.stages.integration import Integration


class PlanGraph:
    def __init__(
        self,
        run: Run,
        brief: Brief,
        plan: Plan,
        number: int,
        replies_seen: int,
        merged: Integration,
    ) -> None:
        self._run = run
        self._brief = brief
        self._replies_seen = replies_seen
        self._merged = merged
        self._suffix = f"@{number}" if number > 1 else ""
        self._left = {step.id: step for step in plan.steps if not merged.has(step)}
        self._replies = replies_seen  # how many there were when the last merged step ended
        self.problems: list[str] = []

    def complete(self) -> bool:
        """False: a step or the person wants a new plan, and all that had started is merged."""
        merging = self._merge_in_turn()
        branches = {step: self._look(step) for step in self._left.values()}
        held = {step: branch for step, branch in branches.items() if branch.steps}
        if merging:
            held[merging[0]] = merging[1]
        said_more = (
            len(self._run.task.replies) if self._left else self._replies
        ) > self._replies_seen
        if not (self.problems or said_more or any(branch.stop for branch in held.values())):
            for step, branch in branches.items():
                free = not any(overlap(step.paths, other.paths) for other in held)
                if free and self._left.keys().isdisjoint(step.needs):
                    held[step] = branch
        if held:
            self._run.wait_for([self._locked(step, branch) for step, branch in held.items()])
        return not (self.problems or said_more)

    def _merge_in_turn(self) -> tuple[PlanStep, PartResult[Finished]] | None:
        """In the order that the steps ended, which no later event can change."""
        ended = []
        for step in self._left.values():
            branch = self._look(step)
            own = [state for state in branch.steps if state.role == step.role]
            statuses = {state.status for state in own}
            if "done" in statuses and statuses <= {"done", "failed"}:
                ended.append((max(own, key=lambda state: state.place), step, branch))
        for last, step, branch in sorted(ended, key=lambda each: each[0].place):
            if (done := branch.result) is None:
                return None  # its best attempt is still being chosen
            merge = self._run.look(partial(self._merged.add, step, self._name(step), done))
            if merge.result is None:
                return step, merge
            del self._left[step.id]
            self._replies = last.replies
            if problem := report_of(done, CodeReport).plan_problem:
                self.problems.append(f"- {step.id}: {problem}")
        return None

    def _look(self, step: PlanStep) -> PartResult[Finished]:
        def code(suffix: str) -> Finished:
            merged = self._merged
            name, told = f"step-{self._name(step)}{suffix}", self._sections(step)
            job = {"start": merged.head, "preface": merged.preface(step), "planned": True}
            job["focus"] = "\n".join([step.title, *step.files, *step.criteria])
            return assign(self._run, self._brief, name, step.role, told, None, **job)

        remark = Section("Judge only this step of the plan", describe_step(step))
        label = self._name(step)
        return self._run.look(
            partial(best_attempt, self._run, self._brief, code, ["reviewer"], label, (remark,))
        )

    def _sections(self, step: PlanStep) -> Sequence[Section]:
        done = self._merged.summary
        others = [other for other in self._left.values() if other is not step]
        return [
            *([Section("Steps that others do", _outline(others))] if others else []),
            *([Section("Steps that are done and in the files", done)] if done else []),
            Section("Your step (edit other files only if it needs that)", describe_step(step)),
        ]

    def _locked(self, step: PlanStep, branch: PartResult[Finished]) -> PartResult[Finished]:
        holder = f"step-{self._name(step)}"
        self._run.locks[holder] = step.paths
        return replace(branch, due={n: due._replace(lock=holder) for n, due in branch.due.items()})

    def _name(self, step: PlanStep) -> str:
        return step.id + self._suffix


def _outline(steps: Sequence[PlanStep]) -> str:
    return clip("\n".join(f"- {step.id}: {step.title}" for step in steps), 4000)
