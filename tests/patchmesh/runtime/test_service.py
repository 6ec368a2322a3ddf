"""Workers and orchestrators as a container platform runs them."""

import asyncio
import os
import signal
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import httpx2
import pytest

from patchmesh import connect
from patchmesh.runtime.health_endpoints import HealthEndpoints
from patchmesh_bus.bus import open_bus
from patchmesh_bus.nats.append_log import WriteConflict
from patchmesh_bus.nats.journal import Journal
from patchmesh_domain.errors import UsageError
from patchmesh_domain.spend.amounts import Amount
from patchmesh_domain.task.journal import Claimed, Released
from patchmesh_models.scripted import Call, by_role
from patchmesh_observability.telemetry.metrics import Metrics
from tests.support import (
    DONE,
    FIX,
    HAPPY,
    PASS,
    QUICK_CHECK,
    TASK,
    Cli,
    Gate,
    Repo,
    ended,
    stop,
    until,
    write,
)
from tests.workspace.git.git_server import Forge


async def get(metrics_url, path="metrics"):
    async with httpx2.AsyncClient(trust_env=False, verify=False, timeout=30) as client:
        return await client.get(metrics_url.removesuffix("metrics") + path)


class Containers:
    """Each process has an empty folder of its own in place of the test's."""

    def __init__(self, folder, bus, env):
        self._cli = Cli("/", env | {"HOME": str(folder), "TMPDIR": str(folder)}, "bwrap")
        self._walls = ("--die-with-parent", "--dev-bind", "/", "/", "--tmpfs", folder)
        self._bus = bus
        self.started = {}

    async def start(self, *command, **env):
        program = Path(sys.executable).with_name("patchmesh")
        name = "+".join(command[1:]) or command[0]
        self.started[name] = await self._cli.start(*self._walls, program, *command, env=env)

    async def find(self, name):
        async def serving():
            assert self.started[name].returncode is None, await ended(self.started[name])
            return next((p for p in await self._bus.presence.processes() if p.name == name), None)

        return await until(serving)

    async def terminate(self, name):
        process = await self.find(name)
        os.kill(process.pid, signal.SIGTERM)
        while b"handing over" not in (line := await self.started[name].stderr.readline()):
            assert line
        return process

    async def require_clean_exit(self, name):
        done = await ended(self.started.pop(name))
        assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr

    async def aclose(self):
        for process in self.started.values():
            process.kill()
            await ended(process)


async def test_workers_with_no_common_folder_hand_over_and_pass(tmp_path, repo, model, servers):
    repo.git("clone", "-q", "--bare", ".", "../app.git")
    urls = servers.nats_url, servers.redis_url
    env = model.env("openai") | {"PATCHMESH_METRICS_LISTEN": "0"}
    env |= {"PATCHMESH_NATS_URL": urls[0], "PATCHMESH_REDIS_URL": urls[1]}
    check = f"{QUICK_CHECK} && python3 -BSc 'import zebra; assert zebra.count_stripes() == 9'"
    options = {"check": check, "model": "openai:gpt-6.2-sol"}
    gate = Gate([FIX, write("zebra.py", "def count_stripes():\n    return 9\n")])
    search = Call("Search", query="count stripes")
    model.script = by_role({"coder": [gate, DONE], "reviewer": [search, PASS]})
    async with AsyncExitStack() as stack:
        forge = stack.enter_context(Forge(tmp_path))
        mesh = await stack.enter_async_context(connect(*urls))
        host = Containers(tmp_path, await mesh.bus(), env)
        stack.push_async_callback(host.aclose)
        await host.start("orchestrator")
        await host.start("worker", "executor", PATCHMESH_GRACE_SECONDS="0.1")
        await host.start("worker", "indexer")
        await host.start("worker", "coder")
        await host.find("indexer")
        task = await mesh.submit(TASK, forge.url(), **options)
        await gate.reached.wait()
        await host.start("worker", "coder", "reviewer")

        leaving = (await host.terminate("coder")).metrics_url
        assert leaving.startswith("http://127.0.0.1:")
        assert (await get(leaving, "readyz")).status_code == 503
        assert (await get(leaving, "healthz")).status_code == 200
        assert 'patchmesh_queue_depth{role="coder"} 1.0' in (await get(leaving)).text
        gate.opened.set()
        await host.require_clean_exit("coder")
        report = await task.result()
        assert (report.status, report.unconfirmed_usd) == ("passed", 0)
        assert Repo(tmp_path / "app.git").changed(report.branch) == ["slug.py", "zebra.py"]
        assert [request.turn for request in model.requests] == [0, 1, 0, 1]
        assert "def count_stripes" in model.requests[-1].results[0].text
        holds = [type(e) for e in await task.journal("coder-1") if type(e) in (Claimed, Released)]
        assert holds == [Claimed, Released, Claimed]

        # Neither a check nor a call that never ends keeps a worker for ever.
        model.script = by_role({"coder": [never := Gate(None)]})
        task = await mesh.submit(TASK, forge.url(), **options | {"check": "sleep 1000"})
        await never.reached.wait()
        await until(lambda: task.journal("checks-base"))
        await host.terminate("executor")
        await host.require_clean_exit("executor")
        os.kill((await host.terminate("coder+reviewer")).pid, signal.SIGTERM)
        await host.require_clean_exit("coder+reviewer")
        for step in ("checks-base", "coder-1"):
            assert (await task.journal(step))[-1] == Released()
        for name in ("indexer", "orchestrator"):
            await host.terminate(name)
            await host.require_clean_exit(name)


async def test_without_a_server_a_process_is_alive_but_not_ready(bus, servers, monkeypatch):
    async with HealthEndpoints(bus, Metrics()).listening("0") as url:
        assert (await get(url, "readyz")).text == "ok\n"
        assert 'patchmesh_queue_depth{role="indexer"} 0.0' in (await get(url)).text
        assert (await get(url, "elsewhere")).status_code == 404
        for address in ("eighty", "70000", url.split("/")[2]):
            with pytest.raises(UsageError, match="cannot listen on"):
                await HealthEndpoints(bus, Metrics()).listening(address).__aenter__()
        for server, name in zip(reversed(servers.children), ("Redis", "NATS"), strict=True):
            await server.stop()
            await until(lambda name=name: name == "Redis" or not bus.client.is_connected)
            answer = await get(url, "readyz")
            assert (answer.status_code, answer.text) == (503, f"{name} does not answer\n")
        monkeypatch.setattr("patchmesh.runtime.health_endpoints._ANSWER_SECONDS", 0.05)
        assert (await get(url, "healthz")).status_code == 200
        assert "patchmesh_queue_depth{" not in (await get(url)).text


async def test_a_call_that_outlasts_the_lease_is_not_taken_by_a_second_worker(team):
    await stop(team.worker)
    async with open_bus(*team.urls, lease=1) as one, open_bus(*team.urls, lease=1) as other:
        workers = [team.start_worker(bus) for bus in (one, other)]
        task = await team.submit({"coder": [FIX, gate := Gate(DONE)]})
        await gate.reached.wait()
        renewals = await team.bus.client.subscribe("$JS.ACK.PATCHMESH_WORK.coder.>")
        for _ in range(10):  # eight to a lease
            assert (await renewals.next_msg(60)).data == b"+WPI"
        gate.opened.set()
        assert (await task.result()).status == "passed"
        await asyncio.gather(*map(stop, workers))
    assert sum(isinstance(entry, Claimed) for entry in await task.journal("coder-1")) == 1


async def test_steps_that_workers_keep_dying_in_are_not_claimed_together(team):
    await stop(team.worker)
    gate = Gate([FIX, DONE])
    tasks = [await team.submit({"coder": [gate]}) for _ in range(2)]
    for task in tasks:
        await team.bus.journal(task.id, "coder-1").write(Claimed(1, "dead"), Claimed(1, "dead too"))
    team.start_worker()
    await gate.reached.wait()
    assert (await team.run(HAPPY)).status == "passed"
    assert sorted([len(await task.journal("coder-1")) > 2 for task in tasks]) == [False, True]
    gate.opened.set()
    assert [(await task.result()).status for task in tasks] == ["passed"] * 2


async def test_a_paused_worker_that_wakes_and_writes_first_does_not_fence_off_its_heir(
    team, monkeypatch
):
    await stop(team.worker)
    task = await team.submit(HAPPY)
    paused, claim = team.bus.journal(task.id, "coder-1"), Journal.claim
    await paused.claim(1, "paused")

    async def just_too_late(journal, *about):
        if journal.step == paused.step and paused.in_flight == Amount():
            await paused.write(in_flight=Amount(70))
        await claim(journal, *about)

    monkeypatch.setattr(Journal, "claim", just_too_late)
    team.start_worker()
    report = await task.result()
    assert report.status == "passed"
    await (journal := team.bus.journal(task.id, "coder-1")).skip_to_end()
    assert journal.spend.unconfirmed == Amount(70)
    with pytest.raises(WriteConflict):
        await paused.write(Released())
