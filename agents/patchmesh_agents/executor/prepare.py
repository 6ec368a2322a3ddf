"""The first step of every flow: pin the base, and read what the project says of itself."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from patchmesh_agents.executor.environment import describe_environment
from patchmesh_agents.executor.forge.publish import follow_up_base, require_way_out
from patchmesh_agents.extensions.claude_folder import read_roles, read_skills
from patchmesh_agents.extensions.mcp_config import read_servers
from patchmesh_agents.extensions.project_notes import read_memory
from patchmesh_agents.knowledge.declared_packages import declared_packages
from patchmesh_agents.team.documents import committed_settings
from patchmesh_agents.worker.step_context import StepContext
from patchmesh_domain.settings.resolution import resolve
from patchmesh_domain.settings.schema import Grants, OperatorSettings, ProjectSettings
from patchmesh_domain.task.project import Project
from patchmesh_domain.task.request import TaskRequest
from patchmesh_domain.task.steps import Prepare
from patchmesh_domain.text import headline
from patchmesh_workspace.git.commands import is_commit_id
from patchmesh_workspace.git.repository import Repository, open_source
from patchmesh_workspace.workspace import Workspace

_MAX_NOTICES = 20
_OF_A_SCAFFOLD = ("checks", "lint", "setup", "env", "services", "service")


async def prepare(context: StepContext, job: Prepare, operator: OperatorSettings) -> Project:
    request, wish = job.request, job.request.github
    source = open_source(request.repo, context.secrets)
    if not request.review:
        await source.require_room_for_branches()
    base = job.base
    if base is None and job.delivered:
        # A follow-up builds on the branch as it is now, with any commits of the person's own.
        base = await source.find(f"refs/heads/{job.delivered.branch}") or job.delivered.commit
        base = await follow_up_base(context, request, base) if wish.pr else base
    project = await read_project(
        context.workspace, request, operator, context.secrets, base, job.first_base
    )
    if wish.pr or wish.reviewed:
        await require_way_out(context, request, project.base, operator.github)
    return project


async def read_project(
    workspace: Workspace,
    request: TaskRequest,
    operator: OperatorSettings,
    secrets: Mapping[str, str],
    base: str | None = None,
    first_base: str | None = None,
    *,
    scaffolded: bool = False,
) -> Project:
    """The project at `base`, or else where the request starts. It needs no mesh.

    A follow-up's base has agents' work in it, so what governs agents is read from `first_base`.
    If it is `scaffolded`, the base's own commands count: the person approves every change to them.
    """
    if request.github.from_fork:  # a stranger's code gets nothing that was granted
        request = replace(request, flags=replace(request.flags, grants=Grants()))
    source = open_source(request.repo, secrets)
    base = base or await starting_commit(request, secrets)
    mirror, author, _ = await asyncio.gather(
        workspace.mirror(request.repo, base, secrets),
        source.author(),
        workspace.require_isolation(request.sandbox),
    )
    trusted = first_base or base
    await mirror.fetch(trusted, secrets)
    lacking = await mirror.complete(base, secrets)
    if request.review:
        await mirror.fetch(request.review, secrets)
    own = Repository(Path(request.repo)).working_settings() if request.at_working_tree else None
    own = own or await committed_settings(mirror, trusted)
    if scaffolded:
        own = _with_scaffold(
            own, await committed_settings(mirror, trusted), await committed_settings(mirror, base)
        )
    settings = resolve(request.flags, own, operator)
    environment, checks = await describe_environment(workspace, request, mirror, base, settings)
    if trusted != base:
        _, first = await describe_environment(workspace, request, mirror, trusted, settings)
        checks = tuple(dict.fromkeys(first + checks))
    notices: list[str] = []
    # A caller with grants of its own gets nothing from `patchmesh trust`.
    asked = await read_servers(mirror, trusted, notices) if request.flags.grants is None else ()
    servers = workspace.trust(request.repo).admit(asked) if asked else ()
    if untrusted := ", ".join(server.name for server in asked if server not in servers):
        notices.insert(0, f"MCP servers are left out until you run `patchmesh trust`: {untrusted}")
    roles = await read_roles(mirror, trusted, notices)
    skills = await read_skills(mirror, trusted, notices)
    if more := len(notices[_MAX_NOTICES:]):
        notices[_MAX_NOTICES:] = [f"and {more} more notices like these"]
    return Project(
        repo=request.repo,
        base=base,
        settings=settings,
        checks=checks,
        environment=environment,
        memory=await read_memory(mirror, trusted),
        author=author,
        lacking=tuple(lacking[:100]),
        under_review=await mirror.stat(base, request.review) if request.review else (),
        first_base=trusted,
        roles=roles,
        skills=skills,
        servers=servers,
        packages=await declared_packages(mirror, base) if settings.knowledge.dependencies else (),
        notices=tuple(headline(notice, 400) for notice in notices),
    )


async def starting_commit(request: TaskRequest, secrets: Mapping[str, str]) -> str:
    if is_commit_id(request.base):
        return request.base
    return await open_source(request.repo, secrets).resolve(request.base)


def _with_scaffold(
    own: ProjectSettings, old: ProjectSettings, new: ProjectSettings
) -> ProjectSettings:
    changed = [key for key in _OF_A_SCAFFOLD if getattr(old, key) != getattr(new, key)]
    return replace(own, **{key: getattr(new, key) for key in changed})
