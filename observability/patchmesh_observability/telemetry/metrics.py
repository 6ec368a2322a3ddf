"""The Prometheus metrics of one process. It is slow to import, so only import it if needed."""

from collections.abc import Mapping, Sequence

from msgspec.structs import asdict
from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.process_collector import ProcessCollector

from patchmesh_domain.spend.amounts import NANO, Charge

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4
MAX_MODELS = 40

_MAX_MODEL_LENGTH = 100
# Histogram buckets in seconds, for steps and calls and for whole tasks.
_STEP = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 150, 300, 900, 1800, 3600)
_TASK = (5, 15, 30, 60, 120, 300, 600, 1200, 1800, 3600, 4 * 3600, 24 * 3600, 7 * 24 * 3600)


class Metrics:
    """All metrics, in a registry of their own. `roles` are those that this process serves."""

    def __init__(self, roles: Sequence[str] = ()) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._models: set[str] = set()

        def counter(name: str, help_text: str, *labels: str) -> Counter:
            return Counter(f"patchmesh_{name}", help_text, labels, registry=registry)

        def gauge(name: str, help_text: str) -> Gauge:
            return Gauge(f"patchmesh_{name}", help_text, ["role"], registry=registry)

        def seconds(name: str, help_text: str, buckets: Sequence[float], *labels: str) -> Histogram:
            name = f"patchmesh_{name}_seconds"
            return Histogram(name, help_text, labels, registry=registry, buckets=buckets)

        self._tokens = counter("tokens", "Tokens that were billed", "role", "model", "kind")
        self._cost = counter("cost_usd", "Dollars that were billed", "role", "model")
        self._unpriced = counter("unpriced_tokens", "Tokens with no known price", "role", "model")
        self.errors = counter("provider_errors", "Model calls that failed", "provider", "kind")
        self.takeovers = counter("takeovers", "Steps taken from a worker that died", "role")
        self.revisions = counter("revisions", "Steps that redo work", "role", "cause")
        self.handoffs = counter("handoffs", "Results passed on", "from_role", "to_role", "outcome")
        self.tasks = counter("tasks", "Times that a task ended", "flow", "status")
        self.waits = counter("waits", "Times that a task waited for the user", "reason")
        self.task_time = seconds("task_duration", "From submission until a task first ends", _TASK)
        self.ship_time = seconds("time_to_ship", "From submission to the first delivery", _TASK)
        self.step_time = seconds("step_duration", "From a step's start to its end", _STEP, "role")
        self.queue_wait = seconds("queue_wait", "A wait for a worker or a slot", _STEP, "role")
        self.lock_wait = seconds("lock_wait", "A ready step's wait for its files", _STEP, "role")
        self.call_time = seconds("model_call", "Model calls that were answered", _STEP, "model")
        self.running = gauge("steps_running", "Steps that this process is working on")
        self._queue_depth = gauge("queue_depth", "Steps waiting or running, in the whole mesh")
        serving = gauge("serving", "1 for each role that this process serves")
        for role in roles:
            serving.labels(role).set(1)
            # Create these series at zero, so that queries see the first increase.
            self.takeovers.labels(role)
            self.running.labels(role)

    def model_label(self, model: str) -> str:
        """Return a model's label, which is `other` once `MAX_MODELS` are in use.

        Call it only for a model that has answered, so that invalid names do not use up labels.
        """
        model = model[:_MAX_MODEL_LENGTH]
        if len(self._models) < MAX_MODELS:
            self._models.add(model)
        return model if model in self._models else "other"

    def record_charge(self, role: str, charge: Charge) -> None:
        """Count the tokens and the cost of a billed call."""
        key = role, self.model_label(charge.model)
        for kind, count in asdict(charge.tokens).items():
            self._tokens.labels(*key, kind).inc(count)
        if unpriced := charge.amount.unpriced_tokens:
            self._unpriced.labels(*key).inc(unpriced)
        else:
            self._cost.labels(*key).inc(charge.amount.nano_usd / NANO)

    def set_queue_depths(self, depths: Mapping[str, int]) -> None:
        """Replace the queue depths. An omitted queue has no sample, since unknown is not zero."""
        self._queue_depth.clear()
        for role, depth in depths.items():
            self._queue_depth.labels(role).set(depth)

    def exposition(self) -> bytes:
        """Return the body of a `/metrics` response."""
        return generate_latest(self.registry)
