"""The figures, each defined once. Times are taken where requests arrive."""

import math
import statistics
from collections.abc import AsyncIterator, Collection
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from benchmarks.peers.contender import Contender
from benchmarks.peers.model import Model
from benchmarks.peers.ours import Patchmesh
from benchmarks.repos import make_repo
from patchmesh_agents.worker.service import DEFAULT_SLOTS

CROWD, CROWD_TURNS = 50, 20
FLIGHT, FLIGHT_TURNS, LATENCY = 500, 30, 2.0
LARGE = 7000

# The concurrent run comes before the long runs, which would inflate a worker's memory.
SHARED = ("launch", "crowd", "turn20", "turn200")
MEASURES = (*SHARED, "cold", "help", "list", "show", "large", "flight")

Figures = AsyncIterator[tuple[str, float]]


class Bench:
    def __init__(self, model: Model, folder: Path, wanted: Collection[str]) -> None:
        self._model = model
        self._folder = folder
        self._wanted = set(wanted)
        self.small = make_repo(folder / "small", 10)

    @cached_property
    def _large(self) -> Path:
        return make_repo(self._folder / "large", LARGE)

    def run(self, who: Contender) -> Figures:
        return self._ours(who) if isinstance(who, Patchmesh) else self._shared(who)

    async def _shared(self, who: Contender) -> Figures:
        if "launch" in self._wanted:
            yield "launch", await self._launch(who, self.small)
        if "crowd" in self._wanted:
            async for figure in self._crowd(who):
                yield figure
        for turns in (20, 200):
            if f"turn{turns}" in self._wanted:
                yield f"turn{turns}", await self._turn(who, self.small, turns)

    async def _ours(self, who: Patchmesh) -> Figures:
        """Its mesh is never up while another contender runs."""
        if "help" in self._wanted:
            yield "help", 1000 * await who.seconds_for("--help")
        if "cold" in self._wanted:
            yield "cold", await self._launch(who, self.small)
        if self._wanted - {"help", "cold", "flight"}:
            async with who.up():
                await who.trial(self._model, self.small, turns=2)  # fills the mirror
                for name, *args in (["list"], ["show", "last"]):
                    if name in self._wanted:
                        yield name, 1000 * await who.seconds_for(name, *args)
                async for figure in self._shared(who):
                    yield figure
                if "large" in self._wanted:
                    await who.trial(self._model, self._large, turns=2)
                    yield "large launch", await self._launch(who, self._large)
                    yield "large turn200", await self._turn(who, self._large, 200)
        if "flight" in self._wanted:
            async with who.up(coders=math.ceil(FLIGHT / DEFAULT_SLOTS)):
                await who.trial(self._model, self.small, turns=2)
                async for figure in self._flight(who):
                    yield figure

    async def _launch(self, who: Contender, repo: Path) -> float:
        trial = await who.trial(self._model, repo, turns=0)
        return 1000 * (trial.arrivals[0][0] - trial.started)

    async def _turn(self, who: Contender, repo: Path, turns: int) -> float:
        """From the second request on, since a shell or a sandbox may start with the first call."""
        (arrivals,) = (await who.trial(self._model, repo, turns + 1)).arrivals
        return 1000 * (arrivals[-1] - arrivals[1]) / turns

    async def _crowd(self, who: Contender) -> Figures:
        trial = await who.trial(self._model, self.small, CROWD_TURNS + 1, CROWD)
        first = min(each[0] for each in trial.arrivals)
        together = max(each[1] for each in trial.arrivals)
        last = max(each[-1] for each in trial.arrivals)
        yield "crowd", CROWD * CROWD_TURNS / (last - together)
        yield "crowd whole", CROWD * (CROWD_TURNS + 1) / (last - first)
        yield "rss", trial.rss
        yield "pss", trial.pss

    async def _flight(self, who: Contender) -> Figures:
        trial = await who.trial(self._model, self.small, FLIGHT_TURNS, FLIGHT, LATENCY)
        all_in = max(each[1] for each in trial.arrivals)
        first_out = min(each[-1] for each in trial.arrivals)
        turns = (turn for each in trial.arrivals for turn in pairwise(each))
        steady = [end - start for start, end in turns if all_in <= start < first_out]
        # With no such turn, they were never all in flight.
        yield "flight turn", 1000 * (statistics.mean(steady or [math.inf]) - LATENCY)
        ideal = (FLIGHT_TURNS + 1) * LATENCY
        yield "flight whole", 100 * ((trial.ended - trial.started) / ideal - 1)
