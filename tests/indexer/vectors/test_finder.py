"""Embedding a view and searching it, with no mesh."""

import asyncio
import re
import sys

import pytest

from patchmesh_domain.agent.search import Embedded
from patchmesh_domain.errors import UsageError
from patchmesh_domain.settings.parsing import convert
from patchmesh_domain.settings.schema import OperatorSettings, ProjectSettings
from patchmesh_domain.spend.amounts import NANO, Amount, BudgetReservation
from patchmesh_indexer.index import Index
from patchmesh_indexer.sources import Folder
from patchmesh_indexer.vectors.billing import Payer, from_reservation
from patchmesh_indexer.vectors.origins import origin_of
from patchmesh_indexer.vectors.semantic_search import SearchTarget, SemanticSearch, fuse
from patchmesh_indexer.view import Hit
from patchmesh_models.retries import RetryPolicy
from patchmesh_models.scripted import Fail, Say
from tests.indexer.vectors.shop import FILES, MODEL, SYNONYMS, needs_chroma
from tests.indexer.vectors.test_stores import free_port
from tests.support import Repo

PLENTY = Amount(NANO, 10**6)


class Shop:
    def __init__(self, finder, model, tmp_path):
        self.finder, self.service = finder, model.embeddings
        self.repo, self.index = Repo(tmp_path / "shop", FILES), Index(tmp_path / "index")
        self.env = model.env("openai")
        self.search_settings = {"embedding_model": MODEL}
        self.service.synonyms = SYNONYMS

    def subject(self, allowance=PLENTY, repo=None, **settings):
        self.tab, path = BudgetReservation(allowance), repo or self.repo.path
        operator = convert({"search": self.search_settings | settings}, OperatorSettings, "test")
        payer = Payer(self.env, from_reservation(self.tab))
        return SearchTarget(self.index.view(Folder(path)), str(path), operator, payer)

    async def embed(self, **terms):
        self.service.texts.clear()
        return await self.finder.embed(self.subject(**terms), lambda *_: asyncio.sleep(0))

    async def search(self, text, seconds=60, **terms):
        hits, self.notes = await self.finder.search(self.subject(**terms), text, 9, seconds)
        return [f"{hit.path}:{hit.start_line} {hit.symbol}" for hit in hits]


@pytest.fixture
async def shop(home, model, tmp_path):
    async with SemanticSearch(home, retry_policy=RetryPolicy(first_wait=0.001)) as finder:
        yield Shop(finder, model, tmp_path)


@needs_chroma
async def test_only_what_changed_is_embedded_and_no_result_is_stale(shop, model, tmp_path):
    assert await shop.search("rebate") == []
    assert "nothing is embedded yet" in shop.notes[0]
    assert shop.service.requests == []

    assert await shop.embed() == Embedded(3, 0)
    assert shop.tab.spend.billed == Amount(shop.service.billed * 20)  # $0.02 a million
    assert (await shop.search("rebate"))[0] == "prices.py:1 discount"

    shop.repo.git("worktree", "add", "-q", tmp_path / "checkout")
    assert await shop.embed(repo=tmp_path / "checkout") == Embedded(0, 0)
    other = Repo(tmp_path / "other", FILES).path
    assert await shop.search("rebate", repo=other) == []
    assert await shop.search("rebate", embedding_model="openai:text-embedding-3-large") == []

    shop.repo.git("mv", "prices.py", "money.py")
    shop.repo.write({"money.py": "\n\n" + FILES["prices.py"], "parcels.py": "def size():\n  ...\n"})
    assert sorted(await shop.search("heaviness")) == ["money.py:3 discount", "money.py:7 tax"]
    assert await shop.embed() == Embedded(1, 0)
    assert shop.service.texts == ["size def size(): ..."]

    crowd = (f"def rebate_{number}(): rebate\n" for number in range(300))
    shop.repo.write({"crowd.py": "".join(crowd)})
    both = await asyncio.gather(shop.embed(), shop.embed())
    assert sum(embedded.done for embedded in both) == len(shop.service.texts) == 300
    (shop.repo.path / "crowd.py").unlink()
    assert (await shop.search("rebate"))[0] == "money.py:3 discount"

    # The store has more than the view, as it has for a role that may not read everything.
    (shop.repo.path / "parcels.py").unlink()
    model.script = lambda request: Say("[1]")
    hits = await shop.search("heaviness", rerank_model="openai:gpt-6-luna")
    assert sorted(hits) == ["money.py:3 discount", "money.py:7 tax"]
    assert not re.search("grams|def size", model.requests[-1].text)


@needs_chroma
async def test_a_compatible_server_with_its_own_key_limits_and_bad_moments(shop, model):
    shop.search_settings = {"embedding_model": "openai:nomic", "embedding_url": f"{model.url}/v1"}
    refused = await shop.embed()
    assert (refused.left, "HTTP 401" in refused.why) == (3, True)
    assert "scripted-key" not in str(shop.service.requests[0].headers)  # it is OPENAI_API_KEY

    shop.env = {"PATCHMESH_EMBEDDING_KEY": "scripted-key"}
    short = await shop.embed(allowance=Amount(NANO, 55))
    assert short == Embedded(1, 2, "the budget cannot cover a call to openai:nomic")
    assert shop.tab.spend.charged == Amount(unpriced_tokens=shop.service.billed)
    assert shop.tab.spend.cost_usd is None

    failures = [None, Fail("dropped"), Fail("rate_limit")]

    async def falter(texts):
        return failures.pop()

    shop.service.script, shop.service.context_window = falter, 512
    shop.repo.write({"long.py": "def long():\n" + "    print('caffè', 1)\n" * 900})
    assert await shop.embed() == Embedded(3, 0)
    assert shop.tab.unconfirmed.unpriced_tokens > 0

    shop.service.script = lambda texts: asyncio.Event().wait()
    assert await shop.search("tax", seconds=0.3) == ["prices.py:5 tax"]
    assert "no answer within" in shop.notes[0]


@needs_chroma
async def test_a_store_that_is_down_leaves_the_words(shop):
    shop.search_settings["store_url"] = url = f"http://127.0.0.1:{free_port()}"
    assert await shop.search("tax") == ["prices.py:5 tax"]
    assert shop.notes[0].startswith(f"Searched without embeddings: Chroma at {url}: ")
    assert (await shop.embed()).left == 3
    assert shop.service.requests == []


async def test_a_model_reorders_only_what_it_was_shown(shop, model):
    shop.search_settings = {}
    plain = await shop.search("total parcel")
    shop.search_settings = {"rerank_model": "openai:gpt-6-luna"}
    model.script = lambda request: Say("I would say [3, 77, 3, 0].")
    assert await shop.search("total parcel") == [plain[2], *plain[:2]]
    assert shop.tab.spend.tokens == model.billed

    for answer in (Say("No idea."), Fail("overloaded")):
        model.script = lambda request, answer=answer: answer
        assert await shop.search("total parcel") == plain
        assert shop.notes[0].startswith("Not reranked: openai:gpt-6-luna")
    model.requests.clear()
    assert await shop.search("total parcel", allowance=Amount(1000)) == plain
    assert model.requests == []


def test_meaning_breaks_near_ties_and_adds_what_words_missed():
    hits = [Hit(f"{number}.py", "", 1, 1) for number in range(12)]
    assert [hit.path for hit in fuse(hits[:10], hits[::-1], 0)][:11] == [
        hit.path for hit in (*hits[:10], hits[11])
    ]
    fused = [hit.path for hit in fuse(hits[:10], [hits[11], hits[4]], 0.1)]
    assert fused[0] == "0.py"
    assert fused.index("4.py") < fused.index("3.py")
    assert "11.py" in fused


async def test_a_repository_is_the_same_however_it_is_reached(repo, tmp_path):
    repo.git("clone", "-q", ".", tmp_path / "clone")
    assert await origin_of(str(tmp_path / "clone")) == await origin_of(str(repo.path))
    repo.git("remote", "add", "origin", "git@example.com:a/b.git")
    assert await origin_of(str(repo.path)) == await origin_of("https://me:token@example.com/a/b")


@pytest.mark.parametrize(
    ("module", "settings", "extra"),
    [
        ("chromadb", {}, "chroma"),
        ("milvus_lite", {"store": "milvus"}, "milvus"),
        ("onnxruntime", {"embedding_model": "local:/models/small", "store": "milvus"}, "onnx"),
    ],
)
async def test_a_missing_extra_is_named(shop, monkeypatch, module, settings, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match=re.escape(f"pip install 'patchmesh[{extra}]'")):
        await shop.embed(**settings)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"embedding_model": "text-embedding-3-small"}, "is openai:NAME, local:"),
        ({"embedding_model": "local:./model"}, "is openai:NAME, local:"),
        ({"embedding_url": "http://127.0.0.1/v1"}, "needs embedding_model"),
        ({"store_url": "https://me:hunter2@example.com"}, "with no login"),
        ({"embedding_share": 10}, "embedding_share"),
        ({"rerank_model": "luna"}, "PROVIDER:NAME"),
    ],
)
def test_wrong_settings_are_named(settings, complaint):
    with pytest.raises(UsageError, match=complaint) as caught:
        convert({"search": settings}, OperatorSettings, "config.toml")
    assert "hunter2" not in str(caught.value)


def test_a_repository_cannot_choose_a_service():
    with pytest.raises(UsageError, match="unknown key 'search'"):
        convert({"search": {"embedding_model": MODEL}}, ProjectSettings, "patchmesh.toml")
