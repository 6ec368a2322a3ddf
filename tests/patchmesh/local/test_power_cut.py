"""What survives a power cut on a local mesh.

The store is on a loop-mounted ext4 file system. The cut is its shutdown ioctl, which drops whatever
has not reached the device, as xfstests does it. Then the file system is mounted again.
"""

import asyncio
import fcntl
import os
import shutil
import struct
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest

from patchmesh import connect
from patchmesh.local import nats_server, syncing
from patchmesh.local.servers import LocalServers
from patchmesh_bus.bus import open_bus
from patchmesh_bus.nats.queues import SHORT
from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_domain.events import Cancelled
from tests.bus.test_queues import emptied
from tests.patchmesh.local.test_damaged_store import mesh_in, orchestrating, require_started, submit
from tests.support import depth, stop, until

_SHUTDOWN, _NO_LOG_FLUSH = 0x8004587D, 2


class Disk:
    def __init__(self, folder):
        self.path, self._image = folder / "disk", folder / "disk.img"
        self.path.mkdir()
        with self._image.open("wb") as image:
            image.truncate(64 << 20)
        subprocess.run(["mkfs.ext4", "-q", self._image], check=True)

    def mount(self):
        command = ["mount", "-o", "loop", self._image, self.path]
        return subprocess.run(command, capture_output=True).returncode == 0

    def unmount(self):
        subprocess.run(["umount", self.path], check=True)

    def cut_power(self):
        # Another program's fsync commits the journal, with NATS's deletions but not its appends.
        with (self.path / "other").open("w") as other:
            os.fsync(other)
            assert os.fstat(other.fileno()).st_dev != self.path.parent.stat().st_dev
            fcntl.ioctl(other, _SHUTDOWN, struct.pack("I", _NO_LOG_FLUSH))

    @asynccontextmanager
    async def mesh_until_power_cut(self):
        (self.path / "mesh").mkdir()
        self.servers = LocalServers(self.path / "mesh")
        try:
            await self.servers.ready()
            async with open_bus(self.servers.nats_url, self.servers.redis_url) as bus:
                yield bus
                self.cut_power()
        finally:
            await self.servers.nats.stop(9)
            await self.servers.stop()
        self.restart()

    def restart(self):
        self.unmount()
        # A copy, because another test's sandbox can keep the stopped file system in use.
        self._image = shutil.copy(self._image, self._image.with_name("restarted.img"))
        assert self.mount()


@pytest.fixture
def disk(tmp_path):
    if sys.platform != "linux" or os.geteuid() or not (disk := Disk(tmp_path)).mount():
        pytest.skip("only root on Linux can mount a loop device")
    yield disk
    disk.unmount()
    for image in tmp_path.glob("*.img"):
        image.unlink()


@pytest.fixture
def no_periodic_sync(monkeypatch):
    monkeypatch.setattr(nats_server, "SYNC_SECONDS", 1000)


async def test_without_fsync_this_power_cut_loses_a_submission(disk, monkeypatch):
    """This shows that the other tests can fail."""
    monkeypatch.setattr(syncing, "_fsync", lambda path: None)
    async with disk.mesh_until_power_cut() as bus:
        await submit(bus, "a")
    async with mesh_in(disk.path / "mesh") as bus:
        assert await depth(bus.inbox) == 0


async def test_submissions_that_wait_for_an_orchestrator_are_kept(disk, no_periodic_sync):
    tasks = [f"t{number}" for number in range(SHORT + 3)]  # the last are in the backlog
    async with disk.mesh_until_power_cut() as bus:
        await asyncio.gather(*(submit(bus, task) for task in tasks))
    async with mesh_in(disk.path / "mesh") as bus:
        await require_started(bus, *tasks)


async def test_a_submission_that_has_just_left_the_backlog_is_kept(disk, no_periodic_sync):
    tasks, taken = [f"t{number}" for number in range(SHORT + 1)], asyncio.Queue()

    async def hang(message):
        taken.put_nowait(message)
        await asyncio.Event().wait()

    async with disk.mesh_until_power_cut() as bus:
        await submit(bus, *tasks)
        serving = asyncio.create_task(bus.inbox.serve(hang, 1))
        await taken.get()
        await stop(serving)
    async with mesh_in(disk.path / "mesh") as bus:
        await require_started(bus, *tasks)


async def test_orders_that_have_just_left_the_inbox_are_kept(disk, no_periodic_sync):
    async with disk.mesh_until_power_cut() as bus:
        await submit(bus, "a", "b")
        await bus.signal("b", Cancelled(), "me")
        async with orchestrating(bus):
            await emptied(bus.inbox)
    async with mesh_in(disk.path / "mesh") as bus:
        statuses = {row.id: row.status for row in await bus.tasks.newest(9)}
        assert statuses == {"a": "queued", "b": "cancelled"}


async def test_a_submitted_task_keeps_its_documents(disk, no_periodic_sync, repo, tmp_path):
    (document := tmp_path / "spec.md").write_text("Keep digits.\n" * 1000)
    async with disk.mesh_until_power_cut() as bus:
        urls = disk.servers.nats_url, disk.servers.redis_url
        async with orchestrating(bus), connect(*urls) as mesh:
            task = await mesh.submit("Follow the spec", repo.path, doc=[str(document)])
    async with mesh_in(disk.path / "mesh") as bus, orchestrating(bus):
        (stored,) = (await until(lambda: bus.log.load(task.id))).request.docs
        assert (await bus.blobs.get(stored.blob)).decode().count("Keep digits.") == 1000


async def test_a_blob_is_on_the_disk_before_anything_can_name_it(disk, no_periodic_sync):
    async with disk.mesh_until_power_cut() as bus:
        name = await bus.blobs.put(content := os.urandom(9 << 20))  # more than one block
    async with mesh_in(disk.path / "mesh") as bus:
        assert await bus.blobs.get(name) == content


async def test_a_steps_journal_loses_at_most_two_seconds(disk):
    clock, acknowledged = asyncio.get_running_loop().time, []
    async with disk.mesh_until_power_cut() as bus:
        journal, end = bus.journal("t", "s"), clock() + 3
        while clock() < end:
            await journal.claim(len(acknowledged), "w")
            acknowledged.append(clock())
            await asyncio.sleep(0.01)
    async with mesh_in(disk.path / "mesh") as bus:
        kept = [entry.attempt for entry in await bus.journal("t", "s").read()]
    assert kept == list(range(len(kept)))
    assert all(lost > acknowledged[-1] - 2 for lost in acknowledged[len(kept) :])


async def test_a_submission_that_cannot_be_synced_is_not_acknowledged(bus, monkeypatch):
    def fail(path):
        raise OSError(5, "Input/output error")

    monkeypatch.setattr(syncing, "_fsync", fail)
    with pytest.raises(EnvironmentProblem, match=r"to disk: .*Input/output error"):
        await submit(bus, "a")
