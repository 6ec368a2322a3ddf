"""Reading many messages of a stream in batches, through a temporary consumer."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import replace

import nats.errors
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy
from nats.js.errors import APIError

from patchmesh_bus.nats.messages import StoredMessage, next_message
from patchmesh_bus.nats.streams import JOURNAL, LOG, last_sequence

_BATCH = 100  # more messages of the largest size would overflow the connection's buffer


def starting_after(seq: int, subject: str | None = None) -> ConsumerConfig:
    """Return a `replay` configuration for the messages after a sequence number."""
    policy = DeliverPolicy.BY_START_SEQUENCE
    return ConsumerConfig(deliver_policy=policy, opt_start_seq=seq + 1, filter_subject=subject)


async def replay(
    js: JetStreamContext, stream: str, config: ConsumerConfig
) -> AsyncGenerator[list[Msg]]:
    """Yield batches of the messages that `config` selects, up to the stream's current end.

    Raises TimeoutError if a message is lost in transit, so that `retry_during_outage` starts again.
    """
    config = replace(config, ack_policy=AckPolicy.NONE, inactive_threshold=10, mem_storage=True)
    consumer = await js.add_consumer(stream, config)
    subscription = await js.pull_subscribe_bind(consumer.name, stream)
    count, total = 0, consumer.num_pending or 0
    try:
        while count < total:
            try:
                messages = await subscription.fetch(min(total - count, _BATCH))
            except APIError as error:
                raise TimeoutError from error
            count += len(messages)
            if messages[-1].metadata.sequence.consumer != count:
                raise TimeoutError
            yield messages
            if not messages[-1].metadata.num_pending:
                break  # the rest were deleted meanwhile
    finally:
        with suppress(nats.errors.Error):
            await subscription.unsubscribe()
            await js.delete_consumer(stream, consumer.name)


async def whole_stream(js: JetStreamContext, stream: str) -> AsyncIterator[StoredMessage]:
    """Yield every message of a stream in order, even if a server restarts meanwhile.

    A second pass reads what was appended during the first, since that may have replaced a message
    that was deleted before it could be read.
    """
    after = 0
    for _ in range(2):
        end = await last_sequence(js, stream)
        while after < end and (found := await next_message(js, stream, ">", after)):
            after = found.seq
            yield found
            # Only these streams can be read in batches. A work queue allows no second consumer, and
            # on NATS 2.9 a rollup makes a consumer skip messages.
            if stream in (LOG, JOURNAL):
                async for found in _replay_until_error(js, stream, after):
                    after = found.seq
                    yield found


async def _replay_until_error(
    js: JetStreamContext, stream: str, after: int
) -> AsyncIterator[StoredMessage]:
    """Yield the messages after `after` quickly, and stop silently at the first error."""
    with suppress(TimeoutError, nats.errors.Error):
        async with aclosing(replay(js, stream, starting_after(after))) as batches:
            async for batch in batches:
                for message in batch:
                    seq, at = message.metadata.sequence.stream, message.metadata.timestamp
                    headers = message.headers or {}
                    yield StoredMessage(message.subject, seq, message.data, headers, at.timestamp())
