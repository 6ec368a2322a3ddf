"""patchmesh, as the installed command. Many tasks at once are submitted with its Python client."""

import asyncio
import json
import os
import platform
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.peers.contender import CAT, TASK, Contender
from benchmarks.peers.processes import Broken, command
from benchmarks.peers.replies import CHAT_MODEL
from patchmesh import connect

MODELS = {"openai-chat": CHAT_MODEL, "anthropic": "claude-haiku-5-5"}
_COMMAND = Path(sys.executable).with_name("patchmesh")
_BUDGET = 1000
_NO_CHANGE = 5  # the exit code


class Patchmesh(Contender):
    name = title = "patchmesh"
    about = (
        f"Python {platform.python_version()}; the `solo` flow, with journal, ledger and sandbox; "
        "`up`, which adds metrics, for all but the cold start"
    )
    cat = ("Bash", CAT)
    finish = ("Finish", {"summary": "Nothing to do.", "no_change_needed": True})

    def __init__(self, folder: Path, provider: str, url: str) -> None:
        self._folder = folder
        self._model = f"{provider}:{MODELS[provider]}"
        # The client passes this process's environment on to the tasks.
        for name in list(os.environ):
            ours = name.startswith(("PATCHMESH_", "ANTHROPIC_", "OPENAI_", "OTEL_"))
            if ours or name == "PYTHONDONTWRITEBYTECODE" or name.lower().endswith("_proxy"):
                del os.environ[name]
        if provider == "anthropic":
            os.environ.update(ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY="bench-key")
        else:
            os.environ.update(OPENAI_BASE_URL=f"{url}/v1", OPENAI_API_KEY="bench-key")
        self._move_home()

    async def work(self, repo: Path, agents: int, env: Mapping[str, str]) -> None:
        options = {"flow": "solo", "model": self._model, "budget": _BUDGET}
        if agents == 1:
            flags = (f"--{name}={value}" for name, value in options.items())
            argv = (_COMMAND, "run", TASK, *flags)
            await command(*argv, env=os.environ | env, cwd=repo, expect=_NO_CHANGE)
            return
        async with connect() as mesh:
            tasks = await asyncio.gather(
                *(mesh.submit(TASK, repo, **options) for _ in range(agents))
            )
            reports = await asyncio.gather(*(task.result() for task in tasks))
        for report in reports:
            if report.status != "unchanged":
                raise Broken(f"a task is {report.status}: {report.detail}")

    async def seconds_for(self, *args: str) -> float:
        await command(_COMMAND, *args)  # compiles what only this command imports
        started = time.monotonic()
        await command(_COMMAND, *args)
        return time.monotonic() - started

    @asynccontextmanager
    async def up(self, coders: int = 1) -> AsyncIterator[None]:
        """Start a mesh in a new home, so that no run has the tasks of earlier ones."""
        cold_home = os.environ["PATCHMESH_HOME"]
        self._move_home()
        try:
            said = await command(_COMMAND, "up", "--detach", "--json", f"--scale=coder={coders}")
            processes = json.loads(said)["processes"]
            self.worker = next(each["pid"] for each in processes if "coder" in each["roles"])
            self.root = next(each["pid"] for each in processes if each["name"] == "supervisor")
            yield
        finally:
            await self.down()
            os.environ["PATCHMESH_HOME"] = cold_home

    async def down(self) -> None:
        await command(_COMMAND, "down")

    def _move_home(self) -> None:
        home = os.environ["PATCHMESH_HOME"] = tempfile.mkdtemp(prefix="home", dir=self._folder)
        # No contender may shorten its history, and patchmesh would unless told the window.
        window = f'[models."{self._model}"]\ncontext_window = 1000000\n'
        Path(home, "config.toml").write_text(f"token_cap = 1000000000\n{window}")
