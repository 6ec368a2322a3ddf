"""Times a step's checkout and sandbox, and measures its disk use, as a repository grows.

python benchmarks/checkouts.py [FILES...]
"""

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

import uvloop
from repos import make_repo

from patchmesh_agents.executor.prepare import read_project
from patchmesh_domain.settings.schema import OperatorSettings
from patchmesh_domain.task.request import TaskRequest
from patchmesh_workspace.workspace import Workspace

RUNS = 7
STEPS = 8


def kilobytes(folder: Path) -> int:
    return int(subprocess.run(["du", "-sk", folder], capture_output=True).stdout.split()[0])


async def measure(folder: Path, files: int) -> dict[str, str]:
    repo, home = make_repo(folder / "repo", files), folder / "home"
    times: dict[str, list[float]] = {}
    last = time.perf_counter()

    def lap(label: str | None) -> None:
        nonlocal last
        if label:
            times.setdefault(label, []).append(time.perf_counter() - last)
        last = time.perf_counter()

    async with Workspace(home) as workspace:
        request = TaskRequest("Measure", str(repo))
        project = await read_project(workspace, request, OperatorSettings(), {})
        async with workspace.checkout(project, project.base):
            lap("First use: the mirror and one copy of the files")
        mirror = await workspace.mirror(project.repo, project.base)
        for number in range(RUNS):
            lap(None)
            await read_project(workspace, request, OperatorSettings(), {})
            lap("Reading the project")
            async with workspace.checkout(project, project.base) as checkout:
                lap("Checkout and sandbox at the base")
                await checkout.run(f"echo {number} >>page.txt", 60)
                changes = await checkout.changes.collect()
                lap("A command that changes a file, and finding the change")
                tree = await mirror.write_tree(project.base, changes)
                commit = await mirror.commit(tree, project.base, "Change", project.author, 0)
                lap("Making the commit")
            lap(None)
            async with workspace.checkout(project, commit):
                lap("Checkout and sandbox at a new commit")
    async with Workspace(home) as workspace, AsyncExitStack() as stack:
        before = kilobytes(home)
        for _ in range(STEPS):
            await stack.enter_async_context(workspace.checkout(project, project.base))
        disk = (kilobytes(home) - before) / STEPS
    found = {label: f"{1000 * statistics.median(each):,.0f} ms" for label, each in times.items()}
    return found | {"Disk for each open step": f"{disk:,.0f} KB"}


if __name__ == "__main__":
    sizes = [int(size) for size in sys.argv[1:]] or [7000, 70_000]
    columns = []
    for size in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            columns.append(uvloop.run(measure(Path(scratch), size)))
    print("| Files | " + " | ".join(f"{size:,}" for size in sizes) + " |")
    print("|---" * (len(sizes) + 1) + "|")
    for label in columns[0]:
        print(f"| {label} | " + " | ".join(column[label] for column in columns) + " |")
