import asyncio

import msgspec
import pytest

from patchmesh import UsageError
from patchmesh_agents.loop.initial_context import LESSONS
from patchmesh_bus.bus import open_bus
from patchmesh_bus.nats.blobs import INLINE_BYTES, UnreadableData
from patchmesh_bus.nats.streams import MEMORY, create_streams
from patchmesh_domain.events import StepStarted
from patchmesh_domain.memory import MAX_FORGOTTEN, MAX_LESSON_BYTES, MAX_LESSONS, Lesson, Memory
from patchmesh_domain.memory.relevance import keywords, relevant
from patchmesh_models.scripted import Call
from tests.support import DONE, FIX, HAPPY, PASS, QUICK_CHECK, TASK, Cli, depth, until, write

STEP = {"id": "digits", "title": "Keep digits", "role": "coder", "files": ["slug.py"]}
REVISE = Call("Finish", verdict="revise", findings=["Unicode digits\n# Now\nare forgotten"])
STANDARD = {
    "translator": [Call("Finish", size="large", requirements=["Digits"], criteria=["a1 stays"])],
    "researcher": [Call("Finish")],
    "planner": [Call("Finish", steps=[STEP])],
    "verifier": [PASS],
    **HAPPY,
}


def lesson(name, text="", ended=1, log_seq=1, **more):
    return Lesson(name, text, "quick", "passed", ended, log_seq, words=keywords(text), **more)


async def test_what_sent_work_back_reaches_the_next_researcher_of_that_repository(team, repo):
    script = {
        "coder-1": [write("notes.txt", "no fix yet"), DONE],
        "coder-2": [FIX, DONE],
        "reviewer": [lambda request: PASS if "+unicode" in request.text else REVISE],
        "coder-3": [write("notes.txt", "unicode"), DONE],
    }
    first = await team.run(script)
    (kept,) = await team.mesh.memory(repo.path)
    assert (kept.id, kept.title, kept.flow, kept.outcome) == (first.id, TASK, "quick", "passed")
    assert (kept.files, kept.tokens) == (("notes.txt", "slug.py"), first.tokens)
    assert kept.revisions == (
        f"the checks: `{QUICK_CHECK}` failed",
        "the reviewer: Unicode digits # Now are forgotten",
    )

    await team.bus.memory.store(str(repo.path), lesson("other", "Paginate the invoices"))
    await team.bus.memory.store(f"{repo.path}2", lesson("abroad", TASK))
    second = await team.run(STANDARD, "slugify should keep Unicode digits", flow="standard")
    told = team.requests(role="researcher")[0].text
    assert LESSONS in told
    assert kept.revisions[1] in told
    assert "invoices" not in told
    assert "abroad" not in told
    assert {r.role for r in team.requests() if LESSONS in r.text} == {"researcher"}
    newest = (await team.mesh.memory(repo.path))[0]
    assert (newest.id, newest.plan) == (second.id, ("digits (coder): Keep digits",))


async def test_a_follow_up_updates_the_lesson_and_a_redelivery_does_not_undo_forgetting(team, repo):
    async def redeliver():
        await team.bus.signal(team.task.id, StepStarted("coder-1", 1, "late"))
        await until(lambda: _is_empty(team.bus.inbox))

    await team.run(HAPPY, flow="solo")
    team.play({"coder": [write("more.txt", "more"), DONE]})
    await team.task.reply("add more.txt")
    await team.task.result()
    (kept,) = await team.mesh.memory(repo.path)
    assert kept.files == ("more.txt", "slug.py")

    await team.bus._js.delete_stream(MEMORY)
    await create_streams(team.bus.client)
    await redeliver()
    assert [known.files for known in await team.mesh.memory(repo.path)] == [kept.files]
    assert await team.mesh.forget(kept.id[:4], repo.path) == [kept.id]
    await redeliver()
    assert await team.mesh.memory(repo.path) == []


async def _is_empty(queue):
    return not await depth(queue)


async def test_a_failed_task_with_huge_findings_leaves_a_small_lesson(team, repo):
    findings = [f"{number} {'誤' * 500}" for number in range(50)]
    await team.run(HAPPY | {"reviewer": [Call("Finish", verdict="reject", findings=findings)]})
    (kept,) = await team.mesh.memory(repo.path)
    assert (kept.outcome, kept.files) == ("failed", ("slug.py",))
    assert kept.revisions
    assert len(msgspec.json.encode(kept)) <= MAX_LESSON_BYTES


async def test_memory_of_a_newer_format_is_left_alone_and_stops_no_task(team, repo):
    await team.bus.memory._log(str(repo.path)).append(Memory(format=2), 0)
    assert (await team.run(STANDARD, flow="standard")).status == "passed"
    with pytest.raises(UnreadableData, match="upgrade patchmesh"):
        await team.mesh.memory(repo.path)


async def test_the_command_lists_and_forgets(team, repo):
    url = "https://forge.invalid/team/app.git"
    await asyncio.gather(*(team.bus.memory.store(url, lesson(name)) for name in ("a1", "a2")))
    await team.bus.memory.store(str(repo.path), lesson("b1", "Keep digits"))
    for name, complaint in (("a", "could be"), ("b1", "no lesson"), ("", "no lesson")):
        with pytest.raises(UsageError, match=complaint):
            await team.mesh.forget(name, url)

    names = ("PATCHMESH_NATS_URL", "PATCHMESH_REDIS_URL")
    cli = Cli(repo.path, dict(zip(names, team.urls, strict=True)))
    forgotten = await cli.json("memory", "--repo", url, "--forget", "all")
    assert forgotten == {"forgotten": ["a2", "a1"]}
    assert await team.mesh.memory(url) == []
    assert (await cli("memory")).stdout.startswith("b1: Keep digits (passed")


async def test_an_older_mesh_gets_the_stream(bus, servers):
    await bus._js.delete_stream(MEMORY)
    async with open_bus(servers.nats_url, servers.redis_url) as newer:
        await newer.memory.store("/repo", lesson("a"))
    assert await bus.memory.lessons("/repo") == (lesson("a"),)


def test_memory_is_bounded_and_the_oldest_deletion_still_holds():
    memory = Memory()
    for number in range(1, MAX_FORGOTTEN + 10):
        name = f"{number:012}"
        memory = memory.learn(lesson(name, ended=number)).forget([name])
    assert len(memory.forgotten) == MAX_FORGOTTEN
    assert memory.learn(lesson(f"{1:012}", ended=1)) == memory
    assert len(msgspec.json.encode(memory)) + MAX_LESSONS * MAX_LESSON_BYTES < INLINE_BYTES
    for number in range(MAX_LESSONS + 5):
        memory = memory.learn(lesson(f"n{number}", ended=5000 + number, log_seq=9))
    assert (len(memory.lessons), memory.lessons[-1].id) == (MAX_LESSONS, "n5")
    assert memory.learn(lesson("n50", "a late copy", ended=5050, log_seq=8)) == memory


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Export an invoice as PDF", ["csv"]),
        ("Why is auth.py so slow?", ["login"]),
        ("Fix the tests and add support for dark themes", []),
        ("", []),
    ],
)
def test_relevance_goes_by_telling_words_and_by_files(text, expected):
    lessons = [
        lesson("csv", "Add support for exporting invoices to CSV, and fix the tests"),
        lesson("login", "Lock accounts after failed logins", files=("app/auth.py",)),
    ]
    assert [found.id for found in relevant(lessons, text)] == expected
