import asyncio

import pytest

from patchmesh import UsageError
from patchmesh.evaluation.budget import Budget
from patchmesh.evaluation.instances import Instance
from patchmesh.evaluation.limits import LimitOptions, new_limits, renewed_limits
from patchmesh.evaluation.output_folder import OutputFolder
from patchmesh_domain.spend.amounts import NANO, Amount, Spend


def trials(record):
    return [record.trial(Instance(name, "repo", "commit", "text"), "solo") for name in "abc"]


async def test_a_cap_stays_set_aside_when_the_process_dies(tmp_path):
    terms, record = new_limits(LimitOptions(10, 6), (), True, 3, 5), OutputFolder(tmp_path)
    record.set_limits(terms)
    assert await Budget(record, terms).hold(trials(record)[0])

    record = OutputFolder(tmp_path)
    with pytest.raises(UsageError, match="promised to tasks under way"):
        Budget(record, renewed_limits(record.limits, LimitOptions(5), (), True))
    budget, (a, b, c) = Budget(record, record.limits), trials(record)
    assert await budget.hold(a)
    waiting = asyncio.create_task(budget.hold(b))
    await asyncio.sleep(0)
    assert not waiting.done()
    budget.settle(a, Spend(billed=Amount(3 * NANO), unconfirmed=Amount(NANO)))
    assert await waiting
    budget.settle(b, Spend(billed=Amount(1)))
    assert not await budget.hold(c)
    assert Budget(OutputFolder(tmp_path), terms).committed == Amount(4 * NANO + 1)
