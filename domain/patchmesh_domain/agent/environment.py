"""The `environment` role's report, and how a known environment changes a project."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from patchmesh_domain.settings.discovery import KnownEnvironment, Recipe
from patchmesh_domain.settings.schema import SERVICES, Grants
from patchmesh_domain.task.project import Check, Project


class EnvironmentReport(Struct, frozen=True, tag="environment"):
    """The `environment` role's answer, before it has been verified."""

    setup: Annotated[
        tuple[str, ...], Meta(description="Commands that install everything, with the network on")
    ] = ()
    checks: Annotated[
        tuple[str, ...], Meta(description="Commands that run all of the tests, with no network")
    ] = ()
    lint: Annotated[tuple[str, ...], Meta(description="Leave out to keep the detected ones")] = ()
    services: Annotated[tuple[str, ...], Meta(description=f"Any of: {', '.join(SERVICES)}")] = ()
    env: Annotated[dict[str, str], Meta(description="Variables for setup and checks")] = {}
    broken_code: Annotated[
        str, Meta(description="Only if the project's own code keeps its tests from running: how")
    ] = ""
    needs: Annotated[
        str, Meta(description="Only if you cannot make the tests run: what a person must supply")
    ] = ""


class EnvironmentTried(Struct, frozen=True, tag="environment_tried"):
    """The result of looking for an environment: one that works, or why the tests do not run."""

    known: KnownEnvironment | None = None
    problem: str = ""


def with_environment(project: Project, known: KnownEnvironment | None) -> Project:
    """Return the project with a known environment. The user's own settings take precedence."""
    if known is None:
        return project
    if discovery := project.settings.discovery:
        settings = replace(project.settings, discovery=replace(discovery, known=known))
        project = replace(project, settings=settings)
    if known.recipe:
        project = _with_recipe(project, known.recipe)
    checks = (replace(c, command=known.plain.get(c.command, c.command)) for c in project.checks)
    project = replace(project, checks=tuple(checks))
    return project.with_installed_dependencies() if known.installed else project


def with_stored_environment(project: Project) -> Project:
    """Return the project with the environment that the mesh had when the project was read."""
    discovery = project.settings.discovery
    return with_environment(project, discovery.known if discovery else None)


def without_grants(project: Project) -> Project:
    return replace(project, settings=replace(project.settings, grants=Grants()))


def _with_recipe(project: Project, recipe: Recipe) -> Project:
    given = project.settings
    settings = replace(
        given,
        checks=recipe.checks,
        setup=(recipe.setup or None) if given.setup is None else given.setup,
        services=dict.fromkeys(recipe.services) | given.services,
        env=recipe.env | given.env,
    )
    linters = [check for check in project.checks if check.kind == "lint"]
    if given.lint is None and recipe.lint:
        linters = [Check(command, "lint") for command in recipe.lint]
    # What was verified is this set-up, so the user's folders are not tried first.
    installs = bool(settings.setup)
    # A recipe must be complete, so that it works in the same way once it is in patchmesh.toml.
    environment = replace(project.environment, declared_variables={}, declared_services={})
    return replace(
        project,
        settings=settings,
        checks=tuple(dict.fromkeys([*map(Check, recipe.checks), *linters])),
        environment=replace(environment, installed=installs, installable=installs),
    )
