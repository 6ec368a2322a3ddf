"""Reading, appending and deleting single JetStream messages, with retries during an outage.

Reads go to the stream's leader, since a direct get from a replica can be stale.
"""

from collections.abc import AsyncIterator
from typing import NamedTuple

from nats.js import JetStreamContext
from nats.js.api import PubAck
from nats.js.errors import APIError, BadRequestError, NotFoundError, ServiceUnavailableError

from patchmesh_bus.connections import retry_during_outage
from patchmesh_bus.nats.client_internals import jetstream_request

_WRONG_LAST_SEQUENCE = 10071
_WRITE_IN_PROGRESS = (10158, 10164)  # another write with the same id, or to the same subject
_NO_MESSAGE = 10037
_GONE_ALREADY = (10043, 10057)


class StoredMessage(NamedTuple):
    """A message of a stream, with its sequence number and the Unix time of its storage."""

    subject: str
    seq: int
    data: bytes
    headers: dict[str, str]
    at: float


async def next_message(
    js: JetStreamContext, stream: str, subjects: str, after: int = 0
) -> StoredMessage | None:
    """Return the first message after the sequence number `after` that matches `subjects`."""
    return await retry_during_outage(lambda: _get(js, stream, subjects, after + 1))


async def last_message(js: JetStreamContext, stream: str, subject: str) -> StoredMessage | None:
    return await retry_during_outage(lambda: _get(js, stream, subject, None))


async def each_message(
    js: JetStreamContext, stream: str, subjects: str, after: int = 0
) -> AsyncIterator[StoredMessage]:
    """Yield the matching messages after `after`, with one request for each."""
    while message := await next_message(js, stream, subjects, after):
        after = message.seq
        yield message


async def count_by_subject(js: JetStreamContext, stream: str, subjects: str) -> dict[str, int]:
    info = await retry_during_outage(lambda: js.stream_info(stream, subjects))
    return info.state.subjects or {}


async def publish_once(
    js: JetStreamContext, subject: str, data: bytes, headers: dict[str, str]
) -> PubAck:
    """Publish a message whose headers have a Nats-Msg-Id, so that a retry cannot duplicate it.

    A cluster refuses a write while a conflicting one is being replicated. That other write can
    still fail, so the refusal does not say which of the two will be stored, and the publish is
    retried.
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
    """Append to a subject if its last message is `after`: a compare-and-set on the subject.

    Returns the new message's sequence number, or None if another writer got there first.

    Two headers enforce the condition. The expected sequence is enough on a single server, but a
    cluster can accept two concurrent writes with the same expectation. So the message id is derived
    from the position too: rivals for one position share an id, and the server stores only one of
    them.

    A rejection does not prove that a rival won. If an acknowledgement is lost, the publish is
    retried and collides with its own first attempt. So the message that follows `after` is read
    back, and the append has succeeded if that message has the same data.
    """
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
    winner = await next_message(js, stream, subject, after)
    return winner.seq if winner and winner.data == data else None


async def delete_message(js: JetStreamContext, stream: str, seq: int) -> None:
    """Delete a message. It is no error if the message is already gone."""
    try:
        await retry_during_outage(lambda: request_deletion(js, stream, seq))
    except APIError as error:
        if error.err_code not in _GONE_ALREADY:
            raise


async def request_deletion(js: JetStreamContext, stream: str, seq: int, seconds: float = 5) -> None:
    """Send one delete request. nats-py's `delete_msg` also overwrites the data, which is slow."""
    body = {"seq": seq, "no_erase": True}
    await jetstream_request(js, f"STREAM.MSG.DELETE.{stream}", body, seconds)


async def _get(
    js: JetStreamContext, stream: str, subjects: str, seq: int | None
) -> StoredMessage | None:
    try:
        message = await js.get_msg(stream, seq, subjects, next=seq is not None)
    except NotFoundError as error:
        if error.err_code == _NO_MESSAGE:
            return None
        # A server that is starting may not know the stream yet. Retry, so that this is not mistaken
        # for an empty stream.
        raise ServiceUnavailableError(description=f"{stream}: {error.description}") from None
    assert message.time
    data, headers, at = message.data or b"", message.headers or {}, message.time.timestamp()
    return StoredMessage(message.subject or "", message.seq or 0, data, headers, at)
