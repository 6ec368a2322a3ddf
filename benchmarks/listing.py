"""The speed of `list` and `show` on a mesh with many tasks, in under a minute.

    python -m benchmarks.listing [--tasks 5000]

One task is run, and its log is stored again under new ids. `benchmarks.soak` runs them all.
"""

import argparse
import asyncio
import os
import tempfile
from pathlib import Path

import uvloop

from benchmarks.rig import Rig, make_repo
from benchmarks.soak import FREE, HOSTS, answer, command, compile_source, run_tasks
from patchmesh_bus.nats.messages import each_message
from patchmesh_bus.nats.streams import LOG, subject
from patchmesh_models.scripted import ScriptedModel


async def main(folder: Path, count: int) -> None:
    os.environ["PATCHMESH_HOME"] = str(folder / "client")
    compile_source()
    async with ScriptedModel(answer, key=None) as model, Rig(folder, model, FREE) as rig:
        for name, arguments in HOSTS.items():
            rig.serve(name, *arguments)
        await rig.ready()
        await run_tasks(rig, make_repo(folder / "repo"), 1)
        js, (task,) = rig.bus.client.jetstream(), await rig.mesh.tasks()
        entries = [message.data async for message in each_message(js, LOG, ">")]
        for number in range(1, count):
            name = f"{number:012x}"
            copies = (entry.replace(task.id.encode(), name.encode()) for entry in entries)
            await asyncio.gather(*(js.publish(subject("log", name), copy) for copy in copies))
        print(f"With {len(await rig.bus.tasks.newest(count)):,} tasks; CPU time is in brackets.")
        for arguments in (("list",), ("show", "last")):
            took = await asyncio.to_thread(command, rig, *arguments, runs=9)
            print(f"| `{arguments[0]}` | {took} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=5000)
    with tempfile.TemporaryDirectory() as scratch:
        uvloop.run(main(Path(scratch), parser.parse_args().tasks))
