"""The order of the runs on a change, which depends on how much CPU the suite uses."""

from patchmesh_agents.executor import checks
from patchmesh_agents.executor.evidence import runner
from patchmesh_domain.task.project import Check
from patchmesh_workspace.checks.running import run_checks
from tests.agents.evidence.stories import ADD_TEST, OTHER, outcome
from tests.support import FIX


async def test_a_run_counts_the_cpu_time_of_its_processes(workspace, repo):
    busy = "python3 -c 'import time\nwhile time.process_time() < 0.3: pass'; exit 3"
    async with workspace.checkout(repo.project(), repo.head) as checkout:
        worked, waited = await run_checks(checkout, [Check(busy), Check("sleep 0.3")], 100)
    assert (worked.exit_code, waited.exit_code) == (3, 0)
    assert waited.cpu_seconds < 0.25 < worked.cpu_seconds


async def test_a_suite_that_needs_every_core_starts_after_the_nearest_tests(
    team, tmp_path, monkeypatch
):
    monkeypatch.setattr(runner, "_BUSY_SHARE", 0)
    monkeypatch.setattr(checks, "_LONGEST_WAIT", 1000)
    log = tmp_path / "log"
    hooks = f"""\
def note(text):
    with open({str(log)!r}, "a") as log:
        print(text, file=log)
def pytest_sessionstart():
    note("start")
def pytest_sessionfinish(session):
    note("all" if any(item.name == "test_other" for item in session.items) else "some")
"""
    team.repo.commit(OTHER | {"conftest.py": hooks})
    assert (await outcome(team, FIX, ADD_TEST, sandbox=False)).status == "passed"
    on_base, on_change = log.read_text().split()[:2], log.read_text().split()[2:]
    assert (on_base, on_change[:2]) == (["start", "all"], ["start", "some"])
    assert on_change.count("all") == 1
