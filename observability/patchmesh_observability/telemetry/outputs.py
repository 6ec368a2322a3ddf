"""Sets up a process's metrics and tracing. Each library is imported only if it is enabled."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, NamedTuple

from patchmesh_observability.telemetry.trace import Span, traces_endpoint

if TYPE_CHECKING:
    from patchmesh_observability.telemetry.metrics import Metrics

log = logging.getLogger("patchmesh.traces")


class Telemetry(NamedTuple):
    """A process's metrics, and its function for sending spans. Each is None if disabled."""

    metrics: "Metrics | None" = None
    send: Callable[[Span], None] | None = None
    content: bool = False  # spans may hold commands, and tools' arguments and results


SILENT = Telemetry()


@contextmanager
def open_telemetry(roles: Sequence[str], *, scraped: bool) -> Iterator[Telemetry]:
    """Enable metrics if they are `scraped`, and tracing if the `OTEL_` variables ask for it."""
    with ExitStack() as stack:
        metrics = send = None
        if scraped:
            from patchmesh_observability.telemetry.metrics import Metrics

            metrics = Metrics(roles)
        if _is_traced():
            from patchmesh_observability.telemetry.otlp import OtlpSender

            try:
                send = stack.enter_context(closing(OtlpSender(roles))).send
            except (ValueError, OSError, RuntimeError) as error:
                log.error("no traces are sent, because an OTEL_ variable is invalid: %s", error)
        content = _setting("INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT") == "true"
        yield Telemetry(metrics, send, content)


def _is_traced() -> bool:
    is_off = _setting("SDK_DISABLED") == "true" or _setting("TRACES_EXPORTER") == "none"
    return bool(traces_endpoint()) and not is_off


def _setting(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()
