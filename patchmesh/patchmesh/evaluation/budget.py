"""Enforces one budget across all of an evaluation's tasks.

The mesh keeps each task within its own cap. A task starts only after its whole cap has been
reserved, and the reservation is saved to disk. So the caps of the tasks that may be spending, plus
what the others have spent, never exceed the budget, even after a crash.
"""

import asyncio

from patchmesh.evaluation.limits import EvaluationLimits
from patchmesh.evaluation.output_folder import OutputFolder, Trial
from patchmesh_domain.errors import UsageError
from patchmesh_domain.spend.amounts import NANO, Amount, Spend


class Budget:
    """Reserves and settles the caps of trials. `committed` is all that is spent or reserved."""

    def __init__(self, output: OutputFolder, limits: EvaluationLimits) -> None:
        self._output = output
        self._cap, self._task_cap = limits.cap, limits.task_cap
        self._running = 0
        self._queue = asyncio.Lock()
        self._freed = asyncio.Event()
        self.committed = sum(map(self._committed_for, output.trials.values()), Amount())
        if any(trial.held for trial in output.trials.values()) and not self._fits(self.committed):
            raise UsageError(
                f"${self.committed.nano_usd / NANO:g} and {self.committed.unpriced_tokens:,} "
                "tokens are spent, or promised to tasks under way; give at least that much"
            )

    def may_afford(self, trial: Trial) -> bool:
        """Whether the trial fits in the budget now, or might once running tasks have settled."""
        return trial.held or bool(self._running) or self._fits(self._with_held(trial))

    async def hold(self, trial: Trial) -> bool:
        """Reserve the trial's cap, in order of arrival. Return False if it can never fit."""
        if not trial.held:
            async with self._queue:
                while not self._fits(wanted := self._with_held(trial)):
                    if not self._running:
                        return False
                    self._freed.clear()
                    await self._freed.wait()
                self.committed, trial.held = wanted, True
                self._output.save(trial)
        self._running += 1
        return True

    def settle(self, trial: Trial, spend: Spend) -> None:
        """Replace a stopped trial's reservation with `spend`, which is its total spending."""
        others = self._without(trial)
        trial.held, trial.spend = False, spend
        self._output.save(trial)
        self.committed = others + spend.charged
        self._running -= 1
        self._freed.set()

    def _committed_for(self, trial: Trial) -> Amount:
        return self._task_cap if trial.held else trial.spend.charged

    def _without(self, trial: Trial) -> Amount:
        return self.committed - self._committed_for(trial)

    def _with_held(self, trial: Trial) -> Amount:
        return self._without(trial) + self._task_cap

    def _fits(self, amount: Amount) -> bool:
        cap = self._cap
        return amount.nano_usd <= cap.nano_usd and amount.unpriced_tokens <= cap.unpriced_tokens
