"""Making a NATS store consistent again after a power cut, before its server starts.

Messages are in the `.blk` files. Everything else describes them, and a power cut can leave such a
file empty, torn, or newer than the messages. NATS trusts some of those, but rebuilds any that is
missing. So whatever is doubtful is deleted here, and no message is.
"""

import json
import logging
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from patchmesh.local.syncing import CONSUMERS

log = logging.getLogger("patchmesh.supervisor")

_INDEX_HEADER = b"\x16\x01"
# Seven varints, of which the first counts the messages, and the last message's checksum.
_INDEX = re.compile(_INDEX_HEADER + rb"([\x80-\xff]*.)(?:[\x80-\xff]*+.){6}(.{8})", re.DOTALL)


def discard_consumers(store: Path) -> None:
    """Delete every consumer. Only for a mesh with no process: each declares its own as it starts.

    A queue holds exactly its unacknowledged messages, so nothing is lost. A consumer that is kept
    can be ahead of its stream, and would then skip new messages.
    """
    for consumer in store.glob(f"*/streams/*/{CONSUMERS}/*"):
        shutil.rmtree(consumer)


def repair_streams(store: Path) -> None:
    """Delete the files that would make NATS ignore a stream, or number its messages wrongly."""
    for stream in store.glob("*/streams/*"):
        for path in [*_damaged_metadata(stream), *_damaged_indexes(stream / "msgs")]:
            if path.exists():
                log.warning("deleting %s, which is incomplete; NATS makes it again", path)
                path.unlink()


def _damaged_metadata(stream: Path) -> list[Path]:
    """Without these, the first client creates the stream again, and NATS finds its messages."""
    config, checksum = stream / "meta.inf", stream / "meta.sum"
    try:
        json.loads(config.read_bytes())
        if re.fullmatch(rb"[0-9a-f]{16}", checksum.read_bytes()):
            return []
    except (FileNotFoundError, ValueError):
        pass
    return [config, checksum]


def _damaged_indexes(folder: Path) -> Iterator[Path]:
    """NATS 2.9 keeps an index beside each block. Later releases have none, and check their own."""
    for index in folder.glob("*.idx"):
        block = index.with_suffix(".blk")
        if not (block.exists() and _describes(index, block)):
            yield index


def _describes(index: Path, block: Path) -> bool:
    """Whether the block has all that the index knows of. It may have more."""
    if not (fields := _INDEX.match(index.read_bytes())):
        return False
    count, checksum = fields.groups()
    if count == b"\0":
        return True
    with block.open("rb") as file:
        file.seek(max(0, block.stat().st_size - len(checksum)))
        return file.read() == checksum or checksum in block.read_bytes()
