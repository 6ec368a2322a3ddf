"""What the `environment` role does differently from other agents: its sandbox, opening and end."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from patchmesh_agents.environment.sharing import search_once
from patchmesh_agents.environment.verification import Unverified, Verification
from patchmesh_agents.loop.agent_workspace import AgentWorkspace
from patchmesh_agents.loop.finish import FinishRefused
from patchmesh_agents.worker.budget import OverBudget
from patchmesh_agents.worker.step_context import StepContext
from patchmesh_domain.agent.environment import EnvironmentReport, EnvironmentTried
from patchmesh_domain.task.project import Project
from patchmesh_domain.task.results import Failed
from patchmesh_domain.task.steps import Assignment, Result
from patchmesh_domain.text import clip
from patchmesh_workspace.git.mirror import Mirror

_KEEP_FAILURE_SECONDS = 600  # so that a batch of tasks pays for one failure, not for each


class SetupWorkspace(AgentWorkspace):
    """A checkout with no dependencies and no grants, which can reach package registries.

    Nothing in it is kept, so a worker that takes the step over starts with a fresh one.
    """

    async def _restore(self) -> None:
        context = self._context
        async with AsyncExitStack() as stack:
            opened = context.workspace.setup_checkout(self._project, context.secrets)
            self.checkout = await stack.enter_async_context(opened)
            self._stack = stack.pop_all()

    async def ready(self) -> None:
        await self._opening


async def find_environment(
    context: StepContext, job: Assignment, run_agent: Callable[[], Awaitable[Result]]
) -> EnvironmentTried:
    """Run the agent, unless another task's agent finds the answer first."""
    search = job.environment
    assert search

    async def run() -> EnvironmentTried:
        try:
            result = await run_agent()
        except OverBudget as error:
            if error.limit not in search.own_limits:
                raise
            return EnvironmentTried(problem="The environment role reached its spending limit.")
        if isinstance(result, Failed):
            return EnvironmentTried(problem=f"The environment role gave up. {result.detail}")
        assert isinstance(result, EnvironmentTried)
        return result

    return await search_once(
        context, job.project, run, keep_failure=_KEEP_FAILURE_SECONDS, afresh=search.afresh
    )


async def accept_environment(
    context: StepContext, project: Project, mirror: Mirror, report: EnvironmentReport
) -> EnvironmentTried:
    """Return the step's result, or raise `FinishRefused` if the commands do not hold."""
    if report.needs.strip():
        return EnvironmentTried(problem=f"A person must supply: {clip(report.needs.strip(), 1000)}")
    try:
        return EnvironmentTried(await Verification(context, project, mirror).verify(report))
    except Unverified as error:
        raise FinishRefused(context.without_keys(str(error))) from None
