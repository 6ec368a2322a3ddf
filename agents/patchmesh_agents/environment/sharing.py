"""Sharing a repository's environment among tasks: who may reuse it, and who looks for it."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable

import msgspec
from msgspec.structs import replace

from patchmesh_agents.worker.step_context import StepContext
from patchmesh_bus.bus import Bus
from patchmesh_domain.agent.environment import EnvironmentTried
from patchmesh_domain.settings.discovery import KnownEnvironment
from patchmesh_domain.task.project import Project
from patchmesh_workspace.environments.fingerprint import environment_fingerprint
from patchmesh_workspace.environments.lineage import lineage
from patchmesh_workspace.git.mirror import Mirror

_REPEAT_PROGRESS_SECONDS = 15
_RENEW_AFTER_COMMITS = 20  # a mirror has only the recent history


async def stored_environment(bus: Bus, mirror: Mirror, project: Project) -> KnownEnvironment | None:
    """Return the stored environment that the project's base can trust, if there is one.

    Any file of a commit can steer the commands that are found on it. So they serve only that commit
    and the later ones of its branch, and never pass from a stranger's pull request to another base.
    """
    discovery = project.settings.discovery
    assert discovery
    own = discovery.commit or project.base
    stored = await bus.environments.get(project.repo, discovery.key)
    if not stored or own in stored:
        return stored.get(own)
    for distance, commit in enumerate(await lineage(mirror, own)):
        if known := stored.get(commit):
            if distance >= _RENEW_AFTER_COMMITS:
                await bus.environments.put(project.repo, discovery.key, own, known)
            return known
    # That the detected commands ran on another branch saves the trial. The baseline confirms it.
    detected = [known for known in stored.values() if not (known.recipe or known.plain)]
    return replace(detected[0], confirmed=False) if detected else None


async def search_once(
    context: StepContext,
    project: Project,
    search: Callable[[], Awaitable[EnvironmentTried]],
    *,
    keep_failure: float,
    afresh: bool,
) -> EnvironmentTried:
    """Return what `search` finds, and store it. If another task has found something, use that.

    A failure is passed to tasks with the same base and machine for `keep_failure` seconds. With
    `afresh`, the search is made even so, since the user may have repaired something.
    """
    discovery, bus, reported_at = project.settings.discovery, context.bus, 0.0
    assert discovery
    machine = await asyncio.to_thread(environment_fingerprint, project, context.secrets)
    facts = msgspec.json.encode((context.step.role, project.repo, discovery.key))
    key = f"environment:{hashlib.sha256(facts).hexdigest()}"
    # Without a sandbox, the output can contain anything that the owner's task can read.
    owner = "" if project.environment.sandbox else context.step.owner
    digest = hashlib.sha256(msgspec.json.encode((project.base, machine, owner))).hexdigest()
    failure_key = f"{key}:{digest}"

    async def wait() -> None:
        nonlocal reported_at
        await context.between_turns()
        if time.time() - reported_at >= _REPEAT_PROGRESS_SECONDS:
            reported_at = time.time()
            await context.report_progress("waiting for another task to set up the same repository")

    async with bus.shared_results.exclusively(key, wait):
        stored = await stored_environment(bus, await context.mirror(project), project)
        if stored and stored != discovery.known:
            return EnvironmentTried(stored)
        if not afresh and (problem := await bus.shared_results.get(failure_key)):
            return EnvironmentTried(problem=problem.decode())
        tried = await search()
        if tried.known:
            commit = discovery.commit or project.base
            await bus.environments.put(project.repo, discovery.key, commit, tried.known)
        else:
            await bus.shared_results.put(failure_key, tried.problem.encode(), keep_failure)
        return tried
