"""Model folders, which hold all that transcription needs and nothing that runs as code."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import nn

from branchsweep_base.errors import InputError
from branchsweep_base.storage import atomic_write, digest, write_text
from search_space.specs.files import dump_architecture, load_architecture
from trainers.data.pieces import Pieces
from trainers.data.text import FIRST_RULES, TextRules
from trainers.data.tokens import Tokens, Words
from trainers.models.backbone import Backbone
from trainers.models.recognizer import Recognizer

FORMAT = 2  # Format 1 has no `text`, and was scored by the first rules.
# The last two are only in a model with a head, and one with SentencePiece.
MODEL_FILES = ("architecture.yaml", "weights.safetensors", "model.json", "tokens.model")
_RECOGNIZER_PARTS = ("normalizer", "encoder", "head")  # Any other is only for training.
_SETTINGS: dict[str, type] = {
    "normalize_text": bool,
    "longest_seconds": float,
    "token_kind": str,
    "whole_symbols": tuple,
    "tokens": tuple,
}


def save_weights(model: Backbone, folder: Path, parts: Sequence[str] | None = None) -> None:
    """Save a model that still has all its branches, and its architecture."""
    write_text(folder / "architecture.yaml", dump_architecture(model.architecture))
    weights = {
        name: tensor.cpu().contiguous()
        for name, tensor in model.state_dict().items()
        if parts is None or name.split(".")[0] in parts
    }
    with atomic_write(folder / "weights.safetensors") as scratch:
        scratch.write_bytes(safetensors.torch.save(weights))


def save_model(model: Recognizer, folder: Path, *, normalize_text: bool) -> None:
    """Save a recogniser. `model.json`, which marks a model with a head, is written last."""
    save_weights(model, folder, _RECOGNIZER_PARTS)
    tokens = model.tokens
    if isinstance(tokens, Pieces):
        with atomic_write(folder / "tokens.model") as scratch:
            scratch.write_bytes(tokens.model)
    settings = {
        "format": FORMAT,
        "normalize_text": normalize_text,
        "text": model.text_rules.model_dump(),
        "longest_seconds": model.longest_seconds,
        "token_kind": tokens.kind,
        "whole_symbols": tokens.whole,
        "tokens": tokens.symbols,
    }
    if not normalize_text:
        settings["as_written"] = True  # Tells it from an early import: see `_is_early_import`.
    write_text(folder / "model.json", json.dumps(settings, ensure_ascii=False))


def identify_model(folder: Path, key: str) -> str:
    """Return a name that changes with a model's content, and not with where it is.

    `key` is the setting that names the folder, for the error if that holds no model.
    """
    weights = folder / "weights.safetensors"
    if not weights.is_file():
        raise InputError(
            f"{key}: {folder} is not a model folder with weights. `branchsweep import` makes one "
            "of a published model."
        )
    spec = load_architecture(folder)
    with weights.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    return f"{spec.name} ({digest([spec.id, checksum])})"


def load_model(folder: str | os.PathLike[str]) -> Recognizer:
    """Load a trained model onto the CPU, in the mode that its architecture file names."""
    model = _load_recognizer(Path(folder))
    return model.in_mode(model.architecture.mode)


def load_all_branches(folder: Path) -> Backbone:
    """Load a model with every branch, whatever its mode, or an encoder without a head."""
    if not _is_headless(folder):
        return _load_recognizer(folder).eval()
    model = Backbone(load_architecture(folder).replace(head=None))
    load_weights(model, folder, ["normalizer", "encoder"])
    return model.eval()


def _load_recognizer(folder: Path) -> Recognizer:
    tokens = load_tokens(folder)
    model = Recognizer(load_architecture(folder), tokens)
    load_weights(model, folder, _RECOGNIZER_PARTS)
    settings = read_settings(folder)
    model.longest_seconds = settings["longest_seconds"]
    model.normalizes_text = settings["normalize_text"]
    model.text_rules = settings["text"]
    return model


def _is_headless(folder: Path) -> bool:
    present = all(
        (folder / name).is_file() for name in ("architecture.yaml", "weights.safetensors")
    )
    return present and not (folder / "model.json").is_file()


def load_weights(model: nn.Module, folder: Path, parts: Sequence[str]) -> None:
    path = folder / "weights.safetensors"
    try:
        stored = safetensors.torch.load_file(path)
        chosen = {name: tensor for name, tensor in stored.items() if name.split(".")[0] in parts}
        nn.ModuleDict({part: getattr(model, part) for part in parts}).load_state_dict(chosen)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: missing or damaged ({error}). Copy it again.") from error
    except RuntimeError as error:
        raise InputError(f"{path}: does not match architecture.yaml. {error}") from error


def read_settings(folder: Path) -> dict[str, Any]:
    """Return `model.json`, whose `normalize_text`, `text` and `whole_symbols` govern scoring."""
    path = folder / "model.json"
    if not path.is_file():
        if _is_headless(folder):
            raise InputError(
                f"{folder}: an encoder without a head (it has no model.json), so it "
                "cannot transcribe yet. Set train.init to this folder to start training from it."
            )
        raise InputError(f"{folder}: not a model folder (it has no model.json)")
    try:
        settings = json.loads(path.read_bytes())
        if settings["format"] <= FORMAT:
            checked = {key: kind(settings[key]) for key, kind in _SETTINGS.items()}
            checked["normalize_text"] |= _is_early_import(settings | checked)
            rules = TextRules(**settings["text"]) if settings["format"] > 1 else FIRST_RULES
            return settings | checked | {"text": rules}
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: damaged ({error}). Copy it again.") from error
    raise InputError(f"{folder}: saved by a newer release. Upgrade Branchsweep.")


def _is_early_import(settings: dict[str, Any]) -> bool:
    """Whether `import` wrote these settings, when it still turned `normalize_text` off.

    A model that was trained on text as written has it off too. But a training sorts its characters
    and has no longer token outside `whole_symbols`, so other tokens must have been imported.
    """
    if "as_written" in settings or settings["token_kind"] != Tokens.kind:
        return False
    tokens = settings["tokens"]
    return not settings["whole_symbols"] and tokens != Tokens.learn(tokens).symbols


def load_tokens(folder: Path) -> Tokens:
    settings = read_settings(folder)
    whole = settings["whole_symbols"]
    if settings["token_kind"] == Pieces.kind:
        return Pieces.read(folder / "tokens.model", whole)
    if settings["token_kind"] == Words.kind:
        return Words(settings["tokens"], whole)
    return Tokens(settings["tokens"], whole)
