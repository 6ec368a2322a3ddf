import asyncio
import sys

from patchmesh_agents.worker.service import Worker
from patchmesh_bus.nats.append_log import WriteConflict
from patchmesh_domain.spend.amounts import Amount, Charge, Tokens
from patchmesh_observability.telemetry.metrics import MAX_MODELS, Metrics
from patchmesh_observability.telemetry.outputs import Telemetry
from patchmesh_orchestrator.engine.service import Orchestrator
from tests.observability.watchers import Collector
from tests.support import DONE, FIX, Cli, Gate, bash, ended, stop, until


def total(metrics, name):
    samples = (s for family in metrics.registry.collect() for s in family.samples)
    return sum(sample.value for sample in samples if sample.name == f"patchmesh_{name}")


async def test_repeats_lost_races_and_a_handover_count_nothing_twice(team, monkeypatch):
    spans, metrics = [], Metrics()
    telemetry = Telemetry(metrics, spans.append, content=True)
    await asyncio.gather(stop(team.worker), stop(team.orchestrating))
    monkeypatch.setattr("tests.support.Worker", lambda *given: Worker(*given, telemetry))
    signal, append, lost = team.bus.signal, team.bus.log.append, set()

    async def twice(*given):
        await signal(*given)
        return await signal(*given)

    async def lose_first(entry, after):
        if entry.cause not in lost:
            lost.add(entry.cause)
            raise WriteConflict
        return await append(entry, after)

    monkeypatch.setattr(team.bus, "signal", twice)
    monkeypatch.setattr(team.bus.log, "append", lose_first)
    for _ in range(2):
        team.start(Orchestrator(team.bus, telemetry).serve())
    worker, gate = team.start_worker(), Gate(DONE)
    task = await team.submit({"coder": [[bash("echo scripted-key zebra"), FIX], gate]})
    await gate.reached.wait()
    await stop(worker)
    team.play({"coder": [DONE]})
    team.start_worker()
    report = await task.result()
    await until(lambda: total(metrics, "tasks_total"))
    assert total(metrics, "tokens_total") == report.tokens.total
    names = ("tasks_total", "handoffs_total", "takeovers_total", "steps_running")
    assert [total(metrics, name) for name in names] == [1, 2, 0, 0]
    for name in ("queue_wait", "step_duration"):
        assert total(metrics, f"{name}_seconds_count") == len(report.steps)
    ids = [span.id for span in spans if span.id]
    assert len(ids) == len(set(ids)) == len(report.steps) + 1
    (used,) = (span.attributes for span in spans if span.name == "execute_tool Bash")
    assert "${ANTHROPIC_API_KEY} zebra" in used["gen_ai.tool.call.result"]
    assert "scripted-key" not in repr(spans)


def test_callers_cannot_make_labels_without_end():
    metrics = Metrics()
    for number in range(200):
        metrics.record_charge(
            "coder", Charge(f"openai:{number}" + "x" * 999, Tokens(1), Amount(0, 1))
        )
    text = metrics.exposition().decode()
    assert text.count("patchmesh_unpriced_tokens_total{") == MAX_MODELS + 1
    assert (total(metrics, "tokens_total"), "x" * 101 in text) == (200, False)
    assert "patchmesh_cost_usd_total{" not in text


async def test_a_process_ends_though_its_collector_never_answers():
    program = """
import sys
import patchmesh.runtime.service_process
from patchmesh_observability.telemetry.outputs import open_telemetry
from patchmesh_observability.telemetry.trace import Span, new_trace

with open_telemetry(["coder"], scraped=False) as telemetry:
    print([name for name in ("opentelemetry", "prometheus_client") if name in sys.modules])
    for _ in range(10_000 if telemetry.send else 0):
        telemetry.send(Span(new_trace(), "span", 1, 2, {}, None))
    sys.stdin.read()
"""
    python = Cli("/", program=sys.executable)
    assert (await python("-c", program)).stdout == "[]\n"
    async with Collector(hanging=True) as collector:
        wrong = await python("-c", program, env=collector.env | {"OTEL_BSP_MAX_QUEUE_SIZE": "1"})
        assert (wrong.returncode, wrong.stderr[:18]) == (0, "no traces are sent")
        env = collector.env | {"OTEL_EXPORTER_OTLP_TIMEOUT": "100000"}
        process = await python.start("-c", program, env=env)
        await until(lambda: collector.spans)
        done = await ended(process, b"")
    assert (done.returncode, done.stdout, done.stderr) == (0, "['opentelemetry']\n", "")
