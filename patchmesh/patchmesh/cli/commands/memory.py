"""`patchmesh memory`: lists or deletes the lessons that a repository's tasks have recorded."""

from argparse import Namespace

from msgspec.structs import asdict

from patchmesh.cli.output import note, say, say_json
from patchmesh.client.mesh import connect
from patchmesh_domain.memory import Lesson, describe_lesson


async def memory(args: Namespace) -> None:
    async with connect() as mesh:
        if args.forget is not None:
            ids = await mesh.forget(args.forget, args.repo)
            which = ids[0] if len(ids) == 1 else f"{len(ids)} tasks"
            say_json({"forgotten": ids}) if args.json else say(f"Forgot {which}.")
            return
        lessons = await mesh.memory(args.repo)
    if args.json:
        say_json([_json(lesson) for lesson in lessons])
    elif lessons:
        say("\n\n".join(map(describe_lesson, lessons)))
    else:
        note("Nothing is remembered of this repository.")


def _json(lesson: Lesson) -> dict[str, object]:
    fields = asdict(lesson)
    del fields["log_seq"], fields["words"]
    return fields
