"""The provider's bill, `show`, `stats`, Prometheus and the trace, for one mesh of processes."""

import asyncio
import json
import math
import time
from collections import Counter
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import pytest
from msgspec.structs import asdict

from patchmesh import connect
from patchmesh_domain.spend.amounts import Tokens
from patchmesh_models.scripted import Call, Fail, Say, by_role
from tests.deploy.files import run
from tests.observability.watchers import Collector, prometheus
from tests.orchestrator.test_team import SLUG_STEP, TEAM, own_file, plan, step
from tests.support import DONE, PASS, QUICK_CHECK, ROOT, TASK, Cli, Gate, bash, ended, until, write

DEPLOY = ROOT / "deploy"
ROLES = ("translator", "researcher", "planner", "coder", "verifier", "reviewer")
MODELS = ("openai:gpt-6.2-sol", "openai:gpt-6-luna", "openai:gpt-6.1-terra")
CONFIG = f"""
model = "{MODELS[0]}"
roles.reviewer.model = "{MODELS[1]}"
search.rerank_model = "{MODELS[2]}"
mesh.lease_seconds = 2
""" + "".join(
    f'models."{name}" = {{ input_usd_per_million = 3, output_usd_per_million = 7 }}\n'
    for name in MODELS
)


def price(tokens):
    return (3 * (tokens.total - tokens.output) + 7 * tokens.output) / 1e6


def script(second_turn):
    """Two steps at once, one that waits for a file, a refused call and a revision."""
    failures = [Fail("overloaded")]
    revise = Call("Finish", verdict="revise", findings=["Add a note."])
    steps = (SLUG_STEP, step("docs", ["docs"]), step("more", ["docs/more.md"]))
    answers = TEAM | {
        "planner": [lambda _: failures.pop() if failures else plan(*steps)],
        "step-slug": [Call("Search", query="slugify words"), own_file],
        "step-docs": [bash("mkdir docs; echo zebra >docs/a.md"), second_turn],
        "step-more": [[write("docs/more.md", "More.\n"), DONE]],
        "coder-2": [[write("NOTE", "A note.\n"), DONE]],
        "reviewer": [lambda request: revise if "reviewer-1" in request.step else PASS],
        "search": [Say("[2, 1]")],
    }
    return by_role(answers)


async def test_every_view_of_the_spending_agrees(tmp_path, home, repo, model, servers):
    home.mkdir()
    (home / "config.toml").write_text(CONFIG)
    async with AsyncExitStack() as stack:
        collector = await stack.enter_async_context(Collector())
        env = {"PATCHMESH_NATS_URL": servers.nats_url, "PATCHMESH_REDIS_URL": servers.redis_url}
        cli = Cli(repo.path, env | model.env("openai") | collector.env)
        mesh = await stack.enter_async_context(connect(*env.values()))
        bus = await mesh.bus()

        async def start(*command):
            process = await cli.start(*command, "--metrics-listen", "0")
            stack.push_async_callback(ended, process)
            stack.callback(lambda: process.returncode is None and process.kill())

            async def announced():
                assert process.returncode is None, await ended(process)
                return [p for p in await bus.presence.processes() if p.pid == process.pid]

            return process, (await until(announced))[0].metrics_url

        commands = [["orchestrator"]] * 2 + [["worker", "executor", "indexer", *ROLES]]
        started = await asyncio.gather(*(start(*command) for command in commands))
        query = await stack.enter_async_context(prometheus(tmp_path, [url for _, url in started]))

        model.script = script(DONE)
        task = await mesh.submit(
            TASK, repo.path, flow="standard", check=QUICK_CHECK, approve="plan"
        )
        assert (await task.result()).reason == "approval"
        await task.approve()
        first = await task.result()
        assert (first.status, first.tokens) == ("passed", model.billed)
        assert first.cost_usd == price(model.billed)
        stats = await mesh.stats(["role", "model"])
        assert (stats.total.tokens, stats.total.cost_usd) == (model.billed, first.cost_usd)
        assert {row.key for row in stats.by["model"]} == set(MODELS)
        total = stats.total
        assert (total.revisions, total.handoffs, total.handoff_success_rate) == (1, 18, 15 / 18)
        query = await once_scraped(query)
        await check_prometheus(query, stats)
        await check_trace(collector, stats, (await task.state()).trace)
        await check_panels(query, first.cost_usd)

        model.script = script(gate := Gate(DONE))
        task = await mesh.submit(TASK, repo.path, flow="standard", check=QUICK_CHECK)
        await gate.reached.wait()
        # A reply that is on its way at a kill is billed, and unknown: let the other step end.
        async for entry in task.events():
            if any(
                getattr(e, "step", "") == "step-slug" and hasattr(e, "result") for e in entry.events
            ):
                break
        running = (await mesh.stats()).total
        assert (running.tokens, running.statuses) == (model.billed, {"passed": 1, "running": 1})
        started[-1][0].kill()
        await started[-1][0].wait()
        model.script = script(DONE)
        gate.opened.set()
        await start(*commands[-1])
        second = await task.result()
        assert (second.status, first.tokens + second.tokens) == ("passed", model.billed)
        assert second.unconfirmed_usd > 0
        assert second.cost_usd == price(second.tokens)
        shown = await cli.json("stats", "--by", "role")
        assert Tokens(**shown["total"]["tokens"]) == model.billed
        assert (shown["total"]["cost_usd"], shown["total"]["revisions"]) == (price(model.billed), 2)
        takeovers = await until(lambda: collector.named("takeover"))
        assert "step-docs" in [span.about["patchmesh.step"] for span in takeovers]


async def once_scraped(query):
    """Queries at a moment after two good scrapes of all, which no later one can make stale."""
    fresh = f"up == 1 and up offset 1s == 1 and timestamp(up offset 1s) > {time.time()}"

    async def moment():
        await asyncio.sleep(0.2)
        at = time.time() - 1.5  # past the time limit of any scrape that had begun
        return len(await query(fresh, at)) == 3 and at

    return partial(query, at=await until(moment))


async def check_prometheus(query, stats):
    async def sums(name, label):
        found = await query(f"sum by ({label}) (patchmesh_{name})")
        return {labels.get(label): value for labels, value in found}

    assert await sums("tokens_total", "kind") == asdict(stats.total.tokens)
    for label, rows in stats.by.items():
        assert await sums("tokens_total", label) == {row.key: row.tokens.total for row in rows}
        costs = {row.key: row.cost_usd for row in rows}
        assert await sums("cost_usd_total", label) == pytest.approx(costs, abs=1e-12)
    assert await sums("handoffs_total", "outcome") == {"success": 15, "sent_back": 3}
    assert await sums('revisions_total{role="coder"}', "cause") == {"reviewer": 1}
    assert await sums('tasks_total{flow="standard"} > 0', "status") == {"passed": 1}
    assert await sums("waits_total", "reason") == {"approval": 1}
    assert await sums("provider_errors_total", "kind") == {"transient": 1}
    assert await sums("lock_wait_seconds_count", "role") == {"coder": 1}
    for name in ("queue_wait_seconds_count", "step_duration_seconds_count"):
        assert (await sums(name, "role"))["coder"] == 4
    shipped = stats.total.median_seconds_to_ship
    assert await sums("task_duration_seconds_sum", "job") == {"patchmesh": shipped}


async def check_trace(collector, stats, traceparent):
    def whole():
        calls = [s for s in collector.named("chat ") if "error.type" not in s.about]
        output = sum(span.about["gen_ai.usage.output_tokens"] for span in calls)
        runs = collector.named(("invoke_workflow", "wait for a person", "lock wait"))
        ids = {"", *(span.id for span in collector.spans)}
        is_linked = all(span.parent in ids for span in collector.spans)
        return output >= stats.total.tokens.output and len(runs) == 4 and is_linked and calls

    calls, spans = await until(whole), collector.spans
    for row in stats.by["model"]:
        own = [s.about for s in calls if row.key.endswith(s.about["gen_ai.request.model"])]
        kinds = ("input", "output", "cache_read.input", "cache_write.input")
        whole_input, output, read, written = (
            sum(about[f"gen_ai.usage.{kind}_tokens"] for about in own) for kind in kinds
        )
        assert Tokens(whole_input - read - written, output, read, written) == row.tokens
        assert sum(a["patchmesh.cost_usd"] for a in own) == pytest.approx(row.cost_usd, abs=1e-12)
    assert {span.trace for span in spans} == {traceparent[3:35]}
    assert {span.about["service.name"] for span in spans} == {"patchmesh"}
    by_id = {span.id: span for span in spans}
    assert len(by_id) == len(spans)
    (root,) = (span for span in spans if not span.parent)
    assert (root.name, root.about["patchmesh.reason"]) == ("invoke_workflow standard", "approval")
    family = Counter((by_id[span.parent].name, span.name) for span in spans if span.parent)
    assert family[root.name, root.name] == family[root.name, "wait for a person"] == 1
    assert family[root.name, "lock wait"] == 1
    assert family[root.name, "invoke_agent coder"] == 4
    assert family["invoke_agent coder", "queue wait"] == 4
    assert family["invoke_agent coder", "execute_tool Bash"] == 1
    assert family["executor checks", "checks"] >= 3
    for span in spans:
        parent = by_id.get(span.parent)
        if parent and parent.about["patchmesh.status"] in ("done", "passed"):
            assert parent.start <= span.start <= span.end <= parent.end
    for private in ("slugify", "zebra", "grep", "Add a note", "scripted-key"):
        assert private.encode() not in collector.raw


async def check_panels(query, cost):
    shown = {}
    files = sorted((DEPLOY / "grafana/dashboards").glob("*.json"))
    assert len(files) == 3
    for panel in (panel for file in files for panel in json.loads(file.read_text())["panels"]):
        assert panel["datasource"]["uid"] == "prometheus"
        for target in panel["targets"]:
            expression = target["expr"].replace("$__range", "6h").replace("$__rate_interval", "5m")
            values = [value for _, value in await query(expression)]
            assert values, panel["title"]
            # A rate cannot see calls that were all made before the first scrape.
            assert panel["type"] == "timeseries" or all(map(math.isfinite, values)), panel["title"]
            shown[panel["title"]] = values[0]
    titles = ("Cost per passed task", "Success rate", "Handoff success", "Revisions")
    assert [shown[title] for title in titles] == pytest.approx([cost, 1, 15 / 18, 1])


def test_the_alerts_fire_when_they_should():
    cases = Path(__file__).with_name("alerts_test.yml")
    assert "SUCCESS" in run("promtool", "test", "rules", cases)
