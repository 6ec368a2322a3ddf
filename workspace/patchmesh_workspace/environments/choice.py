"""Choosing a checkout's dependencies, and the commands that bring generated code up to date."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

from msgspec.structs import replace

from patchmesh_workspace.checkouts.factory import CheckoutFactory
from patchmesh_workspace.ecosystems.manifests import dependencies_differ
from patchmesh_workspace.environments import generated
from patchmesh_workspace.environments.dependencies import Dependencies
from patchmesh_workspace.environments.installs import InstallFailed, Installs


class Choice(NamedTuple):
    """The dependencies of one checkout."""

    dependencies: Dependencies
    build: Sequence[str] = ()  # to run before the checks
    rebuild: Sequence[str] = ()  # to run after an edit


@asynccontextmanager
async def choose_dependencies(
    factory: CheckoutFactory, original: str, manifests: str, commit: str, secrets: Mapping[str, str]
) -> AsyncIterator[Choice]:
    """Yield borrowed dependencies, unless the project or the commit `manifests` needs an install.

    `original` is the commit that the user's own built files belong to.
    """
    project, environment, mirror = factory.project, factory.project.environment, factory.mirror
    has_setup = project.settings.setup != ()  # None stands for the detected commands
    changed = has_setup and await dependencies_differ(mirror, project.base, manifests)
    if not (changed or environment.installed):
        borrowed = Dependencies(project.repo, environment.folders, environment.files)
        outdated = await generated.outdated_binaries(borrowed, mirror, original, commit)
        if not (outdated and has_setup and environment.installable):
            files = tuple(path for path in borrowed.files if path not in outdated)
            build = await generated.borrowed_build(mirror, commit)
            yield Choice(replace(borrowed, files=files), build, build)
            return
    installs, source = Installs(factory, secrets), manifests if changed else project.base
    # A follow-up keeps the first round's install. A team may have written its own set-up since.
    is_follow_up = project.base != project.trusted and project.team_documents is None
    if is_follow_up and not await dependencies_differ(mirror, original, source):
        source = original
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        installed = await enter(installs.dependencies(source))
        rebuild = generated.rebuild_commands(installed)
        if not await generated.is_outdated(installed, mirror, commit):
            choice = Choice(installed, (), rebuild)
        elif rebuild:
            choice = Choice(installed, rebuild, rebuild)
        elif manifests != commit:  # installing `commit` would lose the other's dependencies
            choice = Choice(installed)
        else:
            try:
                choice = Choice(await enter(installs.dependencies(commit, exact=True)))
            except InstallFailed as error:
                if commit == project.base:
                    raise
                choice = Choice(installed, generated.failed_build(str(error)))
        yield choice
