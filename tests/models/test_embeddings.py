"""The embeddings API, as the client reads it and as the stand-in serves it."""

import httpx2
import pytest

from patchmesh_domain.spend.amounts import Tokens
from patchmesh_models.embeddings import read_embeddings
from patchmesh_models.errors import UnexpectedResponse


@pytest.mark.parametrize(
    "change",
    [
        {"input": []},
        {"input": ["a", ""]},
        {"input": ["a"] * 2049},
        {"input": ["a" * 32_769]},
        {"input": ["a" * 32_000] * 38},
        {"model": ""},
        {"truncate": True},
    ],
)
async def test_the_stand_in_refuses_what_openai_does(model, change):
    headers = {"authorization": "Bearer scripted-key"}
    async with httpx2.AsyncClient(base_url=model.url, headers=headers, verify=False) as http:
        good = {"model": "any", "input": "a"}
        assert (await http.post("/v1/embeddings", json=good)).status_code == 200
        assert (await http.post("/v1/embeddings", json=good | change)).status_code == 400


def test_vectors_are_put_in_order_and_missing_usage_is_estimated():
    body = b'{"data":[{"index":1,"embedding":[2]},{"index":0,"embedding":[1.5]}]}'
    assert read_embeddings(body, 2, Tokens(7)) == ([[1.5], [2.0]], Tokens(7))


@pytest.mark.parametrize(
    "body",
    [b"<html>", b'{"data":[{"embedding":[1]}]}', b'{"data":[{"embedding":[1]},{"embedding":[]}]}'],
)
def test_any_other_answer_is_refused(body):
    with pytest.raises(UnexpectedResponse):
        read_embeddings(body, 2, Tokens())
