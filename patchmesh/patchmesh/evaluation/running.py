"""Runs each flow on each instance, and has each result judged."""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from patchmesh.client.mesh import Mesh
from patchmesh.client.task_handle import TaskHandle
from patchmesh.evaluation.budget import Budget
from patchmesh.evaluation.instances import Instance
from patchmesh.evaluation.judging import NO_COMMAND, Judge
from patchmesh.evaluation.limits import EvaluationLimits
from patchmesh.evaluation.output_folder import OutputFolder, Trial
from patchmesh.evaluation.repositories import Copies, InstanceOrigin
from patchmesh.evaluation.unattended import attend, is_interrupted, patch_of, spending
from patchmesh.evaluation.verdicts import Verdict
from patchmesh_domain.errors import EnvironmentProblem, UsageError
from patchmesh_domain.redaction import redact
from patchmesh_domain.settings.callers import InvalidState, NotFound, OrchestratorTimeout
from patchmesh_domain.spend.amounts import NANO, Spend
from patchmesh_domain.task.forge_hosts import leading_links
from patchmesh_workspace.workspace import Workspace

_MAX_REFUSALS = 3
_CAP_TOO_LOW = "a task's cap is too low for one call; raise --task-budget or --token-cap"
_OVER_BUDGET = Verdict("not_run", "too little of the budget is left; raise --budget or --token-cap")


class Evaluation:
    """One run of an evaluation. It collects `verdicts` by instance and flow."""

    def __init__(
        self,
        mesh: Mesh,
        workspace: Workspace,
        output: OutputFolder,
        limits: EvaluationLimits,
        parallel: int,
        on_verdict: Callable[[Trial, Verdict], None],
    ) -> None:
        self._mesh = mesh
        self._workspace = workspace
        self._output = output
        self._limits = limits
        self._on_verdict = on_verdict
        self._budget = Budget(output, limits)
        self._copies = Copies(workspace, limits.id, limits.sandbox)
        self._parallel = parallel
        self._slots = asyncio.Semaphore(parallel)
        self._cores = asyncio.Semaphore(max(2, os.cpu_count() or 1))
        self._refusals = 0  # consecutive new tasks that could not call their model
        self._halt: Verdict | None = None  # once set, the verdict of all trials not yet started
        self._usage_error: UsageError | None = None
        self.verdicts: dict[tuple[str, str], Verdict] = {}

    async def run(self, rows: Sequence[tuple[Instance, list[Trial]]]) -> None:
        """Run and judge the trials.

        Those that an earlier run left in progress go first, because the others may need the budget
        that they have reserved.
        """
        for instance, trials in rows:
            finished = [trial for trial in trials if trial.patch is not None]
            self._record_known_verdicts(instance, finished)
        begun = [(each, [trial for trial in trials if trial.held]) for each, trials in rows]
        rest = [(each, [trial for trial in trials if not trial.held]) for each, trials in rows]
        for part in (begun, rest):
            queue = [row for row in reversed(part) if row[1]]
            try:
                async with asyncio.TaskGroup() as group:
                    for _ in range(min(self._parallel, len(queue))):
                        group.create_task(self._work_through(queue))
            except ExceptionGroup as errors:
                raise _first(errors) from None
        if self._usage_error:
            raise self._usage_error

    async def _work_through(self, queue: list[tuple[Instance, list[Trial]]]) -> None:
        while queue and not self._usage_error:
            instance, trials = queue.pop()
            if due := self._record_known_verdicts(instance, trials):
                await self._run_instance(instance, due)

    def _record_known_verdicts(self, instance: Instance, trials: list[Trial]) -> list[Trial]:
        """Record each verdict that is known without any work, and return the other trials."""
        due = []
        for trial in trials:
            if verdict := self._known_verdict(instance, trial):
                self.verdicts[trial.instance, trial.flow] = verdict
            else:
                due.append(trial)
        return due

    def _known_verdict(self, instance: Instance, trial: Trial) -> Verdict | None:
        """Return the trial's verdict if it needs neither a task nor a test run."""
        if trial.patch is None:
            if trial.held:
                return None
            return self._halt or (None if self._budget.may_afford(trial) else _OVER_BUDGET)
        if instance.test_command is None:
            return NO_COMMAND
        return trial.verdict if trial.grading_digest == instance.grading_digest else None

    async def _run_instance(self, instance: Instance, trials: list[Trial]) -> None:
        """Prepare an instance's judge, then run and judge its trials concurrently."""
        judge, root = Judge(self._workspace, instance, self._cores), None
        try:
            origin = await self._copies.fetch(instance)
            root = await self._copies.make(origin, instance, f"judge {origin.mirror.repo}")
            flaw = await judge.prepare(root, origin.base, self._limits.sandbox)
        except (EnvironmentProblem, UsageError) as error:
            flaw = Verdict("environment_broken", str(error))

        async def try_one(trial: Trial) -> None:
            # Spend nothing on a new task whose result could not be judged on this machine.
            cannot_be_judged = flaw and flaw.outcome == "environment_broken" and not trial.held
            verdict = None
            if root and trial.patch is None and not cannot_be_judged:
                async with self._slots:
                    verdict = await self._run_task(instance, origin, trial)
            self._conclude(trial, verdict or flaw or await self._judge(judge, instance, trial))

        async with asyncio.TaskGroup() as group:
            for trial in trials:
                group.create_task(try_one(trial))
        if root:
            await self._copies.release(root, origin.base)

    async def _judge(self, judge: Judge, instance: Instance, trial: Trial) -> Verdict:
        try:
            verdict = await judge.judge(trial.patch or "")
        except EnvironmentProblem as error:
            return Verdict("environment_broken", str(error))
        if verdict.is_final:
            trial.verdict, trial.grading_digest = verdict, instance.grading_digest
            self._output.save(trial)
        return verdict

    def _conclude(self, trial: Trial, verdict: Verdict) -> None:
        verdict = Verdict(verdict.outcome, redact(verdict.why))
        self.verdicts[trial.instance, trial.flow] = verdict
        if not self._usage_error:
            self._on_verdict(trial, verdict)

    async def _run_task(
        self, instance: Instance, origin: InstanceOrigin, trial: Trial
    ) -> Verdict | None:
        """Run the trial's task and store its patch, or return the verdict on why it has none."""
        is_new, was_held, cap = trial.task is None, trial.held, self._limits.task_cap
        if not await self._budget.hold(trial):
            return _OVER_BUDGET
        if self._halt and not was_held:
            self._budget.settle(trial, trial.spend)
            return self._halt
        root = await self._copies.make(origin, instance, trial.flow)
        try:
            handle = await self._submit(instance, root, origin.base, trial)
        except NotFound:
            # The task's spending is unknown, so assume that it used its whole cap.
            lost = Spend(unconfirmed=cap - trial.spend.charged) if was_held else Spend()
            self._budget.settle(trial, trial.spend + lost)
            return Verdict("not_run", f"this mesh does not have its task, {trial.task}")
        except UsageError as error:
            if isinstance(error, OrchestratorTimeout) or was_held:
                raise
            self._budget.settle(trial, trial.spend)
            self._usage_error, self._halt = error, Verdict("not_run", str(error))
            return self._halt
        verdict = await self._collect(handle, trial, is_new)
        await self._copies.release(root, origin.base)
        return verdict

    async def _collect(self, handle: TaskHandle, trial: Trial, is_new: bool) -> Verdict | None:
        """Wait for a task, record its patch and spending, and return any failure verdict."""
        task = await attend(handle)
        spend = await spending(await self._mesh.bus(), task, self._limits.task_cap)
        outcome = task.outcome
        never_began = outcome.reason == "budget" and not spend.tokens.total
        try:
            patch = None if never_began or is_interrupted(outcome) else await patch_of(handle)
        except EnvironmentProblem as error:
            self._budget.settle(trial, spend)
            return Verdict("environment_broken", f"its work cannot be read: {error}")
        trial.status, trial.reason, trial.patch = outcome.status, outcome.reason, patch
        trial.seconds = task.updated - task.created
        self._budget.settle(trial, spend)
        if patch is not None and outcome.status == "waiting":
            with suppress(InvalidState):
                await handle.cancel()
        if outcome.reason == "environment":
            return Verdict("environment_broken", outcome.detail)
        if patch is not None:
            self._refusals = 0
            return None
        why = _CAP_TOO_LOW if never_began and not is_interrupted(outcome) else outcome.detail
        self._refusals += is_new and outcome.status == "waiting"
        if self._refusals >= _MAX_REFUSALS:
            self._halt = Verdict("not_run", f"{_MAX_REFUSALS} tasks in a row stopped: {why}")
        return Verdict("not_run", why)

    async def _submit(self, instance: Instance, root: Path, base: str, trial: Trial) -> TaskHandle:
        """Submit the trial's task.

        This is repeated when an evaluation resumes: the idempotency key returns the same task, and
        the mesh gets this process's API keys.
        """
        limits, text = self._limits, instance.problem_statement
        if trial.task:
            await self._mesh.task(trial.task)  # raises NotFound if this mesh does not have it
        handle = await self._mesh.submit(
            # A link at the very start would be replaced by its thread, which may have the fix.
            f"Resolve this:\n{text}" if leading_links(text) else text,
            root,
            base=base,
            flow=trial.flow,
            model=limits.models,
            budget=limits.task_cap.nano_usd / NANO,
            token_cap=limits.task_cap.unpriced_tokens,
            approve="none",
            key=f"eval/{limits.id}/{trial.flow}/{trial.task_digest}/{trial.instance}",
            sandbox=limits.sandbox,
        )
        trial.task = handle.id
        self._output.save(trial)
        return handle


def _first(error: Exception) -> Exception:
    return _first(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
