"""Model folders, which hold all that transcription needs and nothing that runs as code."""

import json
import os
from pathlib import Path

import safetensors.torch

from search_space.inputs.errors import InputError
from search_space.specs.files import load_architecture, save_architecture
from search_space.storage import replacing, write_text
from trainers.data.tokens import Tokens
from trainers.models.recognizer import Recognizer

FORMAT = 1


def save_model(model: Recognizer, folder: Path, *, normalize_text: bool) -> None:
    """Save a model that still has all its branches. The file that marks a model comes last."""
    save_architecture(model.architecture, folder / "architecture.yaml")
    weights = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    with replacing(folder / "weights.safetensors") as scratch:
        scratch.write_bytes(safetensors.torch.save(weights))
    settings = {"format": FORMAT, "normalize_text": normalize_text, "tokens": model.tokens.symbols}
    write_text(folder / "model.json", json.dumps(settings, ensure_ascii=False))


def load_model(folder: str | os.PathLike[str]) -> Recognizer:
    """Load a trained model onto the CPU, in the mode that its architecture file names."""
    folder = Path(folder)
    if not (folder / "model.json").is_file():
        raise InputError(f"{folder}: not a model folder (it has no model.json)")
    settings = json.loads((folder / "model.json").read_bytes())
    if settings["format"] > FORMAT:
        raise InputError(f"{folder}: saved by a newer release. Upgrade Branchsweep.")
    architecture = load_architecture(folder / "architecture.yaml")
    model = Recognizer(architecture, Tokens(tuple(settings["tokens"])))
    model.load_state_dict(safetensors.torch.load_file(folder / "weights.safetensors"))
    return model.in_mode(architecture.mode)
