"""Finding a model's files, from the path of its config, its folder, or its name on the hub."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from branchsweep_base.document import Document
from branchsweep_base.errors import InputError

PathLike = str | os.PathLike[str]

_CONFIGS = ("config.json", "config.yaml", "model_config.yaml", "train.yaml")
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "weights.safetensors",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
# Repositories often hold the same weights in several formats. The first that exists is fetched.
_HUB_WEIGHTS = (
    ["model.safetensors", "model-*.safetensors", "model.safetensors.index.json"],
    ["pytorch_model.bin", "pytorch_model-*.bin", "pytorch_model.bin.index.json"],
)
_HUB_SETTINGS = ["*config.json", "vocab.json", "added_tokens.json", "tokenizer.json"]


def read_json(path: Path) -> Document:
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON: {error}") from error
    if not isinstance(data, dict):
        raise InputError(f"{path}: expected a JSON object")
    return Document(str(path), data, path.absolute().parent)


def _first_file(folder: Path, names: Iterable[str]) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _download(name: str, patterns: list[str]) -> Path:
    try:
        from huggingface_hub import snapshot_download
    except ModuleNotFoundError:
        raise InputError(
            f"{name}: no such file or folder. To fetch a model of that name from the Hugging Face "
            "hub, run: pip install huggingface_hub"
        ) from None
    try:
        return Path(snapshot_download(name, allow_patterns=patterns))
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{name}: no such file or folder, and the Hugging Face hub gave no model of that name "
            f"({reason})"
        ) from error


def _is_hub_name(text: str) -> bool:
    """Whether the text has the form `owner/name` and does not look like a mistyped path."""
    path = Path(text)
    local = path.exists() or path.parent.exists() or path.suffix in (".json", ".yaml", ".yml")
    return not local and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text) is not None


@dataclass(frozen=True)
class ModelSource:
    """Where a model is: a config file, or a folder or hub name, which has the weights too."""

    path: Path
    hub_name: str | None = None

    @classmethod
    def find(cls, given: PathLike) -> "ModelSource":
        text = os.fspath(given)
        if _is_hub_name(text):
            return cls(_download(text, _HUB_SETTINGS), text)
        return cls(Path(text))

    def config(self) -> Document:
        path = _first_file(self.path, _CONFIGS) if self.path.is_dir() else self.path
        if path is None:
            raise InputError(f"{self.hub_name or self.path}: has no {' or '.join(_CONFIGS)}")
        return read_json(path) if path.suffix == ".json" else Document.read(path)

    def weights(self) -> Path | None:
        if self.hub_name is None:
            return weights_in(self.path) if self.path.is_dir() else None
        fetched = (weights_in(_download(self.hub_name, names)) for names in _HUB_WEIGHTS)
        return next(filter(None, fetched), None)


def weights_in(folder: Path) -> Path | None:
    return _first_file(folder, _WEIGHTS)
