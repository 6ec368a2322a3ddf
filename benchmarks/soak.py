"""Measures memory, open files and disk use over thousands of tasks.

    python -m benchmarks.soak [--tasks 5000] [--keep 60]

Each task is a real one: a checkout, a model call, an edit and a branch, which is then deleted as
after a merge. One in five has a check, on the base and on the change. Caches last for `--keep`
seconds. At first every task is kept. Then only the orchestrator is restarted, with the same
retention for tasks as for caches, and a fifth as many tasks follow. Linux only.
"""

import argparse
import asyncio
import compileall
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import uvloop

from benchmarks.rig import MODEL, Rig, git, make_repo
from patchmesh_models.scripted import Call, Request, ScriptedModel

AT_ONCE = 6
HOSTS = {
    "orchestrator": ("orchestrator",),
    "executor": ("worker", "executor", "indexer"),
    "coder": ("worker", "coder"),
}
# A task that cost money is kept until its day's budgets are closed, whatever the retention.
FREE = f'[models."{MODEL}"]\ninput_usd_per_million = 0\noutput_usd_per_million = 0\n'


def answer(request: Request) -> list[Call]:
    edit = Call("Write", file_path="out.txt", content=f"{request.task}\n")
    return [edit, Call("Finish", summary="Written.", behavior_unchanged=True)]


async def run_tasks(rig: Rig, repo: Path, count: int) -> None:
    numbers = iter(range(count))

    async def lane() -> None:
        for number in numbers:
            check, ending = (None, "unverified") if number % 5 else ("true", "passed")
            task = await rig.mesh.submit("Write", repo, flow="solo", check=check, model=MODEL)
            if (report := await task.result()).status != ending:
                raise SystemExit(f"a task ended as {report}")
            await asyncio.to_thread(git, repo, "update-ref", "-d", f"refs/heads/{report.branch}")

    await asyncio.gather(*(lane() for _ in range(AT_ONCE)))


def usage(pid: int | None) -> str:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    megabytes = pages * os.sysconf("SC_PAGE_SIZE") / 2**20
    return f"{megabytes:.0f} MB, {len(os.listdir(f'/proc/{pid}/fd'))} files"


def disk(*folders: Path) -> str:
    sizes = subprocess.run(["du", "-skc", *folders], capture_output=True, text=True).stdout
    return f"{int(sizes.split()[-2]) / 1024:.1f} MB"


def compile_source() -> None:
    """Write bytecode as an installer does, so that compiling does not count in the memory."""
    for name, module in list(sys.modules.items()):
        if name.startswith("patchmesh") and "." not in name:
            compileall.compile_dir(module.__path__[0], quiet=2)


async def measure(rig: Rig, done: int) -> None:
    if died := [name for name, child in rig.children.items() if child.deaths]:
        raise SystemExit(f"these were started again, which spoils the figures: {died}")
    cells = [
        str(done),
        str(len(await rig.bus.tasks.newest(done))),
        *(usage(rig.children[name].pid) for name in HOSTS),
        disk(rig.folder / rig.nodes[0]),
        disk(*(rig.folder / name for name in HOSTS)),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


async def main(folder: Path, tasks: int, keep: float, rows: int) -> None:
    os.environ["PATCHMESH_HOME"] = str(folder / "client")
    compile_source()
    repo, days, done = make_repo(folder / "repo"), keep / 86400, 0
    model = ScriptedModel(answer, key=None, keep=False, strict=False)
    async with model, Rig(folder, model, f"mesh.keep_caches_days = {days}\n{FREE}") as rig:
        for name, arguments in HOSTS.items():
            rig.serve(name, *arguments)
        await rig.ready()
        heads = ["Tasks", "Kept", *HOSTS, "NATS's disk", "Workers' disk"]
        print(f"| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
        for _ in range(rows):
            await run_tasks(rig, repo, tasks // rows)
            await measure(rig, done := done + tasks // rows)
        await rig.stop("orchestrator", signal.SIGTERM)
        rig.serve("orchestrator", "orchestrator", PATCHMESH_KEEP_TASKS_DAYS=str(days))
        await rig.ready()
        for _ in range(4):
            await run_tasks(rig, repo, tasks // 20)
            await measure(rig, done := done + tasks // 20)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=5000)
    parser.add_argument("--keep", type=float, default=60, metavar="SECONDS")
    parser.add_argument("--rows", type=int, default=10)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        uvloop.run(main(Path(scratch), given.tasks, given.keep, given.rows))
