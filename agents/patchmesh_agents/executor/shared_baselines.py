"""Sharing the results of the checks on a base among all tasks that would get the same results."""

import asyncio
import hashlib
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import msgspec

from patchmesh_agents.executor.slots import REPEAT_PROGRESS_SECONDS
from patchmesh_agents.worker.step_context import StepContext
from patchmesh_bus.nats.blobs import UnreadableData
from patchmesh_domain.settings.mesh import SandboxSettings
from patchmesh_domain.task.evidence import Baseline
from patchmesh_domain.task.project import Project
from patchmesh_workspace.environments.fingerprint import environment_fingerprint

# Increase it when the content or the meaning of a `Baseline`, or of its runs, changes.
_FORMAT = 1
KEEP_SECONDS = 24 * 3600  # tests can depend on the date, and installs on a registry
_AFTER_REPAIR = re.compile(r"-env\d+(~\d+)?$")


@dataclass
class SharedBaseline:
    """Gets one step's baseline: from another task if possible, or else by calling `run`."""

    context: StepContext
    project: Project
    limits: SandboxSettings
    run: Callable[[], Awaitable[Baseline]]

    def __post_init__(self) -> None:
        self._waiting_since = self._reported_at = 0.0

    async def get(self) -> Baseline:
        # Nothing shows whether the server behind a granted port has changed.
        if not self.project.checks or self.project.settings.grants.ports:
            return await self.run()
        results, key = self.context.bus.shared_results, await self._key()
        if await self._is_repeated():
            await results.forget(key)
            baseline, shareable = await self._run(key)
            if shareable:
                await results.put(key, shareable, KEEP_SECONDS)
            return baseline
        while True:
            async with results.obtain(key, KEEP_SECONDS, self._wait) as result:
                self._end_wait()
                if result.value is None:
                    baseline, result.value = await self._run(key)
                    return baseline
                try:
                    return await self._reuse(result.value)
                except UnreadableData:  # retention has deleted it with the task that made it
                    await results.forget(key, result.value)

    async def _run(self, key: str) -> tuple[Baseline, bytes | None]:
        """Run the checks. Returns the baseline, and its encoding if other tasks may use it."""
        baseline = await self.run()
        if baseline.cut_short or await self._key() != key:
            return baseline, None
        return baseline, msgspec.json.encode(baseline)

    async def _reuse(self, stored: bytes) -> Baseline:
        blobs = self.context.bus.blobs
        baseline = await blobs.decode(stored, Baseline)
        # Storing the blob again keeps it from being collected before this task's log names it.
        await blobs.put(await blobs.get(baseline.runs))
        await self.context.report_progress("reused another run's results on the same base")
        self.context.meter.record("baseline reused", time.time(), {})
        return baseline

    async def _is_repeated(self) -> bool:
        """Whether the user may have repaired something, in a way that the key does not show."""
        step = self.context.step
        if self.project.team_documents:  # the names of a team's steps do not count repairs
            task = await self.context.bus.log.load(step.task)
            if task and task.repairs:
                return True
        return step.attempt > 1 or bool(_AFTER_REPAIR.search(step.name))

    async def _key(self) -> str:
        """Return a hash of everything that the results depend on."""
        context, project, settings = self.context, self.project, self.project.settings
        facts = (
            _FORMAT,
            (project.repo, project.base, project.lacking, project.checks, project.environment),
            (settings.checks, settings.lint, settings.check_timeout, self.limits),
            (settings.env, settings.setup, settings.services, settings.grants),
            (project.scope, project.team_documents is None),
            # Without a sandbox, the output can contain anything that the owner's task can read.
            "" if project.environment.sandbox else context.step.owner,
            await asyncio.to_thread(environment_fingerprint, project, context.secrets),
        )
        digest = hashlib.sha256(msgspec.json.encode(facts, order="deterministic")).hexdigest()
        return f"baseline:{digest}"

    async def _wait(self) -> None:
        await self.context.between_turns()
        now = time.time()
        self._waiting_since = self._waiting_since or now
        if now - self._reported_at >= REPEAT_PROGRESS_SECONDS:
            self._reported_at = now
            await self.context.report_progress("waiting for another task's checks on the same base")

    def _end_wait(self) -> None:
        if self._waiting_since:
            self.context.meter.record("baseline wait", self._waiting_since, {})
            self._waiting_since = 0
