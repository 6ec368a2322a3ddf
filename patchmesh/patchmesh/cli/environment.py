"""How `doctor` and `init` get a project's environment from the mesh."""

import os
from contextlib import suppress

from msgspec.structs import replace

from patchmesh.cli.output import note, spending
from patchmesh.client.mesh import connect
from patchmesh.home import find_home
from patchmesh.submission.repo_location import RepoLocation
from patchmesh.submission.requests import make_request
from patchmesh_agents.environment.sharing import stored_environment
from patchmesh_agents.executor.prepare import read_project
from patchmesh_domain.agent.environment import EnvironmentTried
from patchmesh_domain.errors import EnvironmentProblem, PatchmeshError
from patchmesh_domain.settings.discovery import KnownEnvironment
from patchmesh_domain.settings.flows import ENVIRONMENT
from patchmesh_domain.settings.submission import Submission
from patchmesh_domain.task.project import Project
from patchmesh_workspace.system.user_files import operator_settings
from patchmesh_workspace.workspace import Workspace


async def read_head(workspace: Workspace, location: RepoLocation, *, sandbox: bool) -> Project:
    """Read the project as a task would, with any environment that the mesh has stored for it."""
    submission = Submission("examine", flow=ENVIRONMENT, no_sandbox=not sandbox)
    request = await make_request(submission, location)
    operator = operator_settings(find_home())
    project = await read_project(workspace, request, operator, location.secrets)
    if project.settings.discovery and not os.environ.get("PATCHMESH_URL"):
        mirror = await workspace.mirror(project.repo, project.base, location.secrets)
        with suppress(PatchmeshError, OSError):  # `doctor` reports on the mesh separately
            async with connect() as mesh:
                known = await stored_environment(await mesh.bus(), mirror, project)
            return with_known(project, known)
    return project


def with_known(project: Project, known: KnownEnvironment | None) -> Project:
    """Return the project as if the mesh had stored this environment for it."""
    discovery = project.settings.discovery and replace(project.settings.discovery, known=known)
    return replace(project, settings=replace(project.settings, discovery=discovery))


async def find_with_model(repo: str, *, sandbox: bool) -> KnownEnvironment | None:
    """Run a task that only looks for the environment. It calls a model if nothing else works.

    Returns None if there is nothing to look for, and raises if the tests cannot be made to run.
    """
    from patchmesh.cli.progress import follow

    async with connect() as mesh:
        text = "Find out how to run the tests"
        task = await mesh.submit(text, repo, flow=ENVIRONMENT, sandbox=sandbox)
        report = await follow(task)
        note(f"Spent: {spending(report.cost_usd, report.tokens)}")
        if report.status == "waiting":
            await task.cancel()
        if report.status != "unchanged":
            raise EnvironmentProblem(report.detail.removesuffix(" Then resume the task."))
        tried = (await task.state()).latest(EnvironmentTried)
    return tried.known if tried else None
