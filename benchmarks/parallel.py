"""Times a plan of 8 independent steps against the same steps chained.

python benchmarks/parallel.py [--runs N]

Each step makes 5 model calls of 1 s. The time is from the planner's answer to the verifier's first
request, so it includes every checkout, commit and merge, and the checks.
"""

import argparse
import asyncio
import os
import statistics
import tempfile
import time
from pathlib import Path

import uvloop
from repos import make_repo

from patchmesh import connect
from patchmesh_models.scripted import Call, Request, ScriptedModel

STEPS, CALLS = 8, 5


class Team:
    def __init__(self, chained: bool) -> None:
        self.chained = chained
        self.planned = self.verified = 0.0

    async def __call__(self, request: Request) -> Call:
        if request.role == "coder":
            await asyncio.sleep(1)
            if request.turn < CALLS - 1:
                return Call("Bash", command=f"echo {request.turn} >>{request.step}.txt")
            return Call("Finish", summary="Done.", behavior_unchanged=True)
        if request.role == "translator":
            return Call("Finish", size="large", requirements=["Eight files"], criteria=[])
        if request.role == "planner":
            self.planned = time.time()
            return Call("Finish", steps=[self.step(number) for number in range(STEPS)])
        if request.role == "verifier":
            self.verified = request.received
        return Call("Finish", verdict="pass", findings=[])

    def step(self, number: int) -> dict[str, object]:
        needs = [f"s{number - 1}"] if self.chained and number else []
        return {
            "id": f"s{number}",
            "title": "Write",
            "files": [f"step-s{number}.txt"],
            "needs": needs,
        }


async def main(folder: Path, runs: int) -> None:
    repo, times = make_repo(folder / "repo", 10), {False: [], True: []}
    async with ScriptedModel(Team(False)) as model:
        os.environ.update(model.env(), PATCHMESH_HOME=str(folder / "home"))
        async with connect() as mesh:
            for chained in [False, True] * runs:
                model.script = team = Team(chained)
                task = await mesh.submit("Write eight files", repo, flow="standard", check="true")
                report = await task.result()
                if (report.status, len(report.files)) != ("passed", STEPS):
                    raise SystemExit(f"the task ended {report.status}: {report.detail}")
                times[chained].append(team.verified - team.planned)
    beside, chain = statistics.median(times[False]), statistics.median(times[True])
    print(f"Chained: {chain:.1f} s. Independent: {beside:.1f} s. Ratio: {chain / beside:.1f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        uvloop.run(main(Path(scratch), given.runs))
