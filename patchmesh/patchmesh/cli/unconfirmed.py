"""Makes `reply` and `approve` safe to run again when their response was lost.

The first run may have taken effect, and the task may since have stopped at a question that the user
has not seen. A second run must not answer that question. So the pause that a command answers is
saved in a file until the mesh has responded, and an identical command that finds the file is sent
for the same pause as the first.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from patchmesh_domain.settings.callers import InvalidState
from patchmesh_domain.task.state import Task


@contextmanager
def pause_to_answer(home: Path, task: Task, command: str) -> Iterator[str | None]:
    """Yield the pause that `command` answers. The block sends the command."""
    name = hashlib.sha256(f"{task.id} {command}".encode(errors="replace")).hexdigest()[:32]
    marker = home / "work/unconfirmed" / name
    if not marker.exists():
        marker.parent.mkdir(exist_ok=True)
        marker.write_text(task.pause or "")
    try:
        yield marker.read_text(errors="replace") or None
    except InvalidState:  # a refusal is also a response
        marker.unlink(missing_ok=True)
        raise
    marker.unlink(missing_ok=True)
