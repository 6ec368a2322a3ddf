"""An embedding model that runs in this process, on ONNX Runtime."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from patchmesh_domain.errors import UsageError
from patchmesh_indexer.vectors.extras import require_extra

_WEIGHTS = ("onnx/model.onnx", "model.onnx")
_TOKENIZER, _POOLING = "tokenizer.json", "1_Pooling/config.json"
_POOLED = "sentence_embedding"
_MAX_TOKENS = 256  # what small models are trained on; attention's cost is quadratic in it
# The token whose state is the text's vector, by pooling mode. Any other mode takes the mean.
_TOKEN_BY_MODE = {"pooling_mode_cls_token": 0, "pooling_mode_lasttoken": -1}
_DOWNLOAD = """
import sys
from huggingface_hub import snapshot_download
try:
    print(snapshot_download(sys.argv[1], allow_patterns=sys.argv[2:]))
except Exception as error:
    sys.exit(str(error))
"""


class LocalModel:
    """A loaded ONNX model. `digest` is a hash of its files, and identifies its vectors."""

    def __init__(self, name: str, env: Mapping[str, str] = os.environ) -> None:
        """Load a model, downloading it if necessary with the proxy settings and token in `env`.

        `name` is a folder or a Hugging Face name, optionally followed by the path of an `.onnx`
        file.
        """
        require_extra("onnx", "onnxruntime", "tokenizers", "huggingface_hub")
        # Both libraries send telemetry unless these are set when they are imported.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        try:
            self._load(*_find(name, env))
            self.embed("a test input")
        except Exception as error:  # these libraries have no common exception class
            raise UsageError(f"cannot use local:{name}: {' '.join(str(error).split())}") from None

    def _load(self, folder: Path, weights: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        tokenizer = Tokenizer.from_file(folder / _TOKENIZER)
        tokenizer.padding, tokenizer.truncation = None, Truncation(_MAX_TOKENS)
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # several texts are embedded in parallel instead
        self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
        self._inputs = [item.name for item in self._session.get_inputs()]
        outputs = [output.name for output in self._session.get_outputs()]
        self._output = _POOLED if _POOLED in outputs else outputs[0]
        pooling = json.loads(path.read_bytes()) if (path := folder / _POOLING).exists() else {}
        self._token = next((at for mode, at in _TOKEN_BY_MODE.items() if pooling.get(mode)), None)
        digest = xxh3_128(json.dumps(pooling).encode())
        for path in (folder / _TOKENIZER, *sorted(weights.parent.glob(f"{weights.name}*"))):
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
        self.digest = digest.hexdigest()

    def embed(self, text: str) -> NDArray[np.float32]:
        """Embed one text. A batch needs padding, which is slow and alters quantized results."""
        tokens = self._tokenizer.encode(text)
        known = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
            "position_ids": range(len(tokens)),
        }
        feed = {name: np.array([known[name]], np.int64) for name in self._inputs}
        [[output]] = self._session.run([self._output], feed)
        if output.ndim != 1:
            output = output.mean(axis=0) if self._token is None else output[self._token]
        return np.asarray(output, np.float32)


def _find(name: str, env: Mapping[str, str]) -> tuple[Path, Path]:
    """Return the model's folder and its weights file."""
    path = Path(name).expanduser()
    if not path.is_absolute():
        owner, _, rest = name.partition("/")
        model, _, file = rest.partition("/")
        path = _download(f"{owner}/{model}", (file,) if file else _WEIGHTS, env) / file
    if not path.exists():
        raise FileNotFoundError(f"there is no {path}")
    if path.is_file():
        return path.parent if (path.parent / _TOKENIZER).exists() else path.parent.parent, path
    for weights in _WEIGHTS:
        if (path / weights).exists():
            return path, path / weights
    raise FileNotFoundError(f"it has no {' or '.join(_WEIGHTS)}; name an ONNX export of it")


def _download(name: str, weights: tuple[str, ...], env: Mapping[str, str]) -> Path:
    """Return a model's cached folder. It is downloaded only once, so it never changes by itself."""
    from huggingface_hub import try_to_load_from_cache

    def cached(file: str) -> str:
        return found if isinstance(found := try_to_load_from_cache(name, file), str) else ""

    if (tokenizer := cached(_TOKENIZER)) and any(map(cached, weights)):
        return Path(tokenizer).parent
    patterns = [_TOKENIZER, _POOLING, *(f"{file}*" for file in weights)]
    # The hub's client reads the process's environment, which on a shared mesh is not the task's. So
    # the download runs in a subprocess.
    argv = [sys.executable, "-P", "-c", _DOWNLOAD, name, *patterns]
    done = subprocess.run(argv, env={**os.environ, **env}, capture_output=True, text=True)
    if done.returncode:
        raise OSError(done.stderr.strip())
    return Path(done.stdout.strip())
