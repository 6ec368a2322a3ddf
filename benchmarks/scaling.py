"""Throughput with one worker of a role and with four, when the model's latency is the limit.

    python -m benchmarks.scaling [--steps 8] [--slots 2] [--latency 4]

There are `steps` tasks for each slot of each worker, and a task makes two model calls. The time
runs from the first submission to the end of the last task, with its checks and its delivery.
"""

import argparse
import asyncio
import os
import tempfile
import time
from pathlib import Path

import uvloop

from benchmarks.rig import MODEL, Rig, make_repo
from patchmesh_models.scripted import Call, ScriptedModel, by_role

SCRIPT = {
    "coder": [
        Call("Write", file_path="out.txt", content="1\n"),
        Call("Finish", summary="Written.", behavior_unchanged=True),
    ]
}


async def throughput(folder: Path, workers: int, given: argparse.Namespace) -> float:
    """Return the tasks completed per second."""
    folder.mkdir()
    repo, count = make_repo(folder / "repo"), workers * given.slots * given.steps
    model = ScriptedModel(by_role(SCRIPT), key=None, latency=given.latency)
    async with model, Rig(folder, model) as rig:
        rig.serve("orchestrator", "orchestrator")
        rig.serve("executor", "worker", "executor", "indexer")
        coders = [f"coder-{number}" for number in range(workers)]
        for name in coders:
            rig.serve(name, "worker", "coder", "--slots", str(given.slots))
        await rig.ready()
        options = {"flow": "solo", "check": "true", "model": MODEL}
        started = time.monotonic()
        tasks = await asyncio.gather(
            *(rig.mesh.submit("Write", repo, **options) for _ in range(count))
        )
        endings = {(await task.result()).status for task in tasks}
        seconds = time.monotonic() - started
    if endings != {"passed"}:
        raise SystemExit(f"the tasks ended as {endings}")
    ideal = workers * given.slots / (2 * given.latency)
    print(f"| {workers} | {count} | {seconds:.1f} s | {count / seconds:.3f} | {ideal:.3f} |")
    return count / seconds


async def main(folder: Path, given: argparse.Namespace) -> None:
    os.environ["PATCHMESH_HOME"] = str(folder / "client")
    print("| Workers | Tasks | Time | Tasks a second | The model's limit |\n|---|---|---|---|---|")
    one, four = [await throughput(folder / str(count), count, given) for count in (1, 4)]
    print(f"\nFour workers give {four / one:.2f} times the throughput of one.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--slots", type=int, default=2)
    parser.add_argument("--latency", type=float, default=4)
    with tempfile.TemporaryDirectory() as scratch:
        uvloop.run(main(Path(scratch), parser.parse_args()))
