"""The peers and the floor. Each is a script in `loops/`, run in an environment of its own."""

import os
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from benchmarks.peers.contender import CAT, TASK, Contender
from benchmarks.peers.processes import command
from benchmarks.peers.replies import CHAT_MODEL, Call

_SDK = "openai==3.77.0"
_OFFLINE = {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "MSWEA_SILENT_STARTUP": "1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OPENHANDS_SUPPRESS_BANNER": "1",
}


@dataclass
class Peer(Contender):
    name: str
    title: str
    how: str
    pins: tuple[str, ...]
    cat: Call = ("bash", CAT)
    finish: Call | None = None
    least_python: tuple[int, int] = (3, 11)

    async def install(self, cache: Path, url: str) -> None:
        """Install the peer, on the Python that runs patchmesh if the peer supports it."""
        self._url = url
        folder, uv = cache / self.name, find_uv_bin()
        self._python = folder / "bin/python"
        wanted = ">={}.{}".format(*self.least_python)
        python = sys.executable if sys.version_info >= self.least_python else wanted
        stamp, pinned = folder / "pinned", "\n".join([sys.version, *self.pins])
        if not (stamp.exists() and stamp.read_text() == pinned):
            print(f"Installing {self.title} in {folder}", file=sys.stderr)
            await command(uv, "venv", "--clear", "--no-project", "--python", python, folder)
            await command(uv, "pip", "install", "--python", folder, *self.pins)
            stamp.write_text(pinned)
        version = (await command(self._python, "--version")).strip()
        self.about = f"{version}; {self.how}; {', '.join(self.pins)}"

    async def work(self, repo: Path, agents: int, env: Mapping[str, str]) -> None:
        script = Path(__file__).with_name("loops") / f"with_{self.name.replace('-', '_')}.py"
        model = {"OPENAI_BASE_URL": f"{self._url}/v1", "OPENAI_API_KEY": "bench-key"}
        with tempfile.TemporaryDirectory(dir=repo.parent) as home:
            plain = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "HOME": home}
            argv = (self._python, script, CHAT_MODEL, TASK, str(agents), home)
            variables = {**plain, **model, **_OFFLINE, **env}
            await command(*argv, env=variables, cwd=repo, started=self._started)

    def _started(self, pid: int) -> None:
        self.worker = self.root = pid


FLOOR = Peer("floor", "Floor: a bare SDK loop", "threads; stores nothing", (_SDK,))
PEERS = (
    Peer(
        "openhands",
        "OpenHands SDK",
        "a `Conversation` on each thread, with the terminal tool on a subprocess; stores nothing",
        ("openhands-sdk==1.58.2", "openhands-tools==1.58.2", "litellm==1.105.7", "openai==2.54.0"),
        cat=("terminal", CAT),
        finish=("finish", {"message": "Done."}),
        least_python=(3, 12),
    ),
    Peer(
        "mini-swe-agent",
        "mini-swe-agent",
        "a `DefaultAgent` on each thread, with `mini.yaml`; stores nothing",
        ("mini-swe-agent==2.4.6", "litellm==1.115.1", _SDK),
        finish=("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"}),
    ),
    Peer(
        "langgraph",
        "LangGraph, SQLite",
        "`create_agent` on threads, with `SqliteSaver` on a file",
        (
            "langgraph==1.3.6",
            "langgraph-checkpoint-sqlite==3.2.0",
            "langchain==1.7.1",
            "langchain-openai==1.8.11",
            _SDK,
        ),
    ),
    Peer(
        "openai-agents",
        "openai-agents, SQLite",
        "`Runner.run` on one event loop, with `SQLiteSession` on a file",
        ("openai-agents==0.30.0", _SDK),
    ),
)
