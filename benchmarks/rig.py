"""Runs a deployed mesh for benchmarks: NATS nodes, Redis, and workers with a home each."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Self

from patchmesh import PatchmeshError, connect
from patchmesh.local.child_process import ChildProcess
from patchmesh.local.programs import require_program
from patchmesh.local.servers import claim_port, is_listening
from patchmesh_bus.bus import open_bus
from patchmesh_models.scripted import ScriptedModel

MODEL = "openai-chat:scripted"
_LOGGED = ("sh", "-c", 'exec "$@" >>"$0" 2>&1')


class Rig:
    """The servers and processes of one mesh. A process that dies is restarted, like a container."""

    def __init__(
        self,
        folder: Path,
        model: ScriptedModel,
        config: str = "",
        nodes: int = 1,
        replicas: int = 0,
    ) -> None:
        self.folder = folder
        self.children: dict[str, ChildProcess] = {}
        self.nodes = [f"nats-{number}" for number in range(nodes)]
        self._model = model
        self._replicas = replicas or nodes
        self._config = f'model = "{MODEL}"\n{config}'
        self._commands: dict[str, tuple[list[str], dict[str, str]]] = {}
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with self._stack as stack:
            stack.push_async_callback(self._stop_all)
            await self._start_servers()
            self.mesh = await stack.enter_async_context(connect(*self.urls))
            self.bus = await self.mesh.bus()
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def environment(self, name: str) -> dict[str, str]:
        """Return a process's variables. Its API key is its name, so the model sees who calls."""
        home = self.folder / name
        home.mkdir(exist_ok=True)
        (home / "config.toml").write_text(self._config)
        return {
            **{key: value for key, value in os.environ.items() if not key.startswith("ANTHROPIC_")},
            **self._model.env("openai-chat"),
            "OPENAI_API_KEY": f"key-of-{name}",
            "PATCHMESH_HOME": str(home),
            "PATCHMESH_NATS_URL": self.urls[0],
            "PATCHMESH_REDIS_URL": self.urls[1],
            "PATCHMESH_REPLICAS": str(self._replicas),
        }

    def serve(self, name: str, *command: str, launcher: tuple[str, ...] = (), **env: str) -> None:
        launcher = launcher or (sys.executable, "-m", "patchmesh")
        self._commands[name] = [*launcher, *command], self.environment(name) | env
        self.start(name)

    def start(self, name: str) -> None:
        argv, env = self._commands[name]
        self.children[name] = ChildProcess(name, [*_LOGGED, str(self.log(name)), *argv], env)

    async def stop(self, name: str, number: int = signal.SIGKILL) -> None:
        await self.children.pop(name).stop(number)

    def log(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    async def ready(self) -> None:
        """Wait until every worker and orchestrator is serving."""
        hosts = {name for name in self.children if name not in (*self.nodes, "redis")}
        async with asyncio.timeout(120):
            while True:
                with suppress(PatchmeshError):
                    present = {process.pid for process in await self.bus.presence.processes()}
                    if {self.children[name].pid for name in hosts} <= present:
                        return
                await asyncio.sleep(0.05)

    async def _start_servers(self) -> None:
        def port() -> int:
            return self._stack.enter_context(claim_port()).getsockname()[1]

        clients, redis = {name: port() for name in self.nodes}, port()
        routes = {name: f"nats://127.0.0.1:{port()}" for name in self.nodes}
        for name in self.nodes:
            argv = [require_program("nats-server"), "-js", "-sd", str(self.folder / name)]
            argv += ["-a", "127.0.0.1", "-p", str(clients[name]), "-n", name]
            if len(self.nodes) > 1:
                argv += ["--cluster_name", "rig", "--cluster", routes[name]]
                argv += ["--routes", ",".join(routes.values())]
            self._commands[name] = argv, {}
        options = ["--bind", "127.0.0.1", "--port", str(redis), "--save", ""]
        self._commands["redis"] = [require_program("redis-server"), *options], {}
        for name in self._commands:
            self.start(name)
        nats = ",".join(f"nats://127.0.0.1:{number}" for number in clients.values())
        self.urls = nats, f"redis://127.0.0.1:{redis}"
        async with asyncio.timeout(60):
            for number in (*clients.values(), redis):
                while not await is_listening(number):  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
        if len(self.nodes) > 1:
            async with open_bus(*self.urls, replicas=self._replicas):
                pass

    async def _stop_all(self) -> None:
        await asyncio.gather(*(self.stop(name) for name in list(self.children)))


def git(repo: Path, *args: str) -> str:
    identity = ("-c", "user.name=bench", "-c", "user.email=bench@localhost")
    done = subprocess.run(["git", *identity, *args], cwd=repo, check=True, capture_output=True)
    return done.stdout.decode()


def make_repo(path: Path) -> Path:
    path.mkdir()
    (path / "README.md").write_text("Each task writes its number to out.txt.\n")
    for command in (["init", "-q", "-b", "main"], ["add", "-A"], ["commit", "-qm", "Start"]):
        git(path, *command)
    return path
