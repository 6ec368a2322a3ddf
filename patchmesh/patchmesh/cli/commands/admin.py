"""The operator's commands: `backup`, `restore` and `token`."""

from argparse import Namespace
from pathlib import Path

from msgspec.structs import asdict

from patchmesh.cli.output import money, note, say, say_json, table
from patchmesh.client.mesh import connect
from patchmesh.home import find_home
from patchmesh.server.tokens import TokenStore
from patchmesh.submission.repo_allowlist import spell_out
from patchmesh_bus import backups
from patchmesh_domain.errors import UsageError
from patchmesh_domain.settings.callers import ANY_REPO, Caller
from patchmesh_domain.settings.parsing import convert
from patchmesh_orchestrator.engine.service import Orchestrator

_DEFAULT_DAILY_USD = 50


async def backup(args: Namespace) -> None:
    path = Path(args.file).expanduser()
    async with connect() as mesh:
        count = await backups.back_up(await mesh.bus(), path)
    _report(args, path, count, f"Wrote {count:,} messages to {path}.")


async def restore(args: Namespace) -> None:
    """Load a backup into an empty mesh, and queue the steps of its unfinished tasks again."""
    path = Path(args.file).expanduser()
    await backups.check(path)
    async with connect() as mesh:
        count = await backups.restore(bus := await mesh.bus(), path)
        await Orchestrator(bus).sweep()
    _report(args, path, count, f"Restored {count:,} messages from {path}.")


def _report(args: Namespace, path: Path, count: int, text: str) -> None:
    say_json({"file": str(path.absolute()), "messages": count}) if args.json else say(text)


async def token(args: Namespace) -> None:
    """Create, list or revoke a token of the HTTP API."""
    tokens = TokenStore(find_home())
    if args.action == "list":
        _list(tokens, args.json)
    elif not args.name:
        raise UsageError(f"the token's name is missing: patchmesh token {args.action} NAME")
    elif args.action == "revoke":
        await tokens.revoke(args.name)
        say_json({"revoked": args.name}) if args.json else say(f"Revoked {args.name}.")
    else:
        secret = await tokens.create(caller := _caller(args))
        say_json(asdict(caller) | {"token": secret}) if args.json else say(secret)
        note(f"The token is shown only once; {tokens.path} stores its hash.")


def _caller(args: Namespace) -> Caller:
    if args.operator == bool(args.repo):
        raise UsageError("give either --repo, for each of the token's repositories, or --operator")
    raw = {
        "name": args.name,
        "repos": [spell_out(repo) for repo in args.repo or [ANY_REPO]],
        "budget": args.budget or (None if args.operator else _DEFAULT_DAILY_USD),
        "operator": args.operator,
        "grants": args.grants or args.operator,
    }
    return convert(raw, Caller, "options")


def _list(tokens: TokenStore, as_json: bool) -> None:
    if as_json:
        say_json([asdict(each.caller) | {"created": each.created} for each in tokens.stored()])
    elif callers := [each.caller for each in tokens.stored()]:
        say(*table([("NAME", "A DAY", "MAY", "REPOSITORIES"), *map(_row, callers)]))
    else:
        note("No tokens yet. Make one: patchmesh token create NAME --repo PATH|URL")


def _row(caller: Caller) -> tuple[str, ...]:
    may = "submit, use grants" if caller.grants else "submit"
    budget = money(caller.budget) if caller.budget else "no limit"
    return caller.name, budget, "operate" if caller.operator else may, ", ".join(caller.repos)
