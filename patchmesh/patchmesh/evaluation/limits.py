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

_SHARES = 10


class RequestedLimits(Struct, frozen=True):
    budget: Dollars | None = None
    task_budget: Dollars | None = None
    token_cap: Count | None = None


class EvaluationLimits(Struct, frozen=True):
    id: str  # in each task's key
    models: tuple[str, ...]
    sandbox: bool
    budget: float
    token_cap: int | None  # None: as many for each dollar as a task has by default
    task_cap: Amount = Amount()
    format: int = 1

    @property
    def cap(self) -> Amount:
        tokens = self.token_cap or round(self.budget * DEFAULT_TOKEN_CAP / DEFAULT_BUDGET)
        return Amount(round(self.budget * NANO), max(1, tokens))


def new_terms(
    wishes: RequestedLimits, models: Sequence[str], sandbox: bool, tasks: int, usual_budget: float
) -> EvaluationLimits:
    budget = wishes.budget or DEFAULT_BUDGET
    terms = EvaluationLimits(
        os.urandom(8).hex(), tuple(sorted(models)), sandbox, budget, wishes.token_cap
    )
    whole = terms.cap
    share = min(round(usual_budget * NANO), whole.nano_usd // min(tasks, _SHARES))
    money = round(wishes.task_budget * NANO) if wishes.task_budget else share
    if money > whole.nano_usd:
        raise UsageError(f"--task-budget is more than the --budget of ${budget:g} for all tasks")
    if not money:
        raise UsageError("the budget is too small for any task")
    tokens = max(1, whole.unpriced_tokens * money // whole.nano_usd)
    return replace(terms, task_cap=Amount(money, tokens))


def renewed_terms(
    terms: EvaluationLimits, wishes: RequestedLimits, models: Sequence[str], sandbox: bool
) -> EvaluationLimits:
    """Only the totals may change. Anything else would make its tasks unfit to compare."""
    task_budget = terms.task_cap.nano_usd / NANO
    began = None
    if tuple(sorted(models)) != terms.models:
        began = " ".join(f"--model {model}" for model in terms.models) or "no --model"
    elif wishes.task_budget and not math.isclose(wishes.task_budget, task_budget, rel_tol=1e-5):
        began = f"--task-budget {task_budget:g}"
    elif sandbox != terms.sandbox:
        began = "the sandbox" if terms.sandbox else "--no-sandbox"
    if began:
        raise UsageError(f"this evaluation began with {began}; keep to that, or use another --out")
    return replace(
        terms, budget=wishes.budget or terms.budget, token_cap=wishes.token_cap or terms.token_cap
    )
