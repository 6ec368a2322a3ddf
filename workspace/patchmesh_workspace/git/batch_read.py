"""Reading many files of a commit with two processes."""

import io
import os
from collections.abc import Iterable

from patchmesh_workspace.git.mirror import Mirror

MAX_BATCH_BYTES = 20_000_000


async def read_files(
    mirror: Mirror, commit: str, paths: Iterable[str], limit: int = MAX_BATCH_BYTES
) -> dict[str, bytes | None]:
    """None for a file that is too large. A path that leads to no file of the commit is left out."""
    wanted = [path for path in paths if "\n" not in path and not path.endswith("\r")]
    if not wanted:
        return {}
    asked = os.fsencode("".join(f"{commit}:{path}\n" for path in wanted))
    answer = await mirror.look_up(commit, "--batch-check", asked)
    stream, room = io.BytesIO(answer), MAX_BATCH_BYTES
    found: dict[str, bytes | None] = {}
    blobs: dict[str, bytes] = {}
    for path in wanted:
        match stream.readline().split():
            case [b"symlink" | b"dangling" | b"loop" | b"notdir", size]:
                stream.read(int(size) + 1)
            case [blob, b"blob", size] if size.isdigit():
                found[path] = None
                if int(size) <= min(limit, room):
                    blobs[path], room = blob, room - int(size)
    if blobs:
        asked = b"\n".join([*blobs.values(), b""])
        stream = io.BytesIO(await mirror.git("cat-file", "--batch", input=asked))
        for path in blobs:
            found[path] = stream.read(int(stream.readline().split()[2]) + 1)[:-1]
    return found
