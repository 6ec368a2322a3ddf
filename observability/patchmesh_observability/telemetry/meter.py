"""Records a worker's metrics and spans for one step."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from patchmesh_domain.redaction import redact
from patchmesh_domain.spend.amounts import NANO, Charge
from patchmesh_domain.task.charges import charge_of
from patchmesh_domain.task.journal import Claimed, JournalEntry, ModelReplied, Released
from patchmesh_domain.task.project import Check
from patchmesh_domain.task.pull_requests import PollPullRequest
from patchmesh_domain.task.steps import CheckBase, CheckChange, Step
from patchmesh_domain.text import clip
from patchmesh_observability.telemetry.outputs import Telemetry
from patchmesh_observability.telemetry.trace import Attributes, Span, span_id

_MAX_CONTENT = 4000


class Meter:
    """The telemetry of one attempt at a step. Its spans are children of that step's span."""

    def __init__(self, telemetry: Telemetry, step: Step) -> None:
        self._metrics, self._send, self.wants_content = telemetry
        self._step = step
        self._role = step.queue or step.role
        self._span = span_id(step.trace, step.name, step.attempt)
        # A model call starts right after the journal write that reserves its budget.
        self._call_started = time.time()
        self._waited: float | None = None  # seconds of queue wait that are not yet in the metric

    @contextmanager
    def observe_step(self, journal_entries: Sequence[JournalEntry], worker: str) -> Iterator[None]:
        """Record the queue wait or the takeover, and count the step as running within the block.

        `journal_entries` are the entries before this worker's claim. Only one claim can follow
        them, so no other worker records the same wait.
        """
        step, metrics, now = self._step, self._metrics, time.time()
        claims = [entry for entry in journal_entries if isinstance(entry, Claimed)]
        if not any(claim.attempt == step.attempt for claim in claims):
            last = step.job.last if isinstance(step.job, PollPullRequest) else None
            due = min(now, step.queued_at + (last.again_in if last else 0))
            self.record("queue wait", due, {"patchmesh.worker": worker})
            self._waited = now - due
            if not isinstance(step.job, CheckBase | CheckChange):  # these also wait for a slot
                self.end_queue_wait()
        elif _is_still_claimed(journal_entries):
            lost = claims[-1].worker
            self.record("takeover", now, {"patchmesh.worker": worker, "patchmesh.lost": lost})
            if metrics:
                metrics.takeovers.labels(self._role).inc()
        with metrics.running.labels(self._role).track_inprogress() if metrics else nullcontext():
            try:
                yield
            finally:
                self.end_queue_wait()

    def record_slot_wait(self, began: float) -> None:
        """Record that a check has waited until now for one of its worker's slots."""
        self.record("slot wait", began, {})
        self._waited = (self._waited or 0) + time.time() - began

    def end_queue_wait(self) -> None:
        """Count the waits for a worker and for a slot as one sample, unless that has been done."""
        if self._metrics and self._waited is not None:
            self._metrics.queue_wait.labels(self._role).observe(self._waited)
        self._waited = None

    def record_entries(self, entries: Sequence[JournalEntry]) -> None:
        """Record the charges in new journal entries. The journal never accepts a call twice."""
        if not (self._metrics or self._send):
            return
        began, self._call_started = self._call_started, time.time()
        for entry in entries:
            if charge := charge_of(entry):
                self._record_charge(charge, entry, began)

    def _record_charge(self, charge: Charge, entry: JournalEntry, began: float) -> None:
        tokens = charge.tokens
        if self._metrics:
            self._metrics.record_charge(self._role, charge)
            if isinstance(entry, ModelReplied):
                label = self._metrics.model_label(charge.model)
                self._metrics.call_time.labels(label).observe(time.time() - began)
        usage: Attributes = {
            "gen_ai.usage.input_tokens": tokens.total - tokens.output,
            "gen_ai.usage.output_tokens": tokens.output,
            "gen_ai.usage.cache_read.input_tokens": tokens.cache_read,
            "gen_ai.usage.cache_write.input_tokens": tokens.cache_write,
        }
        if not charge.amount.unpriced_tokens:
            usage["patchmesh.cost_usd"] = charge.amount.nano_usd / NANO
        if isinstance(entry, ModelReplied):
            usage["gen_ai.response.finish_reasons"] = (entry.reply.stop,)
            usage["patchmesh.compaction"] = entry.compaction
        is_chat = isinstance(entry, ModelReplied) or tokens.output
        self._record_call("chat" if is_chat else "embeddings", charge.model, began, usage)

    def start_call(self, waited_since: float | None) -> None:
        """Mark the start of a model call, and record any wait for the provider's rate limits."""
        if waited_since:
            self.record("provider wait", waited_since, {})
        self._call_started = time.time()

    def call_failed(self, model: str, kind: str) -> None:
        """Record a failed model call. `kind` is that of the `ProviderError`."""
        if self._metrics:
            self._metrics.errors.labels(model.partition(":")[0], kind).inc()
        self._record_call("chat", model, self._call_started, {"error.type": kind})

    def _record_call(self, operation: str, model: str, began: float, extra: Attributes) -> None:
        provider, _, name = model.partition(":")
        attributes: Attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": provider.removesuffix("-chat"),
            "gen_ai.request.model": name,
            "gen_ai.agent.name": self._step.role,
        }
        self.record(f"{operation} {name}", began, attributes | extra)

    def tool(self, name: str, call_id: str) -> AbstractContextManager[Attributes]:
        """Return a context manager that records a tool call. The caller can add attributes."""
        attributes: Attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call_id[:100],
        }
        return self._timing(f"execute_tool {name}", attributes)

    def checks(self, label: str, checks: Sequence[Check]) -> AbstractContextManager[Attributes]:
        """Return a context manager that records one run of the project's checks."""
        attributes: Attributes = {
            "patchmesh.checks.run": label,
            "patchmesh.checks.count": len(checks),
        }
        if self.wants_content:
            attributes["patchmesh.checks.commands"] = tuple(content(c.command) for c in checks)
        return self._timing("checks", attributes)

    @contextmanager
    def _timing(self, name: str, attributes: Attributes) -> Iterator[Attributes]:
        began = time.time()
        try:
            yield attributes
        except BaseException as error:
            attributes["error.type"] = type(error).__name__
            raise
        finally:
            self.record(name, began, attributes)

    def record(self, name: str, began: float, attributes: Attributes) -> None:
        """Send a span that started at `began` and ends now."""
        if self._send:
            step = self._step
            where = {"patchmesh.task": step.task, "patchmesh.step": step.name}
            self._send(Span(step.trace, name, began, time.time(), attributes | where, self._span))


def content(text: str) -> str:
    """Return `text` redacted and shortened, for use as a span attribute."""
    return clip(redact(text), _MAX_CONTENT)


def _is_still_claimed(journal_entries: Sequence[JournalEntry]) -> bool:
    last = next(e for e in reversed(journal_entries) if isinstance(e, Claimed | Released))
    return isinstance(last, Claimed)
