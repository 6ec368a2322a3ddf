"""Making `reply` and `approve` safe to run again when their response was lost.

The first run may have taken effect, and the task may since have stopped at a question that the user
has not seen. So an order is noted on disk until the mesh has answered, and an identical one that
finds the note is sent for the same pause as the first.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from patchmesh_domain.settings.callers import InvalidState
from patchmesh_domain.task.state import Task


@contextmanager
def pause_to_answer(home: Path, task: Task, order: str) -> Iterator[str | None]:
    """Yield the pause to name in `order`, which the block sends."""
    name = hashlib.sha256(f"{task.id} {order}".encode(errors="replace")).hexdigest()[:32]
    note = home / "work/unconfirmed" / name
    if not note.exists():
        note.parent.mkdir(exist_ok=True)
        note.write_text(task.pause or "")
    try:
        yield note.read_text(errors="replace") or None
    except InvalidState:  # a refusal is an answer too
        note.unlink(missing_ok=True)
        raise
    note.unlink(missing_ok=True)
