"""Turning another toolkit's model into an architecture file or a model folder."""

import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from branchsweep_base.errors import InputError
from branchsweep_base.outputs import check_new
from search_space.importers.checkpoints import Checkpoint
from search_space.importers.encoder import open_config, open_model
from search_space.importers.foreign import ForeignModel, HeadNotReproducible
from search_space.importers.sources import PathLike
from search_space.modules.encoder import Encoder
from search_space.specs.architecture import Architecture
from search_space.specs.files import save_architecture
from search_space.specs.head import Head
from trainers.data.tokens import Tokens
from trainers.models.backbone import Backbone
from trainers.models.folder import save_model, save_weights
from trainers.models.normalizer import Normalizer
from trainers.models.recognizer import Recognizer


@dataclass(frozen=True)
class Imported:
    """What was written. The architecture has a head only if the folder can transcribe."""

    out: Path
    architecture: Architecture
    has_weights: bool
    left_behind: dict[str, int]  # Parts of the checkpoint, and how many numbers each holds.
    notes: tuple[str, ...]


def import_model(source: PathLike, out: PathLike, weights: PathLike | None = None) -> Imported:
    """Write a model folder, or an architecture file if there are no weights or `out` is YAML.

    A folder without a CTC head has no model.json: it can start a training but not transcribe.
    `out` must be new or an empty folder. Nothing is left there on failure.
    """
    out = Path(out)
    check_new(out, folder=True)
    if out.suffix not in (".yaml", ".yml"):
        model, checkpoint = open_model(source, weights)
    elif weights is None:
        model, checkpoint = open_config(source), None
    else:
        raise InputError(f"{out}: a YAML file cannot hold weights. Name a folder instead.")
    try:
        if checkpoint is None:
            save_architecture(model.architecture, out)
            return Imported(out, model.architecture, False, {}, tuple(model.notes))
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".import-", dir=out.parent) as scratch:
            architecture = _write_folder(model, checkpoint, Path(scratch) / "model")
            (Path(scratch) / "model").replace(out)
    except OSError as error:
        raise InputError(f"{out}: cannot be written ({error.strerror})") from error
    return Imported(out, architecture, True, _left_behind(model, checkpoint), tuple(model.notes))


def _write_folder(model: ForeignModel, checkpoint: Checkpoint, folder: Path) -> Architecture:
    architecture = model.architecture
    try:
        tokens, projection = _ctc_head(model, checkpoint)
    except HeadNotReproducible as reason:
        model.notes.append(f"No CTC head was imported: {reason}.")
        backbone = Backbone(architecture)
        _load_backbone(backbone.normalizer, backbone.encoder, model, checkpoint)
        save_weights(backbone, folder)
        return architecture
    recognizer = Recognizer(architecture.replace(head=Head(tokens=len(tokens))), tokens)
    _load_backbone(recognizer.normalizer, recognizer.encoder, model, checkpoint)
    recognizer.head.output.load_state_dict(projection)
    # The head writes the case and punctuation of its own training text, which scoring removes.
    save_model(recognizer, folder, normalize_text=True)
    return recognizer.architecture


def _load_backbone(
    normalizer: Normalizer, encoder: Encoder, model: ForeignModel, checkpoint: Checkpoint
) -> None:
    checkpoint.load_encoder(encoder, model)
    normalizer.load_state_dict(normalizer.state_dict() | model.statistics(checkpoint.tensors))


def _ctc_head(model: ForeignModel, checkpoint: Checkpoint) -> tuple[Tokens, dict[str, Tensor]]:
    """Return the tokens and the projection, reordered so that the blank comes first."""
    names = [f"{model.ctc_projection}.{part}" for part in ("weight", "bias")]
    if not any(name in checkpoint.tensors for name in names):
        raise HeadNotReproducible("the checkpoint has none")
    weight, bias = map(checkpoint.tensors.get, names)
    width = model.architecture.width
    # Parakeet's is a convolution with a kernel of 1.
    if (
        weight is None
        or bias is None
        or weight.shape not in ((*bias.shape, width), (*bias.shape, width, 1))
    ):
        message = f"{model.ctc_projection} is not a projection, with a bias, from width {width}"
        raise InputError(f"{checkpoint.path}: {message}")
    texts, blank = model.vocabulary(len(bias))
    others = [index for index in range(len(bias)) if index != blank]
    checkpoint.taken.update(names)
    projection = {"weight": weight.flatten(1)[[blank, *others]], "bias": bias[[blank, *others]]}
    return Tokens(("", *(texts[index] for index in others))), projection


def _left_behind(model: ForeignModel, checkpoint: Checkpoint) -> dict[str, int]:
    parts: Counter[str] = Counter()
    for name, tensor in checkpoint.tensors.items():
        if name not in checkpoint.taken and not name.startswith(model.rebuilt):
            parts[name.removeprefix("model.").partition(".")[0]] += tensor.numel()
    return dict(parts)
