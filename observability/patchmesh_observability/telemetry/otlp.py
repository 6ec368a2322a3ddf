"""Exports spans over OTLP/HTTP, from a background thread of the OpenTelemetry SDK."""

import logging
import os
import socket
import threading
import time
from collections.abc import Sequence

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from patchmesh_observability.telemetry.trace import Attributes, Span, traces_endpoint

log = logging.getLogger("patchmesh.traces")

_SHUTDOWN_SECONDS = 0.5
_DELAY_MILLISECONDS = 200  # short, since a process that is killed loses what it has not sent
_MAX_QUEUED_SPANS = 8192


class _Exporter(OTLPSpanExporter):
    """An exporter that tracks whether the collector responds, and logs only when that changes."""

    unanswered_since: float | None = None

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        failing = self.unanswered_since is not None
        self.unanswered_since = self.unanswered_since or time.monotonic()
        result = super().export(spans)
        if result is SpanExportResult.SUCCESS:
            self.unanswered_since = None
            if failing:
                log.info("the OTLP/HTTP collector is accepting spans again")
        elif not failing:
            log.warning("%s is not accepting OTLP/HTTP spans; they are dropped", traces_endpoint())
        return result


class OtlpSender:
    """Samples, batches and exports spans, as the `OTEL_` variables configure."""

    def __init__(self, roles: Sequence[str]) -> None:
        logging.getLogger("opentelemetry").setLevel(logging.CRITICAL)  # it logs every retry
        process: Attributes = {"host.name": socket.gethostname(), "process.pid": os.getpid()}
        self._resource = Resource.create({**process, "patchmesh.roles": tuple(roles)})
        if str(self._resource.attributes["service.name"]).startswith("unknown_service"):
            self._resource = self._resource.merge(Resource({"service.name": "patchmesh"}))
        self._sampler = TracerProvider(resource=self._resource, shutdown_on_exit=False).sampler
        self._exporter = _Exporter()
        self._batches = BatchSpanProcessor(
            self._exporter,
            max_queue_size=_unless_set("MAX_QUEUE_SIZE", _MAX_QUEUED_SPANS),
            schedule_delay_millis=_unless_set("SCHEDULE_DELAY", _DELAY_MILLISECONDS),
        )

    def send(self, span: Span) -> None:
        """Queue a span. Each is sampled as if it were the root, so all processes decide alike."""
        trace = int(span.trace[3:35] or "0", 16)
        sampling = self._sampler.should_sample(Context(), trace, "")
        if not trace or sampling.decision is not Decision.RECORD_AND_SAMPLE:
            return
        is_call = "gen_ai.request.model" in span.attributes
        failed = "error.type" in span.attributes
        self._batches.on_end(
            ReadableSpan(
                span.name,
                _context(trace, span.id or int.from_bytes(os.urandom(8))),
                _context(trace, span.parent) if span.parent else None,
                self._resource,
                span.attributes,
                kind=SpanKind.CLIENT if is_call else SpanKind.INTERNAL,
                status=Status(StatusCode.ERROR if failed else StatusCode.UNSET),
                start_time=int(span.start * 1e9),
                end_time=int(max(span.start, span.end) * 1e9),  # two machines' clocks can differ
            )
        )

    def close(self) -> None:
        """Flush the queue, waiting briefly, or not at all if the collector is already silent."""
        deadline = (self._exporter.unanswered_since or time.monotonic()) + _SHUTDOWN_SECONDS
        closing = threading.Thread(target=self._batches.shutdown, daemon=True)
        closing.start()
        closing.join(max(0, deadline - time.monotonic()))


def _context(trace: int, span: int) -> SpanContext:
    return SpanContext(trace, span, is_remote=False, trace_flags=TraceFlags(TraceFlags.SAMPLED))


def _unless_set(name: str, default: int) -> int | None:
    """Return `default`, or None if the variable is set, which makes the SDK read it."""
    return None if os.environ.get(f"OTEL_BSP_{name}") else default
