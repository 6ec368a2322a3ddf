"""What metrics and traces add to a turn and to a shutdown, and how long `stats` takes.

python benchmarks/telemetry.py [--turns N] [--tasks N] [--runs N]

A turn is one `cat` of 4 KB. Every process is real; the model and the collector are not.
"""

import argparse
import asyncio
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

import uvloop
from interfaces import median_ms
from repos import make_repo
from rig import MODEL, Rig

from patchmesh import connect
from patchmesh.local.servers import claim_port, is_listening
from patchmesh_domain import events as ev
from patchmesh_domain.agent.messages import ModelReply
from patchmesh_domain.spend.amounts import Amount, Spend, Tokens
from patchmesh_domain.spend.digest import Counts, Digest
from patchmesh_domain.task.journal import ModelReplied
from patchmesh_domain.task.steps import Step
from patchmesh_models.scripted import Call, Request, ScriptedModel
from patchmesh_models.scripted.http import read_request
from patchmesh_observability.reports.digests import add_counts
from patchmesh_observability.telemetry.meter import Meter
from patchmesh_observability.telemetry.outputs import open_telemetry
from patchmesh_observability.telemetry.trace import new_trace

ROLES = ("translator", "researcher", "planner", "coder", "tester", "verifier", "reviewer")
TOKEN = "a-token-for-the-benchmark"


class Bench:
    def __init__(self, turns: int) -> None:
        self.turns = turns
        self.arrivals: dict[str, list[float]] = {}
        self.model = ScriptedModel(self.answer, key=None, keep=False, strict=False)

    def answer(self, request: Request) -> Call:
        arrivals = self.arrivals.setdefault(request.task, [])
        arrivals.append(request.received)
        if len(arrivals) > self.turns:
            return Call("Finish", summary="Nothing to do.", no_change_needed=True)
        return Call("Bash", command="cat page.txt")


async def collect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, hang: bool) -> None:
    with closing(writer), suppress(ConnectionError, asyncio.IncompleteReadError):
        while await read_request(reader):
            writer.write(b"" if hang else b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


async def alone(name: str, env: dict[str, str], turns: int = 2000) -> None:
    """Time only a turn's telemetry calls, since they cost less than the noise of a whole turn."""
    step = Step("task", "coder-1", "coder", 1, None, "", new_trace(), 0, 0)
    answered = ModelReplied(ModelReply(MODEL, "", (), "done", Tokens(1, 2, 3, 4)), Amount(5))
    with patch.dict(os.environ, env), open_telemetry(["coder"], scraped=bool(env)) as telemetry:
        meter, started = Meter(telemetry, step), time.process_time()
        for _ in range(turns):
            meter.record_entries(())
            meter.start_call(None)
            meter.record_entries([answered])
            with meter.tool("Bash", "call"):
                await asyncio.sleep(0)
        await asyncio.sleep(5 * bool(telemetry.send))
        print(f"{name}, alone: {(time.process_time() - started) / turns * 1e3:.3f} ms CPU a turn")


async def turns(rig: Rig, bench: Bench, repo: Path, runs: int) -> None:
    """Time turns on each worker, interleaved so that other load affects them all equally."""
    up = await asyncio.start_server(partial(collect, hang=False), "127.0.0.1", 0)
    hanging = await asyncio.start_server(partial(collect, hang=True), "127.0.0.1", 0)
    counted, dead = {"PATCHMESH_METRICS_LISTEN": "0"}, claim_port()

    def traced(listener) -> dict[str, str]:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        return counted | {"OTEL_EXPORTER_OTLP_ENDPOINT": url}

    cases = {
        "Neither": {},
        "Metrics": counted,
        "Metrics and traces": traced(up.sockets[0]),
        "The same, collector down": traced(dead),
        "The same, collector hanging": traced(hanging.sockets[0]),
    }
    for name, env in [*cases.items()][:3]:
        await alone(name, env)
    rig.serve("orchestrator", "orchestrator")
    rig.serve("executor", "worker", "executor", "indexer")
    found: dict[str, list[tuple[float, ...]]] = {name: [] for name in cases}
    for name, env in [*cases.items()] * runs:
        rig.serve("coder", "worker", "coder", **env)
        await rig.ready()
        pid = rig.children["coder"].pid
        started = cpu_seconds(pid)
        task = await rig.mesh.submit("Read the page", repo, flow="solo", budget=100)
        report = await task.result()
        assert report.status == "unchanged", report.detail
        times, cpu = bench.arrivals[task.id], (cpu_seconds(pid) - started) / bench.turns
        stopping = time.perf_counter()
        await rig.stop("coder", signal.SIGTERM)
        turn = (times[-1] - times[1]) / (bench.turns - 1)
        found[name].append((turn, cpu, started, time.perf_counter() - stopping))
    print("| ms | Per turn | The worker's CPU, per turn | Its CPU to start | SIGTERM to exit |")
    for name, rows in found.items():
        medians = (f"{statistics.median(each) * 1000:.2f}" for each in zip(*rows, strict=True))
        print(f"| {name} | {' | '.join(medians)} |", flush=True)


async def stats(rig: Rig, count: int, runs: int) -> None:
    """Each task is like one of the standard flow, and one in 20 was cancelled in a step."""
    counts = Counts(12_345, 2_345, 123_456, 23_456, 123_456_789, 0, 1, 3, 2)
    parts = [(role, f"{MODEL}-{number % 2}", counts) for number, role in enumerate(ROLES)]
    for number in range(count):
        at, cut = time.time() - 3600 - 600 * number, number % 20 == 0
        who = (f"{number:012x}", "Do it", f"owner-{number % 30}", f"/repo-{number % 50}", at)
        row = ev.TaskSummary(*who, "cancelled" if cut else "passed", None, None, Spend(), (), at)
        unsettled = (("coder-2", "coder"),) * cut
        digest = add_counts(Digest("standard", number % 900 + 1, unsettled=unsettled), parts)
        await rig.bus.log.append(ev.LogEntry(at, "fill", "", "", (), row, digest=digest), 0)
    await rig.bus.store.client.flushall()
    started = time.perf_counter()
    await rig.mesh.stats()
    print(
        f"{count:,} tasks, in ms. From an empty Redis: {(time.perf_counter() - started) * 1e3:.0f}"
    )
    with claim_port() as claim:
        port = claim.getsockname()[1]
        rig.serve("serve", "serve", "--port", str(port), PATCHMESH_TOKEN=TOKEN)
        while not await is_listening(port):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    argv = [Path(sys.executable).with_name("patchmesh"), "stats", "--by", "role"]
    run = partial(subprocess.run, argv, env=rig.environment("cli"), check=True, capture_output=True)
    async with connect(url=f"http://127.0.0.1:{port}", token=TOKEN) as http:
        for name, call in {
            "Python, on the bus, by role": partial(rig.mesh.stats, "role"),
            "Over HTTP, by day, role and model": partial(http.stats, "day,role,model"),
            "The command, on the bus, by role": partial(asyncio.to_thread, run),
        }.items():
            print(f"  {name}: {await median_ms(call, runs)}")


async def main(folder: Path, args: argparse.Namespace) -> None:
    bench = Bench(args.turns)
    config = f'token_cap = 1000000000\n[models."{MODEL}"]\ncontext_window = 1000000'
    async with bench.model, Rig(folder, bench.model, config) as rig:
        if args.turns:
            await turns(rig, bench, make_repo(folder / "repo", 10), args.runs)
        if args.tasks:
            await stats(rig, args.tasks, args.runs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=200)
    parser.add_argument("--tasks", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=5)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PATCHMESH_HOME"] = f"{scratch}/client"
        uvloop.run(main(Path(scratch).resolve(), parser.parse_args()))
