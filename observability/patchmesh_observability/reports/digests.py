"""Boiling a task down to its figures."""

from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import astuple, replace

from patchmesh_domain.events import TaskSummary
from patchmesh_domain.settings.flows import EXECUTOR
from patchmesh_domain.spend.amounts import Charge, Spend
from patchmesh_domain.spend.digest import UNKNOWN, Counts, Digest
from patchmesh_domain.task.project import Project
from patchmesh_domain.task.state import Task

ADVISORY = ("review", "retro")  # flows whose status is no measure of the team's work

Part = tuple[str, str, Counts]  # of a role and a model


class TaskDigest(Struct, frozen=True, gc=False):
    summary: TaskSummary
    digest: Digest


def flow_of(task: Task) -> str:
    if task.request.review:
        return "review"
    project = next(task.results(Project), None)
    return project.settings.flow if project else task.request.flags.flow or UNKNOWN


def seconds_to_ship(task: Task) -> float | None:
    shipped = task.tally.first_shipped
    return shipped - task.created if shipped and flow_of(task) not in ADVISORY else None


def digest_of(task: Task) -> Digest:
    tally, unsettled = task.tally, []
    parts = [(each.role, each.model, Counts(revisions=1)) for each in tally.revisions]
    for each in tally.handoffs:
        parts.append((each.from_role, each.model, Counts(handoffs=1, accepted=int(each.accepted))))
    for step in task.steps.values():
        if step.result:
            parts += spending(step.role, step.spend, tally.charges[step.name])
        elif step.role != EXECUTOR and (step.status, step.attempt) != ("queued", 1):
            unsettled.append((step.name, step.role))
    return add(Digest(flow_of(task), seconds_to_ship(task), unsettled=tuple(unsettled)), parts)


def spending(role: str, spend: Spend, charges: tuple[Charge, ...]) -> Iterator[Part]:
    """A journal that was begun without the sums by model has only its total."""
    if sum(charge.tokens.total for charge in charges) != spend.tokens.total:
        charges = (Charge(UNKNOWN, spend.tokens, spend.billed),)
    for charge in charges:
        yield role, charge.model, Counts(*astuple(charge.tokens), *astuple(charge.amount))


def add(digest: Digest, parts: Iterable[Part]) -> Digest:
    roles, models = ({k: [v] for k, v in own.items()} for own in (digest.roles, digest.models))
    for role, model, counts in parts:
        roles.setdefault(role, []).append(counts)
        models.setdefault(model, []).append(counts)
    by_role, by_model = ({k: Counts.sum(v) for k, v in own.items()} for own in (roles, models))
    return replace(digest, roles=by_role, models=by_model)
