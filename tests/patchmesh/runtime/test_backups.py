"""A mesh goes on elsewhere from its backup."""

import gzip
from argparse import Namespace

import pytest

from patchmesh.cli.commands import admin as commands
from patchmesh.local.servers import LocalServers
from patchmesh_bus.backups import check
from patchmesh_bus.nats.queues import SHORT
from patchmesh_domain.errors import UsageError
from patchmesh_domain.events import Submitted
from patchmesh_domain.task.request import TaskRequest
from tests.support import DONE, FIX, HAPPY, Gate, Team, bash, stop


async def command(name, servers, path, monkeypatch):
    monkeypatch.setenv("PATCHMESH_NATS_URL", servers.nats_url)
    monkeypatch.setenv("PATCHMESH_REDIS_URL", servers.redis_url)
    await getattr(commands, name)(Namespace(file=str(path), json=True))


async def test_ended_waiting_and_running_tasks_survive(team, servers, tmp_path, monkeypatch):
    big = bash("head -c 1200000 /dev/urandom >big")
    ended = await team.run({"coder": [[FIX, big], DONE]})
    diff = await team.task.diff()
    waiting = await team.run(HAPPY, budget=0.000001)
    running = await team.submit({"coder": [[FIX, bash("echo 1 >>count")], gate := Gate(DONE)]})
    await gate.reached.wait()
    js = team.bus.client.jetstream()
    await (await js.create_key_value(bucket="patchmesh-later")).put("key", b"value")
    await js.add_stream(name="FOREIGN", subjects=["foreign"])
    await stop(team.orchestrating)
    request = TaskRequest("Go no further than `prepare`", str(tmp_path / "nowhere"))
    for number in range(SHORT + 1):
        await team.bus.signal(f"{number:012}", Submitted(request), "me")
    file = tmp_path / "mesh.backup"
    await command("backup", servers, file, monkeypatch)
    assert file.stat().st_mode & 0o777 == 0o600
    with pytest.raises(UsageError, match="exists already"):
        await command("backup", servers, file, monkeypatch)
    with pytest.raises(UsageError, match="has data already"):
        await command("restore", servers, file, monkeypatch)
    await stop(team.worker)

    (tmp_path / "new").mkdir()
    new = LocalServers(tmp_path / "new")
    try:
        await new.ready()
        await command("restore", new, file, monkeypatch)
        async with Team(new, tmp_path / "new-home", team.repo) as heir:
            heir.play(HAPPY)
            report = await (await heir.mesh.task(running.id)).result()
            assert team.repo.show(report.branch, "count") == b"1\n"
            assert [r.turn for r in heir.requests("coder-1") if r.task == running.id] == [1]
            task = await heir.mesh.task(ended.id)
            assert (await task.report(), await task.diff()) == (ended, diff)
            assert ended.id in [lesson.id for lesson in await heir.mesh.memory(team.repo.path)]
            task = await heir.mesh.task(waiting.id)
            await task.resume(budget=5)
            assert (await task.result()).status == "passed"
            await anext(heir.bus.log.follow(f"{SHORT:012}"))  # the one that was held
            js = heir.bus.client.jetstream()
            assert (await (await js.key_value("patchmesh-later")).get("key")).value == b"value"
            assert "FOREIGN" not in [info.config.name for info in await js.streams_info()]
    finally:
        await new.stop()

    whole = file.read_bytes()
    for content, problem in [
        (whole[:-5], "not a complete"),
        (whole[:9999] + bytes([whole[9999] ^ 1]) + whole[10000:], "not a complete"),
        (b"", "not a complete"),
        (gzip.compress(b"patchmesh backup, format 2\n"), "format 2; upgrade"),
    ]:
        file.write_bytes(content)
        with pytest.raises(UsageError, match=problem):
            await check(file)
