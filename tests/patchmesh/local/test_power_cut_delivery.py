"""A branch that a task has reported survives a power cut on the repository's disk."""

import subprocess

from tests.patchmesh.local.test_power_cut import disk  # noqa: F401
from tests.support import SLUG, SLUG_TESTS, Repo


async def test_a_delivered_branch_is_on_the_disk(disk, team):  # noqa: F811
    repo = Repo(disk.path / "repo", {"slug.py": SLUG, "test_slug.py": SLUG_TESTS})
    subprocess.run(["sync", "--file-system", repo.path], check=True)
    task = await team.run(repo=repo.path)
    assert task.status == "passed"
    disk.cut_power()
    disk.restart()
    repo.git("fsck", "--full")
    assert repo.changed(task.branch) == ["slug.py"]
