from contextlib import AsyncExitStack

import pytest

from patchmesh import UsageError
from patchmesh.cli.summary import summarize
from patchmesh_agents.executor.executor import Executor
from patchmesh_agents.loop.agent import Agent
from patchmesh_agents.roles.builtin import built_in_role
from patchmesh_agents.worker.service import Worker
from patchmesh_bus.bus import open_bus
from patchmesh_domain.settings.parsing import parse
from patchmesh_domain.settings.schema import OperatorSettings, ProjectSettings
from patchmesh_domain.spend.amounts import Amount, Tokens
from patchmesh_models.scripted import Say
from tests.support import DONE, FIX, HAPPY, Gate, stop, until


async def test_a_task_waits_for_the_days_budget_until_the_operator_raises_it(team, home):
    costly = Say(calls=[FIX], tokens=Tokens(output=50_000))
    first = await team.run({"coder": [costly, DONE]}, flow="solo")
    (home / "config.toml").write_text(f"daily_budget = {first.cost_usd}")
    await team.bus.store.client.flushall()

    second = await team.run(HAPPY, flow="solo")
    assert (second.status, second.reason, second.cost_usd) == ("waiting", "budget", 0)
    advice = "\n".join(summarize(second))
    assert "The day's budget" in advice
    assert "--budget" not in advice

    (home / "config.toml").write_text("daily_budget = 100")
    await team.task.resume()
    assert (await team.task.result()).status == "passed"


async def test_concurrency_holds_across_two_workers(team, home):
    (home / "config.toml").write_text("[providers.anthropic]\nconcurrency = 1")
    gate, heard = Gate(FIX), []
    team.play({"coder": [gate, DONE]})

    async def keys(task):
        return team.model.env("anthropic")

    await stop(team.worker)
    executor = {"executor": Executor(lambda: team.operator).perform}
    team.start(Worker(team.bus, team.workspace, executor, keys).serve())
    tasks = [await team.submit(flow="solo") for _ in range(2)]
    async with AsyncExitStack() as stack:
        for task in tasks:
            await stack.enter_async_context(team.bus.listening(task.id, heard.append))
        for _ in tasks:
            bus = await stack.enter_async_context(open_bus(*team.urls))
            coder = {"coder": Agent(built_in_role("coder"), team.models).perform}
            worker = team.start(Worker(bus, team.workspace, coder, keys).serve(slots=1))
            stack.push_async_callback(stop, worker)

        await gate.reached.wait()
        await until(lambda: any(p.activity == "waiting its turn at anthropic" for p in heard))
        (request,) = team.requests()
        (waiting,) = [task for task in tasks if task.id != request.task]
        journal = team.bus.journal(waiting.id, "coder-1")
        await journal.skip_to_end()
        assert journal.in_flight == Amount()

        gate.opened.set()
        assert [(await task.result()).status for task in tasks] == ["passed", "passed"]


@pytest.mark.parametrize(
    ("text", "kind", "complaint"),
    [
        ("daily_budget = 5", ProjectSettings, "unknown key 'daily_budget'"),
        ("[providers.openai]\nconcurrency = 1", ProjectSettings, "unknown key 'providers'"),
        ("[providers.antropic]\nconcurrency = 1", OperatorSettings, "nearest .* 'anthropic'"),
        ("[providers.openai]\nconcurrency = 0", OperatorSettings, "concurrency"),
    ],
)
def test_only_the_operator_sets_limits_and_only_sound_ones(text, kind, complaint):
    with pytest.raises(UsageError, match=complaint):
        parse(text.encode(), kind, "file")
