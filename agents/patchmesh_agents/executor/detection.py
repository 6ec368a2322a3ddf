"""Deciding how a project gets its dependencies, and which checks it has."""

import os
from pathlib import Path

from patchmesh_domain.settings.schema import Settings
from patchmesh_domain.task.project import Check, Environment
from patchmesh_domain.task.request import TaskRequest
from patchmesh_workspace.ecosystems.manifests import manifests_among
from patchmesh_workspace.ecosystems.projects.pins import find_pins
from patchmesh_workspace.ecosystems.projects.survey import read_survey
from patchmesh_workspace.ecosystems.projects.versions import choose_toolchains
from patchmesh_workspace.ecosystems.toolchains import toolchain_variables
from patchmesh_workspace.environments.dependencies import find_borrowable
from patchmesh_workspace.environments.services import installed_service
from patchmesh_workspace.git.mirror import Mirror
from patchmesh_workspace.git.repository import Repository
from patchmesh_workspace.workspace import Workspace, confinement


async def describe_environment(
    workspace: Workspace, request: TaskRequest, mirror: Mirror, base: str, settings: Settings
) -> tuple[Environment, tuple[Check, ...]]:
    """Return how the project gets its dependencies, and its checks. Settings override detection.

    Raises `Untrusted` if the settings ask for grants that the user has not approved.
    """
    variables = request.terminal.variables if request.terminal else None
    machine = variables or toolchain_variables(os.environ)
    survey = await read_survey(mirror, base, installed_service)
    detected = survey.commands
    workspace.trust(request.repo).require(settings.grants)
    # Borrowing mounts the user's folders, so it needs a local repository and bubblewrap.
    can_borrow = Path(request.repo).is_absolute() and confinement(request.sandbox) == "bubblewrap"
    repo = Path(request.repo)
    folders, files = await find_borrowable(Repository(repo)) if can_borrow else ((), ())
    if settings.setup is not None:
        install = bool(settings.setup) and not folders
    elif folders and settings.checks is not None:
        install = False  # the user's own checks may need only what the user has installed
    elif can_borrow:
        # Only clear cases are decided here. In others, the checks on the base show what is missing.
        install = not survey.can_borrow(folders, variables or {})
    else:
        install = bool(detected.setup and manifests_among((await mirror.tree(base)).paths))
    tests = detected.test if settings.checks is None else settings.checks
    # Custom checks replace the detected linters too, unless `lint` is set.
    detected_lint = detected.lint if settings.checks is None else ()
    lint = detected_lint if settings.lint is None else settings.lint
    checks = (*map(Check, tests), *(Check(command, "lint") for command in lint))
    setup = [*detected.tool, *detected.setup] if settings.setup is None else settings.setup
    # What was found for the detected tests says nothing about other commands, and a user who has
    # set up any server knows better which ones are needed.
    is_declared = not (
        set(tests).isdisjoint(detected.test) or settings.services or settings.grants.ports
    )
    pins = find_pins(survey.projects, survey.files)
    toolchains = choose_toolchains(pins, machine, Path.home())
    environment = Environment(
        request.sandbox,
        variables,
        folders,
        files,
        install,
        installable=bool(setup),
        declared_variables=survey.variables if is_declared else {},
        declared_services=survey.services if is_declared else {},
        pins=tuple(pins) if toolchains.variables != machine else (),
        notices=(*toolchains.notices, *(survey.notices if is_declared else ())),
    )
    return environment, checks
