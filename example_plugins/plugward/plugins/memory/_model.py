"""An embedding model with ONNX weights, from a folder or from Hugging Face. All of this blocks."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

from plugward.sdk import ConfigError

Vector = NDArray[np.float32]

_TOKENIZER = "tokenizer.json"
_POOLING = "1_Pooling/config.json"
_WEIGHTS = ("onnx/model.onnx", "model.onnx")
_MAX_TOKENS = 512


class Model:
    def __init__(self, folder: Path) -> None:
        if not _is_model(folder):
            raise FileNotFoundError(f"{folder} must hold {_TOKENIZER} and {' or '.join(_WEIGHTS)}")
        weights, pooling = _weights(folder)[0], folder / _POOLING
        self.id = _fingerprint(folder / _TOKENIZER, pooling, *weights.parent.glob("model.onnx*"))
        """Changes with the files, whatever they are called."""
        settings = json.loads(pooling.read_bytes()) if pooling.exists() else {}
        self._by_first_token = settings.get("pooling_mode_cls_token") is True

        tokenizer = Tokenizer.from_file(folder / _TOKENIZER)
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=_MAX_TOKENS)
        self._tokenizer = tokenizer.compile()
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the other cores are the host's
        self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        outputs = [each.name for each in self._session.get_outputs()]
        self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]

    def embed(self, text: str) -> Vector:
        """A vector of length 1. On one core, a batch would only add padding."""
        tokens = self._tokenizer.encode(text.encode(errors="ignore").decode())
        columns = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        feed = {name: np.array([columns[name]], np.int64) for name in self._inputs}
        [[states]] = self._session.run([self._output], feed)
        if states.ndim == 2:  # one for each token
            states = states[0] if self._by_first_token else states.mean(axis=0)
        return np.asarray(states / (np.linalg.norm(states) or 1), np.float32)


def load(source: str | Path) -> Model:
    """`source` is a folder, or a name on Hugging Face."""
    try:
        model = Model(source if isinstance(source, Path) else _downloaded(source))
        model.embed("A model for another task fails here, and not halfway through a run.")
    except Exception as error:  # the three libraries share no class of error
        raise ConfigError(
            f"the embedding model {source} cannot be used: {error}", code="model_unusable"
        ) from error
    return model


def _downloaded(name: str) -> Path:
    """A copy in the cache is used without asking, so a start needs no network."""
    wanted = [_TOKENIZER, _POOLING, *(f"{weights}*" for weights in _WEIGHTS)]
    with suppress(FileNotFoundError):
        cached = Path(snapshot_download(name, allow_patterns=wanted, local_files_only=True))
        if _is_model(cached):
            return cached
    return Path(snapshot_download(name, allow_patterns=wanted))


def _weights(folder: Path) -> list[Path]:
    return [folder / name for name in _WEIGHTS if (folder / name).is_file()]


def _is_model(folder: Path) -> bool:
    return bool(_weights(folder)) and (folder / _TOKENIZER).is_file()


def _fingerprint(*paths: Path) -> str:
    whole = hashlib.sha256()
    for path in sorted(filter(Path.exists, paths), key=lambda path: path.name):
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()[:16]
