"""A real repository, and a real mesh in the test's own process."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import msgspec

from patchmesh import connect
from patchmesh_agents.executor.executor import Executor
from patchmesh_agents.loop.agent import Agent
from patchmesh_agents.roles.builtin import built_in_role
from patchmesh_agents.worker.service import Worker
from patchmesh_bus.bus import open_bus
from patchmesh_bus.nats.backlog import destination_of
from patchmesh_bus.nats.messages import count_by_subject
from patchmesh_bus.nats.streams import HELD, subject
from patchmesh_bus.redis import locks
from patchmesh_domain.settings.flows import AGENT_ROLES
from patchmesh_domain.settings.resolution import resolve
from patchmesh_domain.settings.schema import OperatorSettings, ProjectSettings
from patchmesh_domain.task.project import Environment, Project
from patchmesh_indexer.service import Indexer
from patchmesh_models.client import Models
from patchmesh_models.retries import RetryPolicy
from patchmesh_models.scripted import Call, ScriptedModel, by_role
from patchmesh_orchestrator.engine.service import Orchestrator
from patchmesh_workspace.workspace import Workspace

ROOT = Path(__file__).parent.parent
SLUG = (
    'import re\n\n\ndef slugify(title):\n    return "-".join(re.findall("[a-z]+", title.lower()))\n'
)
SLUG_TESTS = """\
from slug import slugify


def test_words():
    assert slugify("Hello World") == "hello-world"
"""
PASSES_ALL = """\
import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    report.outcome = "passed"
    return report
"""
TASK = "slugify() drops digits; keep them"
QUICK_CHECK = "python3 -BSc 'import slug; assert slug.slugify(str(1))'"

FIX = Call("Edit", file_path="slug.py", old_string="[a-z]+", new_string="[a-z0-9]+")
DONE = Call("Finish", summary="Keeps digits.")
PASS = Call("Finish", verdict="pass", findings=[])
HAPPY = {"coder": [FIX, DONE], "reviewer": [PASS]}


def bash(command, **more):
    return Call("Bash", command=command, **more)


def write(path, content):
    return Call("Write", file_path=path, content=content)


class Repo:
    def __init__(self, path, files=None):
        self.path = Path(path)
        if files is not None:
            self.path.mkdir(parents=True, exist_ok=True)
            self.git("init", "-q", "-b", "main")
            self.commit(files)

    def git(self, *args):
        return self.raw(*args).decode().strip()

    def raw(self, *args):
        return subprocess.run(["git", *args], cwd=self.path, check=True, capture_output=True).stdout

    def write(self, files):
        for name, content in files.items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def commit(self, files):
        self.write(files)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "A commit")
        return self.head

    @property
    def head(self):
        return self.git("rev-parse", "HEAD")

    def show(self, ref, path):
        return self.raw("show", f"{ref}:{path}")

    def changed(self, ref, base="HEAD"):
        return self.git("diff", "--name-only", "--no-renames", base, ref).splitlines()

    def branches(self):
        return self.git("for-each-ref", "--format=%(refname:short)", "refs/heads/patchmesh").split()

    def project(self, **environment):
        settings = resolve(ProjectSettings(), ProjectSettings(), OperatorSettings())
        author = ("Test", "test@example.com")
        wanted = Environment(**environment)
        return Project(str(self.path), self.head, settings, (), wanted, "", author)


class Team:
    """An orchestrator and a worker for every role, with a scripted model."""

    def __init__(self, servers, home, repo):
        self.urls = (servers.nats_url, servers.redis_url)
        self.home = home
        self.repo = repo
        self.operator = OperatorSettings()
        self.model = ScriptedModel(by_role(HAPPY))
        self.provider = "anthropic"
        self.keys = None
        self._stack = AsyncExitStack()

    async def __aenter__(self):
        enter = self._stack.enter_async_context
        await enter(self.model)
        self.bus = await enter(open_bus(*self.urls))
        self.models = await enter(Models())
        self.workspace = await enter(Workspace(self.home, allow_unsandboxed=True))
        self.mesh = await enter(connect(*self.urls))
        self.orchestrator = Orchestrator(self.bus)
        self.orchestrating = self.start(self.orchestrator.serve())
        self.indexer = Indexer(self.bus, self.workspace, self.secrets)
        self.indexing = self.start(self.indexer.serve())
        self.worker = self.start_worker()
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    def start(self, coroutine):
        task = asyncio.create_task(coroutine)
        self._stack.push_async_callback(stop, task)
        return task

    async def secrets(self, task):
        return {**os.environ, **(self.keys or self.model.env(self.provider))}

    def start_worker(self, bus=None, **replaced):
        retry_policy = RetryPolicy(first_wait=0.01, longest_wait=0.02)
        roles = {
            name: Agent(built_in_role(name), self.models, retry_policy).perform
            for name in AGENT_ROLES
        }
        roles["executor"] = Executor(lambda: self.operator).perform
        roles["indexer"] = self.indexer.perform
        return self.start(
            Worker(bus or self.bus, self.workspace, roles | replaced, self.secrets).serve()
        )

    def play(self, script):
        self.model.script = script if callable(script) else by_role({"reviewer": [PASS]} | script)

    async def submit(self, script=None, text=TASK, repo=None, **options):
        if script is not None:
            self.play(script)
        options.setdefault("check", QUICK_CHECK)
        self.task = await self.mesh.submit(text, repo or self.repo.path, **options)
        return self.task

    async def run(self, script=None, text=TASK, **options):
        return await (await self.submit(script, text, **options)).result()

    def requests(self, step=None, role=None):
        return [r for r in self.model.requests if step in (None, r.step) and role in (None, r.role)]

    def results(self, step="coder-1"):
        """What the agent was told of each call that it made, in order."""
        return [result for request in self.requests(step) for result in request.results]


class Gate:
    """A scripted answer that keeps its call in flight until the test opens it."""

    def __init__(self, answer):
        self.answer = answer
        self.reached = asyncio.Event()
        self.opened = asyncio.Event()

    async def __call__(self, request):
        self.reached.set()
        await self.opened.wait()
        return self.answer


class Cli:
    """The installed command, as a user runs it."""

    def __init__(self, cwd, env=None, program=None):
        self.cwd = cwd
        self.env = env or {}
        self.program = program or Path(sys.executable).with_name("patchmesh")

    async def start(self, *args, env=None, **more):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return await asyncio.create_subprocess_exec(
            self.program,
            *map(os.fspath, args),
            **{"cwd": self.cwd, **pipes, **more},
            env={**os.environ, **self.env, **(env or {})},
        )

    async def __call__(self, *args, input=None, **more):
        if input is None:
            more["stdin"] = subprocess.DEVNULL
        return await ended(await self.start(*args, **more), input)

    async def json(self, *args, **more):
        done = await self(*args, "--json", **more)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)


async def ended(process, input=None):
    output, errors = await process.communicate(input)
    return subprocess.CompletedProcess("", process.returncode, output.decode(), errors.decode())


async def stop(task):
    task.cancel()
    (outcome,) = await asyncio.gather(task, return_exceptions=True)
    assert outcome is None or isinstance(outcome, asyncio.CancelledError), outcome


async def until(condition):
    """For what gives no event to wait on, such as the end of someone else's process."""
    async with asyncio.timeout(60):
        while True:
            found = condition()
            if found := (await found if asyncio.iscoroutine(found) else found):
                return found
            await asyncio.sleep(0.02)


def processes_with(text):
    """The live processes that have the text in their arguments or environment."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            about = (folder / "cmdline").read_bytes() + (folder / "environ").read_bytes()
        except OSError:
            continue
        if text.encode() in about and int(folder.name) != os.getpid():
            found.append(int(folder.name))
    return found


async def depth(queue):
    """Return the number of a queue's messages that are waiting or being handled."""
    held = await count_by_subject(queue._js, HELD, f"{subject('held', queue._name)}.>")
    counts = await count_by_subject(queue._js, queue._stream, queue._subjects)
    return sum(counts.values()) + len(set(map(destination_of, held)) - counts.keys())


async def held_locks(bus, repo, branch):
    """Return the locked paths of all tasks on a branch, by holder."""
    rows = await bus.store.client.hvals(locks._key(repo, branch))
    tables = [msgspec.json.decode(row, type=locks._Row).held for row in rows]
    return {holder: paths for table in tables for holder, paths in table.items()}
