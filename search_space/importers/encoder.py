"""Importing an encoder: choosing the importer for a config, and loading the weights."""

from collections.abc import Callable
from pathlib import Path

from branchsweep_base.document import Document
from branchsweep_base.errors import InputError, warn
from search_space.importers.checkpoints import Checkpoint
from search_space.importers.espnet import EspnetModel
from search_space.importers.foreign import ForeignModel
from search_space.importers.nemo import NemoModel, is_nemo
from search_space.importers.options import refusal
from search_space.importers.parakeet import ParakeetModel
from search_space.importers.sources import ModelSource, PathLike, weights_in
from search_space.importers.wav2vec2 import Wav2vec2Model
from search_space.importers.wenet import WenetModel, is_wenet
from search_space.importers.whisper import WhisperModel
from search_space.modules.encoder import Encoder

_TRANSFORMERS: dict[str, Callable[[Document], ForeignModel]] = {
    "whisper": WhisperModel,
    "wav2vec2": Wav2vec2Model,
    "parakeet_encoder": ParakeetModel,
    "parakeet_ctc": ParakeetModel,
    "parakeet_rnnt": ParakeetModel,
    "parakeet_tdt": ParakeetModel,
}


def _choose_importer(document: Document) -> ForeignModel:
    if "model_type" in document.data:
        kind = str(document.data["model_type"])
        if kind not in _TRANSFORMERS:
            raise InputError(document.locate(("model_type",), refusal(kind, *_TRANSFORMERS)))
        return _TRANSFORMERS[kind](document)
    if is_nemo(document.data):
        return NemoModel(document)
    if is_wenet(document.data):
        return WenetModel(document)
    if "encoder" in document.data:
        return EspnetModel(document)
    raise InputError(
        f"{document.source}: expected a config of ESPnet, WeNet or NeMo, which sets 'encoder', or "
        "a transformers config, which sets 'model_type'"
    )


def open_config(config_path: PathLike) -> ForeignModel:
    """Read a model's config, and none of its weights."""
    return _choose_importer(ModelSource.find(config_path).config())


def open_model(
    config_path: PathLike, weights_path: PathLike | None = None
) -> tuple[ForeignModel, Checkpoint | None]:
    """Read a config and its weights, if any. Weights are fetched only for a supported config."""
    source = ModelSource.find(config_path)
    model = _choose_importer(source.config())
    if weights_path is None:
        weights = source.weights()
        if weights is None and source.path.is_dir():
            warn(f"{config_path} holds no weights under a standard name, so none are imported")
    else:
        given = Path(weights_path)
        weights = weights_in(given) if given.is_dir() else given
        if weights is None:
            raise InputError(f"{given}: holds no weights under a standard name. Name the file.")
    if weights:
        model.weight_names()  # Some toolkits' are refused.
    return model, Checkpoint.read(weights) if weights else None


def import_encoder(config_path: PathLike, weights_path: PathLike | None = None) -> Encoder:
    """Build, in eval mode, the encoder of an ESPnet or transformers model.

    `config_path` is a config file, a model's folder or its name on the Hugging Face hub. The last
    two bring their own weights. A config file without `weights_path` gives fresh ones. The encoder
    takes normalised features, as the original does. Raises `InputError` for an option that cannot
    be reproduced, and for weights that do not match the config.
    """
    model, checkpoint = open_model(config_path, weights_path)
    encoder = Encoder(model.architecture)
    if checkpoint:
        checkpoint.load_encoder(encoder, model)
    return encoder.eval()
