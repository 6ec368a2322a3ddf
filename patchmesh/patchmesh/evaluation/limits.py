"""The limits and models that all of an evaluation's tasks run under."""

import math
import os
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from patchmesh_domain.errors import UsageError
from patchmesh_domain.settings.schema import DEFAULT_BUDGET, DEFAULT_TOKEN_CAP
from patchmesh_domain.settings.values import Count, Dollars
from patchmesh_domain.spend.amounts import NANO, Amount

_MAX_SHARES = 10


class LimitOptions(Struct, frozen=True):
    """The limits given on the command line. None means the default, or the earlier value."""

    budget: Dollars | None = None
    task_budget: Dollars | None = None
    token_cap: Count | None = None


class EvaluationLimits(Struct, frozen=True):
    """The settings that an evaluation was started with, as stored in terms.json."""

    id: str  # part of each task's idempotency key
    models: tuple[str, ...]
    sandbox: bool
    budget: float
    token_cap: int | None  # None: the default number of tokens per dollar of the budget
    task_cap: Amount = Amount()
    format: int = 1

    @property
    def cap(self) -> Amount:
        """The limit for all tasks together."""
        tokens = self.token_cap or round(self.budget * DEFAULT_TOKEN_CAP / DEFAULT_BUDGET)
        return Amount(round(self.budget * NANO), max(1, tokens))


def new_limits(
    options: LimitOptions, models: Sequence[str], sandbox: bool, tasks: int, usual_budget: float
) -> EvaluationLimits:
    """Return the limits of a new evaluation.

    Unless one is requested, a task's cap is an equal share of the budget, but at least a tenth of
    it, and at most `usual_budget`. Its token cap is the same fraction of the total.
    """
    budget = options.budget or DEFAULT_BUDGET
    limits = EvaluationLimits(
        os.urandom(8).hex(), tuple(sorted(models)), sandbox, budget, options.token_cap
    )
    total = limits.cap
    share = min(round(usual_budget * NANO), total.nano_usd // min(tasks, _MAX_SHARES))
    task_nano_usd = round(options.task_budget * NANO) if options.task_budget else share
    if task_nano_usd > total.nano_usd:
        raise UsageError(f"--task-budget is more than the --budget of ${budget:g} for all tasks")
    if not task_nano_usd:
        raise UsageError("the budget is too small for any task")
    tokens = max(1, total.unpriced_tokens * task_nano_usd // total.nano_usd)
    return replace(limits, task_cap=Amount(task_nano_usd, tokens))


def renewed_limits(
    limits: EvaluationLimits, options: LimitOptions, models: Sequence[str], sandbox: bool
) -> EvaluationLimits:
    """Return the limits for continuing an evaluation.

    Only the totals may change. With other models or task caps, the tasks could not be compared.
    """
    task_budget = limits.task_cap.nano_usd / NANO
    began = None
    if tuple(sorted(models)) != limits.models:
        began = " ".join(f"--model {model}" for model in limits.models) or "no --model"
    elif options.task_budget and not math.isclose(options.task_budget, task_budget, rel_tol=1e-5):
        began = f"--task-budget {task_budget:g}"
    elif sandbox != limits.sandbox:
        began = "the sandbox" if limits.sandbox else "--no-sandbox"
    if began:
        raise UsageError(f"this evaluation began with {began}; keep to that, or use another --out")
    budget, token_cap = options.budget or limits.budget, options.token_cap or limits.token_cap
    return replace(limits, budget=budget, token_cap=token_cap)
