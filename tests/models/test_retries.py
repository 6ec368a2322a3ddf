import pytest

from patchmesh_models.errors import Diagnosis, ProviderError
from patchmesh_models.retries import RetryPolicy, call_with_retries
from patchmesh_models.scripted import Fail, Say, ScriptedModel
from tests.models.talk import Talk

QUICK = RetryPolicy(first_wait=0.001, tries=2, last_tries=4, unreachable_tries=3)


class Caller:
    def __init__(self, models, server):
        self.talk = Talk(models, server.env("anthropic") | server.env("openai"), "anthropic")
        self.notices = []

    async def call_with_retries(self, *names):
        return await call_with_retries(names, self.attempt, self.notice, QUICK)

    async def attempt(self, model):
        self.talk.model = model
        return await self.talk.ask()

    async def notice(self, text):
        self.notices.append(text)


async def test_it_waits_as_long_as_the_provider_asks(models, provider):
    answers = iter([Fail("rate_limit", retry_after=0.2), Say("Hi")])
    async with ScriptedModel(lambda _: next(answers)) as server:
        caller = Caller(models, server)
        assert (await caller.call_with_retries(f"{provider}:a")).text == "Hi"
    assert server.requests[1].received - server.requests[0].received >= 0.2
    [notice] = caller.notices
    assert "HTTP 429" in notice
    assert notice.endswith("trying again in 0.2 s")


@pytest.mark.parametrize(
    ("fault", "tried"),
    [(Fail("stream_error"), "aab"), (Fail("rate_limit", retry_after=3600), "ab")],
)
async def test_a_model_that_stays_down_gives_way_to_the_fallback(models, fault, tried):
    async with ScriptedModel(lambda r: fault if r.model == "a" else Say("Hi")) as server:
        caller = Caller(models, server)
        assert (await caller.call_with_retries("anthropic:a", "openai:b")).model == "openai:b"
    assert "".join(request.model for request in server.requests) == tried
    assert caller.notices[-1].endswith("falling back to openai:b")


@pytest.mark.parametrize(("fault", "tried"), [("overloaded", "aabbbb"), ("quota", "a")])
async def test_it_gives_up_late_on_transient_errors_and_at_once_on_others(models, fault, tried):
    async with ScriptedModel(lambda _: Fail(fault)) as server:
        with pytest.raises(ProviderError, match=f":{tried[-1]}: HTTP"):
            await Caller(models, server).call_with_retries("anthropic:a", "openai:b")
    assert "".join(request.model for request in server.requests) == tried


@pytest.mark.parametrize(
    ("error", "attempts"),
    [
        (ProviderError("refused", Diagnosis("transient", "", unreachable=True)), 3),
        (ProviderError("too long", Diagnosis("overflow", "")), 1),
        (KeyError("a bug"), 1),
    ],
)
async def test_errors_that_waiting_will_not_mend_end_it_early(error, attempts):
    tried = []

    async def attempt(model):
        tried.append(model)
        raise error

    async def ignore(_):
        pass

    with pytest.raises(type(error)):
        await call_with_retries(["openai:a"], attempt, ignore, QUICK)
    assert len(tried) == attempts
