"""The commands that get a task's result: `apply` and `checkout`."""

from argparse import Namespace

from patchmesh.cli.output import note, say, say_json
from patchmesh.client.mesh import connect
from patchmesh_domain.text import printable
from patchmesh_workspace.working_tree.apply import Conflict


async def apply(args: Namespace) -> int:
    async with connect() as mesh:
        try:
            applied = await (await mesh.task(args.id)).apply(args.repo)
        except Conflict as conflict:
            note(f"patchmesh: {conflict}")
            if args.json:
                paths = [printable(path) for path in conflict.paths]
                say_json({"error": printable(str(conflict)), "conflicts": paths})
            return 1
    if args.json:
        say_json(applied)
    elif applied.files:
        say(f"Applied in {applied.folder}, unstaged:", *(f"  {path}" for path in applied.files))
    else:
        say(f"Nothing to apply: {applied.folder} has had all of it.")
    return 0


async def checkout(args: Namespace) -> None:
    async with connect() as mesh:
        done = await (await mesh.task(args.id)).checkout(args.folder, args.repo)
    what = f"the branch {done.branch}" if done.branch else "the work so far, on no branch"
    say_json(done) if args.json else say(f"{done.folder} has {what}.")
