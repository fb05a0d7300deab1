"""Ranking by meaning, with a sentence-embedding model in ONNX format. It needs the `embeddings` extra."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from codemode._util.locks import fork_safe_lock
from codemode.catalogue.words import spaced
from codemode.errors import ConfigError
from codemode.registry.tools import ToolSpec

try:
    import huggingface_hub
    import numpy as np
    import onnxruntime
    from tokenizers import Tokenizer
except ImportError as error:
    raise ConfigError(f"embedding_model needs {error.name}; install Codemode with its `embeddings` extra") from None

_MAX_TOKENS = 128
_MAX_TEXT = 2000
_TOOLS_A_TURN = 64  # Between turns, other searches and forks get the lock.
_THREADS = min(os.cpu_count() or 1, 8)

_lock = fork_safe_lock()
_models: dict[str, "_Model"] = {}


def rank(model_name: str, specs: Sequence[ToolSpec], query: str, limit: int) -> list[str]:
    """The names of these tools, the closest to the query first. Each tool is embedded once, on first sight."""
    with _lock:
        model = _models.get(model_name) or _models.setdefault(model_name, _Model(model_name))
        wanted = model.embed(query)
    vectors = [
        v for start in range(0, len(specs), _TOOLS_A_TURN) for v in model.of(specs[start : start + _TOOLS_A_TURN])
    ]
    closeness = np.array(vectors).reshape(len(specs), len(wanted)) @ wanted
    return [specs[place].name for place in np.argsort(-closeness, kind="stable")[:limit]]


class _Model:
    def __init__(self, name: str) -> None:
        self._vectors: WeakKeyDictionary[ToolSpec, Any] = WeakKeyDictionary()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # The runtime's own threads wouldn't survive a fork.
        try:
            weights, vocabulary = _files(name)
            self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
            self._tokenizer = Tokenizer.from_file(vocabulary)
        except Exception as error:  # The three libraries share no narrower class.
            raise ConfigError(
                f"embedding_model {name!r} can't be loaded. It must be a folder or a Hugging Face repository with "
                f"tokenizer.json and onnx/model.onnx, such as Xenova/all-MiniLM-L6-v2: {error}"
            ) from error
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_MAX_TOKENS)
        self._inputs = [node.name for node in self._session.get_inputs()]

    def of(self, specs: Sequence[ToolSpec]) -> list[Any]:
        with _lock:
            if new := [spec for spec in specs if spec not in self._vectors]:
                texts = [f"{spaced(spec.name)}: {spec.description}" for spec in new]
                with ThreadPoolExecutor(_THREADS, "codemode-embedding") as pool:
                    self._vectors.update(zip(new, pool.map(self.embed, texts), strict=True))
            return [self._vectors[spec] for spec in specs]

    def embed(self, text: str) -> Any:
        """The mean of the tokens' vectors, of length 1."""
        tokens = self._tokenizer.encode(text[:_MAX_TEXT].encode(errors="replace").decode())
        known = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
        output = self._session.run(None, {name: np.array([known[name]], np.int64) for name in self._inputs})[0][0]
        vector = np.atleast_2d(output).mean(axis=0)
        return vector / (np.linalg.norm(vector) or 1)


def _files(name: str) -> tuple[str, str]:
    folder = Path(name).expanduser()
    if folder.is_dir():
        weights = folder / "model.onnx" if (folder / "model.onnx").exists() else folder / "onnx" / "model.onnx"
        return str(weights), str(folder / "tokenizer.json")
    if folder.is_absolute() or name.startswith("."):
        raise FileNotFoundError("there is no such folder")
    download = huggingface_hub.hf_hub_download
    return download(name, "onnx/model.onnx"), download(name, "tokenizer.json")
