"""A mirror that is damaged between two verifications is found by git's own errors."""

from patchmesh_workspace.system import integrity
from tests.agents.test_damaged_caches import damage
from tests.support import DONE, FIX, Gate


async def test_the_step_is_taken_up_again_with_its_edits(team, home, monkeypatch):
    monkeypatch.setattr(integrity, "_INTERVAL_FACTOR", 10**9)
    gate = Gate(DONE)
    await team.submit({"coder": [FIX, gate]}, flow="solo")
    await gate.reached.wait()
    damage(home, "mirror.git/objects/??/*")
    gate.opened.set()
    report = await team.task.result()
    assert report.status == "passed", report.detail
    assert team.repo.changed(report.branch) == ["slug.py"]
