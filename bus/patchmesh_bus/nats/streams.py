"""The streams and subjects of a mesh."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import contextmanager

from nats.js import JetStreamContext
from nats.js.api import RePublish, RetentionPolicy, StreamConfig
from nats.js.errors import APIError, BadRequestError, ServiceUnavailableError

from patchmesh_bus.connections import retry_during_outage
from patchmesh_domain.errors import EnvironmentProblem, UsageError

LOG = "PATCHMESH_LOG"
JOURNAL = "PATCHMESH_JOURNAL"
INBOX = "PATCHMESH_INBOX"
WORK = "PATCHMESH_WORK"
HELD = "PATCHMESH_HELD"
MEMORY = "PATCHMESH_MEMORY"
BUCKET = "patchmesh-blobs"
BLOBS = f"OBJ_{BUCKET}"

_NAME_IN_USE, _NO_PEERS, _NO_ROOM = 10058, 10005, 10047
_OURS = re.compile(r"(OBJ_|KV_)?patchmesh", re.IGNORECASE)
_STREAMS = (
    StreamConfig(BLOBS, subjects=[f"$O.{BUCKET}.C.>", f"$O.{BUCKET}.M.>"], allow_rollup_hdrs=True),
    StreamConfig(
        LOG,
        subjects=["patchmesh.log.>"],
        # Subscribers see an entry only once it is stored, and never one that lost a race.
        republish=RePublish(src="patchmesh.log.>", dest="patchmesh.events.>"),
    ),
    StreamConfig(JOURNAL, subjects=["patchmesh.journal.>"], duplicate_window=30),
    StreamConfig(INBOX, subjects=["patchmesh.inbox.*"], retention=RetentionPolicy.WORK_QUEUE),
    StreamConfig(WORK, subjects=["patchmesh.work.>"], retention=RetentionPolicy.WORK_QUEUE),
    StreamConfig(HELD, subjects=["patchmesh.held.>"]),
    StreamConfig(
        MEMORY, subjects=["patchmesh.memory.*"], max_msgs_per_subject=1, duplicate_window=30
    ),
)


def subject(kind: str, *names: str) -> str:
    """A name stays one token, whatever dots, spaces or wildcards it has."""
    tokens = (re.sub(r"[^A-Za-z0-9_-]", _escape, name) for name in names)
    return ".".join(("patchmesh", kind, *tokens))


def _escape(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode())


async def create_streams(js: JetStreamContext, replicas: int | None = None) -> None:
    """Without `replicas`, streams that exist stay as they are."""
    server = js._nc._server_info
    if not server.get("jetstream") and not server.get("cluster"):
        raise UsageError("this NATS server has JetStream off; start it with -js")
    if replicas and replicas > 1 and not server.get("cluster"):
        raise UsageError(f"{replicas} replicas need a NATS cluster, and this is a single server")
    present = await stream_names(js)
    await asyncio.gather(*(_create(js, c, replicas) for c in _STREAMS if c.name not in present))
    for name in present if replicas else ():
        config = (await js.stream_info(name)).config
        if config.num_replicas != replicas:
            with _placing():
                await js.update_stream(config, num_replicas=replicas)


async def stored_streams(js: JetStreamContext) -> list[str]:
    """All of the mesh's, in an order in which whatever a message leads to comes after it."""
    first = [HELD, WORK, INBOX, LOG, JOURNAL]
    present = await retry_during_outage(lambda: stream_names(js))
    return [*first, *sorted(present - {*first, BLOBS}), BLOBS]


async def stream_names(js: JetStreamContext, seconds: float = 1) -> set[str]:
    answer = await js._api_request("$JS.API.STREAM.NAMES", timeout=seconds)
    return {name for name in answer["streams"] or () if _OURS.match(name)}


async def _create(js: JetStreamContext, config: StreamConfig, replicas: int | None) -> None:
    try:
        with _placing():
            await js.add_stream(config, num_replicas=replicas)
    except BadRequestError as error:
        if error.err_code != _NAME_IN_USE:
            raise


@contextmanager
def _placing() -> Iterator[None]:
    try:
        yield
    except APIError as error:
        if error.err_code == _NO_PEERS:  # they may still be starting
            raise ServiceUnavailableError(description=error.description) from None
        if error.err_code == _NO_ROOM:
            raise EnvironmentProblem("NATS's disk is full; make room and restart it") from None
        raise
