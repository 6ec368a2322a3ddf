"""Single messages of a stream. They are read from its leader, since a direct get can be stale."""

from collections.abc import AsyncIterator
from typing import NamedTuple

import msgspec
from nats.js import JetStreamContext
from nats.js.api import PubAck
from nats.js.errors import APIError, BadRequestError, NotFoundError, ServiceUnavailableError

from patchmesh_bus.connections import retry_during_outage

_WRONG_LAST_SEQUENCE = 10071
_WRITE_IN_PROGRESS = (10158, 10164)  # with the same id, or on the same subject
_NO_MESSAGE = 10037
_GONE_ALREADY = (10043, 10057)


class StoredMessage(NamedTuple):
    subject: str
    seq: int
    data: bytes
    headers: dict[str, str]
    at: float


async def next_message(
    js: JetStreamContext, stream: str, subjects: str, after: int = 0
) -> StoredMessage | None:
    return await retry_during_outage(lambda: _get(js, stream, subjects, after + 1))


async def last_message(js: JetStreamContext, stream: str, subject: str) -> StoredMessage | None:
    return await retry_during_outage(lambda: _get(js, stream, subject, None))


async def each_message(
    js: JetStreamContext, stream: str, subjects: str
) -> AsyncIterator[StoredMessage]:
    after = 0
    while found := await next_message(js, stream, subjects, after):
        after = found.seq
        yield found


async def count_by_subject(js: JetStreamContext, stream: str, subjects: str) -> dict[str, int]:
    return (
        await retry_during_outage(lambda: js.stream_info(stream, subjects))
    ).state.subjects or {}


async def publish_once(
    js: JetStreamContext, subject: str, data: bytes, headers: dict[str, str]
) -> PubAck:
    """Publish a message that has an id, waiting out a conflicting write that is being replicated.

    That write can still fail, so the refusal says nothing about which of the two will be stored.
    """

    async def publish() -> PubAck:
        try:
            return await js.publish(subject, data, headers=headers)
        except APIError as error:
            if error.err_code in _WRITE_IN_PROGRESS:
                raise ServiceUnavailableError(description=error.description) from None
            raise

    return await retry_during_outage(publish)


async def append_after(
    js: JetStreamContext, stream: str, subject: str, data: bytes, after: int
) -> int | None:
    """Its sequence, or None if the subject's last message is no longer `after`."""
    # A cluster can let two writers with the same expectation both win. With an id it cannot.
    headers = {
        "Nats-Expected-Last-Subject-Sequence": str(after),
        "Nats-Msg-Id": f"{subject}:{after}",
    }
    try:
        ack = await publish_once(js, subject, data, headers)
        if not ack.duplicate:
            return ack.seq
    except BadRequestError as error:
        if error.err_code != _WRONG_LAST_SEQUENCE:
            raise
    # The winner may be this very write, sent twice because its first ack was lost.
    winner = await next_message(js, stream, subject, after)
    return winner.seq if winner and winner.data == data else None


async def delete_message(js: JetStreamContext, stream: str, seq: int) -> None:
    """The client's own call has the server overwrite the message, which is slow."""
    request = msgspec.json.encode({"seq": seq, "no_erase": True})
    try:
        await retry_during_outage(
            lambda: js._api_request(f"$JS.API.STREAM.MSG.DELETE.{stream}", request)
        )
    except APIError as error:
        if error.err_code not in _GONE_ALREADY:
            raise


async def _get(
    js: JetStreamContext, stream: str, subjects: str, seq: int | None
) -> StoredMessage | None:
    try:
        found = await js.get_msg(stream, seq, subjects, next=seq is not None)
    except NotFoundError as error:
        if error.err_code == _NO_MESSAGE:
            return None
        # A server that is starting may not know the stream yet, which is not an empty one.
        raise ServiceUnavailableError(description=f"{stream}: {error.description}") from None
    assert found.time
    at = found.time.timestamp()
    return StoredMessage(
        found.subject or "", found.seq or 0, found.data or b"", found.headers or {}, at
    )
