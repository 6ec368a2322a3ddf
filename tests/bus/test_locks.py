import random
from itertools import combinations

from patchmesh_domain.task.plans import overlap
from tests.support import held_locks

PATHS = ["", "a", "a/b", "a/b/c", "ab", "A/B", "d", "é"]


async def test_a_holder_gets_all_its_paths_or_none(bus):
    wanted = {"one": ["src"], "two": ["docs", "src/a.py"], "three": ["docs", "src2"]}
    assert await bus.locks.hold("/r", "b", "t", 1, wanted) == {
        "one": ("src",),
        "three": ("docs", "src2"),
    }


async def test_branches_never_wait_for_each_other_and_tasks_on_one_do(bus):
    assert await bus.locks.hold("/r", "b", "t", 1, {"one": [""]})
    assert await bus.locks.hold("/r", "other", "u", 2, {"two": [""]})
    assert not await bus.locks.hold("/r", "b", "v", 3, {"three": ["a"]})
    await bus.locks.hold("/r", "b", "t", 4, {})
    assert await bus.locks.hold("/r", "b", "v", 3, {"three": ["a"]})


async def test_an_orchestrator_that_is_behind_changes_nothing(bus):
    await bus.locks.hold("/r", "b", "t", 5, {})
    assert await bus.locks.hold("/r", "b", "t", 4, {"old": ["a"]}) == {}


async def test_held_locks_never_overlap_and_free_ones_are_never_refused(bus):
    chance = random.Random(1)
    for seq in range(200):
        task = chance.choice("tuv")
        wanted = {
            f"{task}{n}": chance.sample(PATHS, chance.randint(1, 2))
            for n in range(chance.randrange(3))
        }
        got = await bus.locks.hold("/r", "b", task, seq, wanted)
        held = await held_locks(bus, "/r", "b")
        assert not any(overlap(a, b) for a, b in combinations(held.values(), 2))
        for holder in wanted.keys() - got.keys():
            assert any(overlap(wanted[holder], paths) for paths in held.values())
