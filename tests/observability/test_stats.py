import csv
import io
import time

import pytest
from msgspec.structs import replace

from patchmesh import UsageError
from patchmesh_bus.nats.streams import JOURNAL
from patchmesh_domain import events as ev
from patchmesh_domain.spend.amounts import Amount, Spend, Tokens
from patchmesh_domain.spend.digest import Counts, Digest
from tests.patchmesh.server.conftest import api  # noqa: F401
from tests.support import DONE, FIX, HAPPY, Cli, Gate

DAY = 24 * 3600
FORMULA = '=cmd|"/c calc";@x\r\n\x1b[31m'


async def store(bus, number, status, owner="ann", repo="/app", age=0, seconds=None, **more):
    """A task that has cost as many dollars as its number."""
    at, amount = time.time() - age * DAY, more.pop("amount", Amount(number * 10**9))
    row = ev.TaskSummary(f"{number:012x}", "", owner, repo, at, status, None, None, Spend(), ())
    counts = Counts(10, 5, 30, 0, amount.nano_usd, amount.unpriced_tokens)
    digest = Digest(more.pop("flow", "quick"), seconds, {"coder": counts}, {"openai:m": counts})
    await bus.log.append(ev.LogEntry(at, "", owner, "", (), replace(row, **more), digest=digest), 0)


async def test_figures_filters_and_what_a_token_sees(api):  # noqa: F811
    bus, mesh = api.team.bus, api.team.mesh
    assert (await mesh.stats("day")).total.success_rate is None
    await store(bus, 1, "passed", seconds=10)
    await store(bus, 2, "passed", seconds=30, age=3)
    await store(bus, 3, "failed", owner=FORMULA, age=3)
    await store(bus, 4, "waiting")
    await store(bus, 5, "failed", flow="review")
    await store(bus, 6, "passed", repo="/secret", seconds=20, amount=Amount(0, 45))
    await store(bus, 7, "cancelled", privileged=True)

    stats = await mesh.stats(["repository", "day"])
    total, (app, secret) = stats.total, stats.by["repository"]
    assert (total.tasks, total.success_rate, total.cache_hit_rate) == (7, 3 / 5, 0.75)
    assert (total.cost_usd, total.priced_usd, total.cost_per_passed_usd) == (None, 22, None)
    assert (total.median_seconds_to_ship, total.p90_seconds_to_ship) == (20, 30)
    assert (app.cost_usd, app.cost_per_passed_usd, secret.unpriced_tokens) == (22, 11, 45)
    older, _ = days = stats.by["day"]
    assert [row.tasks for row in days] == [2, 5]
    for since, count in ((older.key, 7), ("2D", 5), ("999999d", 7), ("9999-01-01", 0)):
        assert (await mesh.stats(since=since)).total.tasks == count
    for wrong in ({"since": "0d"}, {"since": "2027-13-01"}, {"by": "rôle"}, {"ownr": "ann"}):
        with pytest.raises(UsageError, match=r"such as 7d|nearest known one is '(role|owner)'"):
            await mesh.stats(**wrong)

    ann = await api.user(repos=["/app"])
    remote = await api.mesh()
    assert (await remote.stats()).total.cost_usd == 15
    assert (await remote.stats(owner="ann", repo="/app")).total.cost_usd == 12
    assert "/secret" not in (await ann.get("stats", params={"by": "repository, owner"})).text
    assert (await ann.get("stats", params={"repo": "/secret"})).status_code == 403

    cli = Cli("/", {"PATCHMESH_URL": api.url, "PATCHMESH_TOKEN": api.secrets["ann"]})
    printed = (await cli("stats", "--by", "owner", "--csv")).stdout
    own, other = csv.DictReader(io.StringIO(printed))
    assert (own["owner"], own["cost_usd"], own["passed"]) == ("ann", "12.0", "2")
    assert other["owner"] == '\'=cmd|"/c calc";@x \ufffd[31m'
    table = (await cli("stats", "--by", "owner")).stdout.splitlines()
    assert table[-1].split()[:5] == ["all", "5", "67%", "$15.00", "$7.50"]
    assert (len(table), "\x1b" in table[2]) == (4, False)


async def test_a_cancelled_step_counts_and_all_is_rebuilt_from_the_log(team, monkeypatch):
    task = await team.submit({"coder": [FIX, gate := Gate(DONE)]})
    await gate.reached.wait()
    await task.cancel()
    assert (await team.mesh.stats()).total.tokens == team.model.billed != Tokens()
    task = await team.submit(HAPPY)
    await task.result()
    stats = await team.mesh.stats("role,model")
    assert (stats.total.tokens, stats.total.success_rate) == (team.model.billed, 0.5)

    state = await task.state()
    without_digest = ev.LogEntry(time.time(), "old", "", "", (), state.summary())
    await team.bus.log.append(without_digest, state.seq)
    await team.bus.store.client.flushall()
    monkeypatch.setattr("patchmesh_bus.digests.QUIET_SECONDS", 0)
    assert await team.mesh.stats("role,model") == stats
    await team.bus.client.jetstream().purge_stream(JOURNAL)
    assert await team.mesh.stats("role,model") == stats

    assert await team.bus.log.append_tombstone(task.id, lambda _: True)
    assert (await team.mesh.stats()).total.statuses == {"cancelled": 1}
