"""Computes an evaluation's scores, which are the content of report.json."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import get_args

from msgspec import Struct

from patchmesh.evaluation.limits import EvaluationLimits
from patchmesh.evaluation.output_folder import OutputFolder, Trial
from patchmesh.evaluation.verdicts import Outcome, Verdict
from patchmesh_domain.spend.amounts import NANO, Spend, Tokens

_STOPPED = Verdict("not_run", "the evaluation was stopped first")


class InstanceResult(Struct, frozen=True):
    """The verdict, status and cost of one flow on one instance."""

    instance_id: str
    flow: str
    outcome: Outcome
    why: str
    task: str | None
    status: str | None
    reason: str | None
    tokens: Tokens
    cost_usd: float | None
    seconds: float


class Score(Struct, frozen=True):
    """One flow's totals."""

    flow: str
    instances: int
    resolved: int
    unresolved: int
    not_judged: int
    environment_broken: int
    not_run: int
    resolved_share: float | None  # of those that are resolved or unresolved
    resolved_in_common: int
    stopped_at_cap: int
    tokens: Tokens
    cost_usd: float | None
    predictions: str


class Scores(Struct, frozen=True):
    """The report of an evaluation."""

    flows: list[Score]
    judged_in_common: int  # instances that have a verdict in every flow
    budget_usd: float
    token_cap: int
    task_budget_usd: float
    task_token_cap: int
    # These three cover the whole folder, whichever instances and flows were chosen.
    tokens: Tokens
    cost_usd: float | None
    unconfirmed_usd: float
    results: list[InstanceResult]
    format: int = 1


def score(
    output: OutputFolder,
    limits: EvaluationLimits,
    grid: Sequence[Sequence[Trial]],
    verdicts: Mapping[tuple[str, str], Verdict],
    predictions: Mapping[str, Path],
) -> Scores:
    """Sum up the trials. `grid` has a row for each instance, and a column for each flow."""

    def verdict(trial: Trial) -> Verdict:
        return verdicts.get((trial.instance, trial.flow), _STOPPED)

    common = {row[0].instance for row in grid if all(verdict(t).is_final for t in row)}

    def flow_score(trials: Sequence[Trial]) -> Score:
        counts = Counter(verdict(trial).outcome for trial in trials)
        resolved = [trial for trial in trials if verdict(trial).outcome == "resolved"]
        judged = len(resolved) + counts["unresolved"]
        spend = sum((trial.spend for trial in trials), Spend())
        return Score(
            trials[0].flow,
            len(trials),
            **{outcome: counts[outcome] for outcome in get_args(Outcome)},
            resolved_share=len(resolved) / judged if judged else None,
            resolved_in_common=sum(trial.instance in common for trial in resolved),
            stopped_at_cap=sum(t.reason == "budget" and t.patch is not None for t in trials),
            tokens=spend.tokens,
            cost_usd=spend.cost_usd,
            predictions=str(predictions[trials[0].flow]),
        )

    total = sum((trial.spend for trial in output.trials.values()), Spend())
    return Scores(
        [flow_score(column) for column in zip(*grid, strict=True)],
        len(common),
        limits.budget,
        limits.cap.unpriced_tokens,
        limits.task_cap.nano_usd / NANO,
        limits.task_cap.unpriced_tokens,
        total.tokens,
        total.cost_usd,
        total.unconfirmed.nano_usd / NANO,
        [_row(trial, verdict(trial)) for row in grid for trial in row],
    )


def _row(trial: Trial, verdict: Verdict) -> InstanceResult:
    about = (trial.task, trial.status, trial.reason, trial.spend.tokens, trial.spend.cost_usd)
    return InstanceResult(
        trial.instance, trial.flow, verdict.outcome, verdict.why, *about, trial.seconds
    )
