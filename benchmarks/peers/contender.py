"""The interface of an agent that is benchmarked, and the procedure that times all of them."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from benchmarks.peers.model import Model, Script
from benchmarks.peers.processes import Broken, family_megabytes, megabytes
from benchmarks.peers.replies import Call

TASK = "Read the page"
CAT = {"command": "cat page.txt"}
_PATIENCE = 900


@dataclass
class Trial:
    started: float
    ended: float
    arrivals: list[list[float]]
    rss: float
    pss: float


class Contender(ABC):
    name: str
    title: str
    about: str
    cat: Call
    finish: Call | None
    dialect = ""  # as the model saw it
    worker = root = 0  # the process that runs the agents, and the one above all the others

    @abstractmethod
    async def work(self, repo: Path, agents: int, env: Mapping[str, str]) -> None:
        """Run this many agents to their end, with these variables added."""

    async def rehearse(self, model: Model, repo: Path) -> None:
        """Compile bytecode and fill caches. As the proxy, the model sees any outside call."""
        proxies = {"http_proxy": model.url, "https_proxy": model.url, "no_proxy": "127.0.0.1"}
        await self.trial(model, repo, turns=2, env=proxies)

    async def trial(
        self,
        model: Model,
        repo: Path,
        turns: int,
        agents: int = 1,
        latency: float = 0.0,
        env: Mapping[str, str] | None = None,
    ) -> Trial:
        await model.begin(Script(self.cat, self.finish, agents, turns, latency))
        rss = pss = 0.0
        at_end = asyncio.create_task(model.until_all_at_end())
        started = time.monotonic()
        work = asyncio.create_task(self.work(repo, agents, env or {}))
        try:
            async with asyncio.timeout(_PATIENCE):
                await asyncio.wait([work, at_end], return_when=asyncio.FIRST_COMPLETED)
                if agents > 1 and not latency and not work.done():
                    rss, pss = megabytes(self.worker, "Rss"), family_megabytes(self.root)
                await model.release()
                await work
        except TimeoutError:
            raise Broken(f"{self.title} did not finish in {_PATIENCE} s") from None
        finally:
            work.cancel()
            at_end.cancel()
            await asyncio.wait([work, at_end])
        ended = time.monotonic()
        record = await model.record()
        if record.faults:
            raise Broken(f"{self.title}: {'; '.join(record.faults)}")
        self.dialect = record.dialect
        return Trial(started, ended, record.arrivals, rss, pss)
