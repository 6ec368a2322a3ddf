"""A command whose response was lost can be sent again, and answers nothing but its own pause."""

import asyncio

import pytest

from patchmesh import UsageError
from patchmesh_models.scripted import Call
from tests.support import Cli


def ask(question):
    return Call("Finish", size="small", requirements=["r"], criteria=["c"], question=question)


@pytest.fixture
async def ann(api):
    questions = {f"translator-{n}": [ask(f"Question {n}?")] for n in range(1, 5)}
    api.team.play(questions)
    return await api.user()


async def asked(api, task_id):
    report = await api.ended(task_id)
    assert report.reason == "question"
    return report


async def test_over_http_a_repeated_reply_leaves_the_next_question_open(api, ann):
    first = await asked(api, await ann.start(flow="auto"))

    async def reply(**body):
        status = (await ann.post(f"tasks/{first.id}/reply", json=body)).status_code
        return status, (await asked(api, first.id)).detail

    assert await reply(text="Yes", pause=first.pause) == (200, "Question 2?")
    assert await reply(text="Yes", pause=first.pause) == (200, "Question 2?")
    assert await reply(text="No", pause=first.pause) == (409, "Question 2?")
    assert await reply(text="Yes") == (409, "Question 2?")
    assert await reply(text="Yes", pause=(await asked(api, first.id)).pause) == (200, "Question 3?")


async def test_a_handle_answers_the_pause_that_it_last_reported(api, ann):
    task_id = await ann.start(flow="auto")
    one, other, late = [await api.team.mesh.task(task_id) for _ in range(3)]
    for handle in (one, other, late):
        await handle.result()
    await asyncio.gather(one.reply("Yes"), other.reply("Yes"))
    with pytest.raises(UsageError, match="has moved on"):
        await late.reply("No")
    assert (await one.result()).detail == "Question 2?"
    await one.reply("Yes")
    assert (await one.result()).detail == "Question 3?"


async def test_a_command_whose_response_was_lost_can_be_run_again(api, ann):
    task_id = (await asked(api, await ann.start(flow="auto"))).id

    async def drop_the_response_to_a_reply(reader, writer):
        origin_reader, origin = await asyncio.open_connection("127.0.0.1", api.port)
        is_reply = False

        async def forward_requests():
            nonlocal is_reply
            while data := await reader.read(65536):
                is_reply |= b"/reply " in data
                origin.write(data)
            origin.close()

        forwarding = asyncio.create_task(forward_requests())
        while (data := await origin_reader.read(65536)) and not is_reply:
            writer.write(data)
        writer.close()
        await forwarding

    proxy = await asyncio.start_server(drop_the_response_to_a_reply, "127.0.0.1", 0)
    lossy = {"PATCHMESH_URL": f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"}
    cli = Cli(api.team.repo.path, {"PATCHMESH_URL": api.url, "PATCHMESH_TOKEN": api.secrets["ann"]})
    assert "cannot reach" in (await cli("reply", task_id, "Yes", env=lossy)).stderr
    proxy.close()
    assert (await asked(api, task_id)).detail == "Question 2?"
    assert (await cli.json("reply", task_id, "Yes"))["detail"] == "Question 2?"
    assert (await cli.json("reply", task_id, "Yes"))["detail"] == "Question 3?"
