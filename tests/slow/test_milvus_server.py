"""The stores' suite on Milvus Lite as a server, which is reached as a cluster is."""

import pytest

from tests.indexer.vectors import test_stores

address = test_stores.address


@pytest.mark.slow
@pytest.mark.parametrize("address", ["milvus server"], indirect=True)
async def test_a_milvus_server(address, tmp_path, monkeypatch):
    suite = test_stores.test_a_store_keeps_and_finds_vectors_for_all_who_share_it
    await suite(address, tmp_path, monkeypatch)
