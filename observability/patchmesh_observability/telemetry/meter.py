"""What a worker observes of one step."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from patchmesh_domain.redaction import redact
from patchmesh_domain.spend.amounts import NANO, Charge
from patchmesh_domain.task.charges import charge_of
from patchmesh_domain.task.journal import Claimed, JournalEntry, ModelReplied, Released
from patchmesh_domain.task.project import Check
from patchmesh_domain.task.pull_requests import PollPullRequest
from patchmesh_domain.task.steps import Step
from patchmesh_domain.text import clip
from patchmesh_observability.telemetry.outputs import Telemetry
from patchmesh_observability.telemetry.trace import Attributes, Span, span_id

_LONGEST_CONTENT = 4000


class Meter:
    def __init__(self, telemetry: Telemetry, step: Step) -> None:
        self._metrics, self._send, self.wants_content = telemetry
        self._step = step
        self._role = step.queue or step.role
        self._span = span_id(step.trace, step.name, step.attempt)
        self._began = time.time()  # of a call: each follows the write of its reservation

    @contextmanager
    def holding(self, journal_entries: Sequence[JournalEntry], worker: str) -> Iterator[None]:
        """`journal_entries` are those before this worker's claim, which one claim can follow."""
        step, metrics, now = self._step, self._metrics, time.time()
        claims = [entry for entry in journal_entries if isinstance(entry, Claimed)]
        if not any(claim.attempt == step.attempt for claim in claims):
            last = step.job.last if isinstance(step.job, PollPullRequest) else None
            due = min(now, step.queued_at + (last.again_in if last else 0))
            self.record("queue wait", due, {"patchmesh.worker": worker})
            if metrics:
                metrics.queue_wait.labels(self._role).observe(now - due)
        elif _is_held(journal_entries):
            lost = claims[-1].worker
            self.record("takeover", now, {"patchmesh.worker": worker, "patchmesh.lost": lost})
            if metrics:
                metrics.takeovers.labels(self._role).inc()
        if metrics is None:
            yield
            return
        with metrics.running.labels(self._role).track_inprogress():
            yield

    def written(self, entries: Sequence[JournalEntry]) -> None:
        """Spending counts once it is in the journal, which takes no call twice."""
        if not (self._metrics or self._send):
            return
        began, self._began = self._began, time.time()
        for entry in entries:
            if charge := charge_of(entry):
                self._bill(charge, entry, began)

    def _bill(self, charge: Charge, entry: JournalEntry, began: float) -> None:
        tokens = charge.tokens
        if self._metrics:
            self._metrics.charge(self._role, charge)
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
        self._called("chat" if is_chat else "embeddings", charge.model, began, usage)

    def calling(self, waited_since: float | None) -> None:
        if waited_since:
            self.record("provider wait", waited_since, {})
        self._began = time.time()

    def call_failed(self, model: str, kind: str) -> None:
        if self._metrics:
            self._metrics.errors.labels(model.partition(":")[0], kind).inc()
        self._called("chat", model, self._began, {"error.type": kind})

    def _called(self, operation: str, model: str, began: float, more: Attributes) -> None:
        provider, _, name = model.partition(":")
        about: Attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": provider.removesuffix("-chat"),
            "gen_ai.request.model": name,
            "gen_ai.agent.name": self._step.role,
        }
        self.record(f"{operation} {name}", began, about | more)

    def tool(self, name: str, call_id: str) -> AbstractContextManager[Attributes]:
        about: Attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call_id[:100],
        }
        return self._timing(f"execute_tool {name}", about)

    def checks(self, label: str, checks: Sequence[Check]) -> AbstractContextManager[Attributes]:
        about: Attributes = {"patchmesh.checks.run": label, "patchmesh.checks.count": len(checks)}
        if self.wants_content:
            about["patchmesh.checks.commands"] = tuple(content(each.command) for each in checks)
        return self._timing("checks", about)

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
        """A span that ends now."""
        if self._send:
            step = self._step
            where = {"patchmesh.task": step.task, "patchmesh.step": step.name}
            self._send(Span(step.trace, name, began, time.time(), attributes | where, self._span))


def content(text: str) -> str:
    return clip(redact(text), _LONGEST_CONTENT)


def _is_held(journal_entries: Sequence[JournalEntry]) -> bool:
    return isinstance(
        next(e for e in reversed(journal_entries) if isinstance(e, Claimed | Released)), Claimed
    )
