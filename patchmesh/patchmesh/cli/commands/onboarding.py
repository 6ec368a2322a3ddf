"""The commands that set a repository up for patchmesh: `init` and `trust`."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from patchmesh.cli.keyboard import ask_line
from patchmesh.cli.output import note, say, say_json
from patchmesh.home import find_home
from patchmesh.submission.repo_location import locate
from patchmesh.submission.requests import make_request
from patchmesh_agents.executor.prepare import read_project, starting_commit
from patchmesh_agents.extensions.mcp_config import MCP_FILE, read_servers
from patchmesh_domain.agent.extensions import McpServer, describe_server
from patchmesh_domain.errors import UsageError
from patchmesh_domain.settings.schema import PROJECT_FILE, Grants
from patchmesh_domain.settings.submission import Submission
from patchmesh_workspace.ecosystems.catalog import combine, recognize
from patchmesh_workspace.ecosystems.manifests import Manifests
from patchmesh_workspace.environments.trust import Untrusted, describe_grants
from patchmesh_workspace.git.repository import Repository
from patchmesh_workspace.system.user_files import operator_settings
from patchmesh_workspace.workspace import Workspace

_HINTS = """
# Servers to start inside the sandbox, and variables for the tests:
# services = ["postgres"]
# env = { APP_ENV = "test" }

# What the tests need from this machine. It takes effect after `patchmesh trust`:
# grants = { variables = ["API_TOKEN"], files = [".env"], ports = [9200] }
"""


async def init(args: Namespace) -> None:
    """Detect the project's commands, and write them to a new patchmesh.toml."""
    repository = await Repository.containing(Path(args.repo).expanduser())
    if any(path.name.lower() == PROJECT_FILE for path in repository.root.iterdir()):
        raise UsageError(f"{repository.root} has a {PROJECT_FILE}; edit it, or delete it first")
    head = await repository.resolve("HEAD")
    async with Workspace(find_home()) as workspace:
        mirror = await workspace.mirror(str(repository.root), head)
        recognized = recognize(await Manifests.of(mirror, head))
    detected = combine(recognized.values())
    sections = [
        _setting("checks", detected.test, "Must pass before a task counts as passed."),
        _setting("lint", detected.lint, "Must pass too, unless they already fail on the base."),
        _setting("setup", detected.setup, "Installs the dependencies when none can be borrowed."),
    ]
    text = "\n".join(["version = 1\n", *sections])
    path = repository.root / PROJECT_FILE
    with path.open("x", encoding="utf-8") as file:
        file.write(text + _HINTS)
    if args.json:
        commands = {"checks": detected.test, "lint": detected.lint, "setup": detected.setup}
        say_json({"path": str(path), "ecosystems": list(recognized), **commands})
    else:
        say(f"Found {', '.join(recognized) or 'no known kind of project'}. Wrote {path}:", "", text)
        say("Next: patchmesh doctor" if detected.test else "Add your test command to `checks`.")


def _setting(key: str, commands: Sequence[str], about: str) -> str:
    """Return one TOML setting. An empty one is commented out, as `[]` would turn detection off."""
    items = "".join(f"    {json.dumps(command, ensure_ascii=False)},\n" for command in commands)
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
