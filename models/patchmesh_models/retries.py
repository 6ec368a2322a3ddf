"""Waiting out a provider's bad minutes, and falling back to another model."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from itertools import pairwise
from typing import TypeVar

from msgspec import Struct

from patchmesh_models.errors import ProviderError

T = TypeVar("T")
Attempt = Callable[[str], Awaitable[T]]
Notify = Callable[[str], Awaitable[None]]


class RetryPolicy(Struct, frozen=True):
    """Times are seconds. Each wait is twice the last, less up to a quarter of jitter."""

    first_wait: float = 0.5
    longest_wait: float = 60
    tries: int = 4  # of a model that has a fallback
    last_tries: int = 11  # of the last model: about four minutes
    unreachable_tries: int = 5  # in a row with no connection, which is usually a wrong URL
    retry_after_limit: float = 30  # asked to wait longer, go to the fallback at once
    last_retry_after_limit: float = 600


_DEFAULT = RetryPolicy()


async def call_with_retries(
    models: Sequence[str],
    attempt: Attempt[T],
    on_wait: Notify,
    retry_policy: RetryPolicy = _DEFAULT,
) -> T:
    """The first reply from `models`, in order. Only transient errors are tried again."""
    for model, fallback in pairwise(models):
        try:
            return await _insist(model, attempt, on_wait, retry_policy, last=False)
        except ProviderError as error:
            if error.kind != "transient":
                raise
            await on_wait(f"{error}; falling back to {fallback}")
    return await _insist(models[-1], attempt, on_wait, retry_policy, last=True)


async def _insist(
    model: str, attempt: Attempt[T], on_wait: Notify, retry_policy: RetryPolicy, *, last: bool
) -> T:
    tries = retry_policy.last_tries if last else retry_policy.tries
    limit = retry_policy.last_retry_after_limit if last else retry_policy.retry_after_limit
    backoff = retry_policy.first_wait
    failures = unreachable = 0
    while True:
        try:
            return await attempt(model)
        except ProviderError as error:
            failures += 1
            unreachable = unreachable + 1 if error.unreachable else 0
            asked = error.retry_after or 0
            spent = failures >= tries or unreachable >= retry_policy.unreachable_tries
            if error.kind != "transient" or spent or asked > limit:
                raise
            # Jitter keeps workers that were refused together from coming back together.
            wait = max(asked * random.uniform(1, 1.1), backoff * random.uniform(0.75, 1))
            await on_wait(f"{error}; trying again in {wait:.1f} s")
        await asyncio.sleep(wait)
        backoff = min(backoff * 2, retry_policy.longest_wait)
