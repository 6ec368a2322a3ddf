"""The command that shows and deletes a repository's long-term memory."""

from argparse import Namespace

from msgspec.structs import asdict

from patchmesh.cli.output import note, say, say_json
from patchmesh.client.mesh import connect
from patchmesh_domain.memory import Lesson, describe_lesson


async def memory(args: Namespace) -> int:
    return await (_list(args) if args.forget is None else _forget(args))


async def _list(args: Namespace) -> int:
    async with connect() as mesh:
        lessons = await mesh.memory(args.repo)
    if args.json:
        say_json([_json(lesson) for lesson in lessons])
    elif lessons:
        say("\n\n".join(map(describe_lesson, lessons)))
    else:
        note("Nothing is remembered of this repository.")
    return 0


async def _forget(args: Namespace) -> int:
    async with connect() as mesh:
        tasks = await mesh.forget(args.forget, args.repo)
    if args.json:
        say_json({"forgotten": tasks})
    else:
        say(f"Forgot {tasks[0] if len(tasks) == 1 else f'{len(tasks)} tasks'}.")
    return 0


def _json(lesson: Lesson) -> dict[str, object]:
    fields = asdict(lesson)
    del fields["log_seq"], fields["words"]
    return fields
