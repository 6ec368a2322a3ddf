"""Reading a stretch of a stream, once."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import replace

import nats.errors
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy
from nats.js.errors import APIError

from patchmesh_bus.connections import retry_during_outage
from patchmesh_bus.nats.messages import StoredMessage, next_message
from patchmesh_bus.nats.streams import JOURNAL, LOG

_BATCH = 100  # of the largest messages, no more fit in a connection's buffer


async def replay(
    js: JetStreamContext, stream: str, config: ConsumerConfig
) -> AsyncGenerator[list[Msg]]:
    """In batches, the messages that `config` selects, as of now. It times out if any is lost."""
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
    """Every message in order, through any restart of a server.

    The second pass is for what took the place of a message that was deleted during the first.
    """
    after = 0
    for _ in range(2):
        end = (await retry_during_outage(lambda: js.stream_info(stream))).state.last_seq
        while after < end and (found := await next_message(js, stream, ">", after)):
            after = found.seq
            yield found
            # A work queue allows no second consumer, and on NATS 2.9 a rollup makes one skip.
            if stream in (LOG, JOURNAL):
                async for found in _as_far_as_it_goes(js, stream, after):
                    after = found.seq
                    yield found


async def _as_far_as_it_goes(
    js: JetStreamContext, stream: str, after: int
) -> AsyncIterator[StoredMessage]:
    config = ConsumerConfig(deliver_policy=DeliverPolicy.BY_START_SEQUENCE, opt_start_seq=after + 1)
    with suppress(TimeoutError, nats.errors.Error):
        async with aclosing(replay(js, stream, config)) as batches:
            async for batch in batches:
                for message in batch:
                    about = message.metadata
                    seq, at = about.sequence.stream, about.timestamp.timestamp()
                    yield StoredMessage(
                        message.subject, seq, message.data, message.headers or {}, at
                    )
