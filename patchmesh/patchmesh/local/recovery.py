"""Repairing a NATS store after a power cut, before its server starts.

The messages are in the `.blk` files. All other files only describe them, and a power cut can leave
such a file empty, partly written, or newer than the messages. NATS trusts some of those files, but
rebuilds any that is missing. So each doubtful one is deleted here. No message is ever deleted.
"""

import json
import logging
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from patchmesh.local.syncing import CONSUMERS

log = logging.getLogger("patchmesh.supervisor")

# An index starts with a two-byte header, seven varints (the first is the number of messages), and
# the last message's checksum.
_INDEX = re.compile(rb"\x16\x01([\x80-\xff]*.)(?:[\x80-\xff]*+.){6}(.{8})", re.DOTALL)


def discard_consumers(store: Path) -> None:
    """Delete every consumer. Call it only before any process starts: each creates its own.

    A queue's stream holds exactly its unacknowledged messages, so nothing is lost. A consumer that
    is kept can be ahead of its stream, and would then skip new messages.
    """
    for consumer in store.glob(f"*/streams/*/{CONSUMERS}/*"):
        shutil.rmtree(consumer)


def repair_streams(store: Path) -> None:
    """Delete the files that would make NATS ignore a stream, or number its messages wrongly."""
    for stream in store.glob("*/streams/*"):
        for path in [*_damaged_metadata(stream), *_damaged_indexes(stream / "msgs")]:
            if path.exists():
                log.warning("deleting %s, which is incomplete; NATS will rebuild it", path)
                path.unlink()


def _damaged_metadata(stream: Path) -> list[Path]:
    """Return a stream's two metadata files if either is damaged.

    Once they are deleted, the first client creates the stream again, and NATS finds its messages.
    """
    config, checksum = stream / "meta.inf", stream / "meta.sum"
    try:
        json.loads(config.read_bytes())
        if re.fullmatch(rb"[0-9a-f]{16}", checksum.read_bytes()):
            return []
    except (FileNotFoundError, ValueError):
        pass
    return [config, checksum]


def _damaged_indexes(folder: Path) -> Iterator[Path]:
    """Yield the index files that do not match their blocks. Only NATS 2.9 has such files."""
    for index in folder.glob("*.idx"):
        block = index.with_suffix(".blk")
        if not (block.exists() and _describes(index, block)):
            yield index


def _describes(index: Path, block: Path) -> bool:
    """Whether the block contains the index's last message. It may have later ones too."""
    if not (fields := _INDEX.match(index.read_bytes())):
        return False
    count, checksum = fields.groups()
    if count == b"\0":
        return True
    with block.open("rb") as file:
        file.seek(max(0, block.stat().st_size - len(checksum)))
        return file.read() == checksum or checksum in block.read_bytes()
