"""Times submit, show and list through each interface, with few tasks and with many.

python benchmarks/interfaces.py [--tasks N] [--runs N]

One task runs to its end, and is the one that is shown. The workers then stop, so the tasks that
are submitted stay queued. Of the many, 1,000 are queued and belong to the token.
"""

import argparse
import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import msgspec
import uvloop
from msgspec.structs import replace
from rig import Rig, make_repo

from patchmesh import Mesh, TaskHandle, connect
from patchmesh.local.servers import claim_port, is_listening
from patchmesh.server.tokens import TokenStore
from patchmesh_domain import events as ev
from patchmesh_domain.settings.callers import Caller
from patchmesh_models.scripted import Call, ScriptedModel, by_role

SCRIPT = {
    "coder": [
        Call("Bash", command="echo >new"),
        Call("Finish", summary="Done.", behavior_unchanged=True),
    ]
}
Timed = Callable[[], Awaitable[object]]


async def median_ms(call: Timed, runs: int) -> str:
    times = []
    for _ in range(runs + 1):
        start = time.perf_counter()
        await call()
        times.append(time.perf_counter() - start)
    return f"{statistics.median(times[1:]) * 1000:.0f}"


async def fill(rig: Rig, like: TaskHandle, count: int) -> None:
    state = await like.state()
    for number in range(count):
        owner, status = ("bench", "queued") if number < 1000 else ("other", "cancelled")
        row = replace(state.summary(), id=f"{number:012x}", owner=owner, created=time.time())
        events = (ev.Submitted(state.request), ev.Outcome(status))
        entry = ev.LogEntry(time.time(), "fill", owner, "", events, replace(row, status=status))
        await rig.bus.log.append(entry, 0)
    await rig.bus.store.client.flushall()  # so that the token's quota is rebuilt with these tasks


def through_client(mesh: Mesh, repo: Path, shown: str) -> list[Timed]:
    async def show() -> None:
        await (await mesh.task(shown)).report()

    return [partial(mesh.submit, "Do it", repo, budget=0.01), show, mesh.tasks]


def through_command(env: dict[str, str], repo: Path, shown: str) -> list[Timed]:
    def command(*args: str) -> Timed:
        argv = [Path(sys.executable).with_name("patchmesh"), *args]
        run = partial(subprocess.run, argv, env=env, cwd=repo, check=True, capture_output=True)
        return partial(asyncio.to_thread, run)

    return [command("submit", "Do it", "--budget", "0.01"), command("show", shown), command("list")]


async def main(folder: Path, tasks: int, runs: int) -> None:
    make_repo(repo := folder / "repo")
    config = f'flow = "solo"\nchecks = ["true"]\napi.nats.repos = ["{repo}"]'
    async with ScriptedModel(by_role(SCRIPT)) as model, Rig(folder, model, config) as rig:
        env, claim = rig.environment("serve"), claim_port()
        port = claim.getsockname()[1]
        token = await TokenStore(folder / "serve").create(Caller("bench", (str(repo),), 1e6))
        rig.serve("serve", "serve", "--port", str(port))
        rig.serve("orchestrator", "orchestrator")
        rig.serve("worker", "worker", "executor", "indexer", "coder", **model.env("openai-chat"))
        shown = await rig.mesh.submit("Do it", repo)
        report = await shown.result()
        assert report.branch, report.detail
        await rig.stop("worker")
        assert await is_listening(port)
        url = f"http://127.0.0.1:{port}"

        async def over_nats() -> None:
            body = msgspec.json.encode({"text": "Do it", "repo": str(repo)})
            assert b'"id"' in (await rig.bus.client.request("patchmesh.submit", body, 30)).data

        async with connect(url=url, token=token) as http:
            remote = env | {"PATCHMESH_URL": url, "PATCHMESH_TOKEN": token}
            interfaces = {
                "NATS": [over_nats],
                "Python, on the bus": through_client(rig.mesh, repo, shown.id),
                "Python, over HTTP": through_client(http, repo, shown.id),
                "Command, on the bus": through_command(env, repo, shown.id),
                "Command, over HTTP": through_command(remote, repo, shown.id),
            }
            for more in (0, tasks):
                await fill(rig, shown, more)
                print(f"With {more:,} more tasks, in ms: submit, show, list")
                for name, calls in interfaces.items():
                    print(f"  {name:22}", *[f"{await median_ms(c, runs):>5}" for c in calls])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=9)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PATCHMESH_HOME"] = f"{scratch}/client"
        uvloop.run(main(Path(scratch).resolve(), args.tasks, args.runs))
