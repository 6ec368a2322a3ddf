"""The commands that set a repository up for patchmesh: `init` and `trust`."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import asdict, replace

from patchmesh.cli.environment import find_with_model, read_head
from patchmesh.cli.keyboard import ask_line
from patchmesh.cli.output import note, say, say_json
from patchmesh.home import find_home
from patchmesh.submission.repo_location import locate
from patchmesh.submission.requests import make_request
from patchmesh_agents.executor.prepare import read_project, starting_commit
from patchmesh_agents.extensions.mcp_config import MCP_FILE, read_servers
from patchmesh_domain.agent.extensions import McpServer, describe_server
from patchmesh_domain.errors import EnvironmentProblem, UsageError
from patchmesh_domain.settings.discovery import KnownEnvironment, Recipe
from patchmesh_domain.settings.schema import PROJECT_FILE, Grants
from patchmesh_domain.settings.submission import Submission
from patchmesh_workspace.ecosystems.projects.survey import read_survey
from patchmesh_workspace.ecosystems.record import Commands
from patchmesh_workspace.environments.services import installed_service
from patchmesh_workspace.environments.trust import Untrusted, describe_grants
from patchmesh_workspace.git.repository import Repository
from patchmesh_workspace.system.user_files import operator_settings
from patchmesh_workspace.workspace import Workspace

_SERVICES_HINT = """
# Servers to start inside the sandbox, and variables for the tests:
# services = ["postgres"]
# env = { APP_ENV = "test" }
"""
_GRANTS_HINT = """
# What the tests need from this machine. It takes effect after `patchmesh trust`:
# grants = { variables = ["API_TOKEN"], files = [".env"], ports = [9200] }
"""


async def init(args: Namespace) -> None:
    """Write the project's commands, detected or worked out, to a new patchmesh.toml."""
    repository = await Repository.containing(Path(args.repo).expanduser())
    if any(path.name.lower() == PROJECT_FILE for path in repository.root.iterdir()):
        raise UsageError(f"{repository.root} has a {PROJECT_FILE}; edit it, or delete it first")
    head = await repository.resolve("HEAD")
    async with Workspace(find_home()) as workspace:
        mirror = await workspace.mirror(str(repository.root), head)
        survey = await read_survey(mirror, head, installed_service)
        known = await _known_environment(workspace, str(repository.root), args.use_model)
    found = _commands(survey.commands, known)
    sections = [
        _setting("checks", found.checks, "Must pass before a task counts as passed."),
        _setting("lint", found.lint, "Must pass too, unless they already fail on the base."),
        _setting("setup", found.setup, "Installs the dependencies when none can be borrowed.")
        if found.setup or not (known and known.recipe)
        else "# The tests need nothing installed.\nsetup = []\n",
        _services_and_variables(found),
    ]
    text = "\n".join(filter(None, ["version = 1\n", *sections]))
    path = repository.root / PROJECT_FILE
    with path.open("x", encoding="utf-8") as file:
        file.write(text + ("" if found.services or found.env else _SERVICES_HINT) + _GRANTS_HINT)
    if args.json:
        say_json({"path": str(path), "ecosystems": survey.names, **asdict(found)})
    else:
        say(
            f"Found {', '.join(survey.names) or 'no known kind of project'}. Wrote {path}:",
            "",
            text,
        )
        say("Next: patchmesh doctor" if found.checks else "Add your test command to `checks`.")


async def _known_environment(
    workspace: Workspace, repo: str, use_model: bool
) -> KnownEnvironment | None:
    if use_model:
        return await find_with_model(repo, sandbox=True)
    with suppress(EnvironmentProblem):  # with no sandbox, the detected commands are still of use
        project = await read_head(workspace, await locate(repo, os.environ), sandbox=True)
        return project.settings.discovery.known if project.settings.discovery else None
    return None


def _commands(detected: Commands, known: KnownEnvironment | None) -> Recipe:
    """Return the commands that the environment role found, or else the detected ones."""
    known = known or KnownEnvironment()
    found = known.recipe or Recipe(tuple(detected.setup), tuple(detected.test))
    checks = tuple(known.plain.get(command, command) for command in found.checks)
    return replace(found, checks=checks, lint=found.lint or tuple(detected.lint))


def _services_and_variables(found: Recipe) -> str:
    services = f"services = [{', '.join(map(_quoted, found.services))}]\n" if found.services else ""
    pairs = ", ".join(f"{name} = {_quoted(value)}" for name, value in found.env.items())
    return services + (f"env = {{ {pairs} }}\n" if pairs else "")


def _quoted(text: str) -> str:
    """Return a TOML string. It differs from a JSON one only in that DEL must be escaped."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _setting(key: str, commands: Sequence[str], about: str) -> str:
    """Return one TOML setting. An empty one is commented out, as `[]` would turn detection off."""
    items = "".join(f"    {_quoted(command)},\n" for command in commands)
    return f"# {about}\n" + (f"{key} = [\n{items}]\n" if items else f'# {key} = ["..."]\n')


async def trust(args: Namespace) -> int:
    """Grant or revoke the access that the project's settings and MCP servers ask for."""
    home = find_home()
    location = await locate(args.repo, os.environ)
    request = await make_request(Submission("trust", no_sandbox=True), location)
    servers: tuple[McpServer, ...] = ()
    notices: list[str] = []
    async with Workspace(home, allow_unsandboxed=True) as workspace:  # it runs no command
        trust_record = workspace.trust(request.repo)
        if args.revoke:
            trust_record.revoke()
            grants = Grants()
        else:
            base = await starting_commit(request, location.secrets)
            mirror = await workspace.mirror(request.repo, base, location.secrets)
            servers = await read_servers(mirror, base, notices)
            try:
                operator = operator_settings(home)
                project = await read_project(workspace, request, operator, location.secrets, base)
                grants = project.settings.grants
            except Untrusted as error:
                grants = error.asked
    for notice in notices:
        note(notice)
    items = describe_grants(grants) + [line for each in servers for line in describe_server(each)]
    if items and not args.yes and sys.stdin.isatty():
        note(f"The agents and tests of {request.repo} would get:")
        note("\n".join(f"  {item}" for item in items))
        if not (await ask_line("Allow it? [y/N] ")).lower().startswith("y"):
            note("Nothing was granted.")
            return 1
    if items:
        trust_record.grant(grants, servers)
    if args.json:
        say_json({"repo": request.repo, "granted": grants, "servers": servers})
    elif items:
        say("Granted, until the request changes:", *(f"  {item}" for item in items))
    elif args.revoke:
        say("The grant is revoked.")
    else:
        say(f"{PROJECT_FILE} asks for nothing, and no committed {MCP_FILE} has a server.")
    return 0
