"""A context manager for raw file descriptors, which `contextlib.closing` cannot close."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def closing_fd(descriptor: int) -> Iterator[int]:
    """Yield the descriptor, and close it when the block ends."""
    try:
        yield descriptor
    finally:
        os.close(descriptor)
