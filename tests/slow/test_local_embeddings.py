"""A real embedding model, downloaded from Hugging Face."""

import shutil

import pytest

from patchmesh_domain.errors import UsageError
from patchmesh_indexer.vectors.local import LocalModel
from tests.indexer.vectors.shop import FILES
from tests.support import Cli

pytestmark = pytest.mark.slow

NAME = "Xenova/all-MiniLM-L6-v2"
WEIGHTS = "onnx/model_quantized.onnx"


@pytest.mark.parametrize("store", ["chroma", "milvus"])
async def test_code_is_found_by_a_word_that_it_lacks(repo, home, store):
    repo.write(FILES)
    cli = Cli(repo.path)
    assert await cli.json("search", "how heavy is a package") == []
    settings = f'[search]\nembedding_model = "local:{NAME}/{WEIGHTS}"\nstore = "{store}"'
    (home / "config.toml").write_text(settings)
    indexed = await cli.json("index")
    assert (indexed["embedded"], indexed["cost_usd"]) == (indexed["chunks"], 0)
    assert (await cli.json("search", "how heavy is a package"))[0]["symbol"] == "weight"


def test_a_folder_holds_the_same_model_as_its_name(tmp_path):
    named = LocalModel(f"{NAME}/{WEIGHTS}")
    from huggingface_hub import hf_hub_download

    shutil.copy(hf_hub_download(NAME, "tokenizer.json"), tmp_path)
    with pytest.raises(UsageError, match="name an ONNX export"):
        LocalModel(str(tmp_path))
    shutil.copy(hf_hub_download(NAME, WEIGHTS), tmp_path / "model.onnx")
    copied = LocalModel(str(tmp_path))
    assert copied.digest == named.digest
    assert (copied.embed("word " * 5000) == named.embed("word " * 5000)).all()
