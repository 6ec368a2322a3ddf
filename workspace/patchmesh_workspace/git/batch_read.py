"""Reading many files of a commit with only two git processes: one for sizes, one for contents."""

import io
import os
from collections.abc import Iterable

from patchmesh_workspace.git.mirror import Mirror

MAX_BATCH_BYTES = 20_000_000


async def read_files(
    mirror: Mirror, commit: str, paths: Iterable[str], limit: int = MAX_BATCH_BYTES
) -> dict[str, bytes | None]:
    """Return the content of each path. A path that is not a file of the commit is omitted.

    The content is None if the file is larger than `limit`, or if it would bring the total above
    MAX_BATCH_BYTES.
    """
    wanted = [path for path in paths if "\n" not in path and not path.endswith("\r")]
    if not wanted:
        return {}
    request = os.fsencode("".join(f"{commit}:{path}\n" for path in wanted))
    answer = await mirror.look_up(commit, "--batch-check", request)
    stream, remaining = io.BytesIO(answer), MAX_BATCH_BYTES
    contents: dict[str, bytes | None] = {}
    blobs: dict[str, bytes] = {}
    for path in wanted:
        match stream.readline().split():
            case [b"symlink" | b"dangling" | b"loop" | b"notdir", size]:
                stream.read(int(size) + 1)
            case [blob, b"blob", size] if size.isdigit():
                contents[path] = None
                if int(size) <= min(limit, remaining):
                    blobs[path], remaining = blob, remaining - int(size)
    if blobs:
        request = b"\n".join([*blobs.values(), b""])
        stream = io.BytesIO(await mirror.git("cat-file", "--batch", input=request))
        for path in blobs:
            contents[path] = stream.read(int(stream.readline().split()[2]) + 1)[:-1]
    return contents
