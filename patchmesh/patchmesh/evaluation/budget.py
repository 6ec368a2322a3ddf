"""One budget for all of an evaluation's tasks.

The mesh holds each task to its cap. A task starts only once its whole cap is set aside, on disk, so
the caps of those that may be spending and the bills of the rest never add up to more.
"""

import asyncio

from patchmesh.evaluation.limits import EvaluationLimits
from patchmesh.evaluation.output_folder import OutputFolder, Trial
from patchmesh_domain.errors import UsageError
from patchmesh_domain.spend.amounts import NANO, Amount, Spend


class Budget:
    def __init__(self, record: OutputFolder, terms: EvaluationLimits) -> None:
        self._record = record
        self._cap, self._task_cap = terms.cap, terms.task_cap
        self._running = 0
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()
        self.committed = sum(map(self._share, record.trials.values()), Amount())
        if any(trial.held for trial in record.trials.values()) and not self._fits(self.committed):
            raise UsageError(
                f"${self.committed.nano_usd / NANO:g} and {self.committed.unpriced_tokens:,} "
                "tokens are spent, or promised to tasks under way; give at least that much"
            )

    def may_afford(self, trial: Trial) -> bool:
        return trial.held or bool(self._running) or self._fits(self._with_held(trial))

    async def hold(self, trial: Trial) -> bool:
        """Wait for room, first come first served. Returns False if none can come."""
        if not trial.held:
            async with self._turn:
                while not self._fits(wanted := self._with_held(trial)):
                    if not self._running:
                        return False
                    self._freed.clear()
                    await self._freed.wait()
                self.committed, trial.held = wanted, True
                self._record.save(trial)
        self._running += 1
        return True

    def settle(self, trial: Trial, spend: Spend) -> None:
        """Its task has stopped, and `spend` is all that it has spent."""
        others = self._without(trial)
        trial.held, trial.spend = False, spend
        self._record.save(trial)
        self.committed = others + spend.charged
        self._running -= 1
        self._freed.set()

    def _share(self, trial: Trial) -> Amount:
        return self._task_cap if trial.held else trial.spend.charged

    def _without(self, trial: Trial) -> Amount:
        return self.committed - self._share(trial)

    def _with_held(self, trial: Trial) -> Amount:
        return self._without(trial) + self._task_cap

    def _fits(self, amount: Amount) -> bool:
        cap = self._cap
        return amount.nano_usd <= cap.nano_usd and amount.unpriced_tokens <= cap.unpriced_tokens
