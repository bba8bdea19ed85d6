"""Small models to export, and ESPnet's ASR task without its speech-synthesis dependencies."""

import importlib
import importlib.machinery
import importlib.util
import runpy
import sys

import torch
from helpers import ROOT, SPEECH, read_audio

from search_space.specs.files import load_architecture
from trainers.data.features import compute_features
from trainers.data.tokens import Tokens
from trainers.models.folder import save_model
from trainers.models.recognizer import Recognizer

Transcriber = runpy.run_path(ROOT / "examples" / "transcribe_exported.py")["Transcriber"]
LETTERS = Tokens.learn(["abc de"])
# A search's usual winner.
MIXED = {
    "width": 8,
    "stem": {"kind": "conv1d", "rate": 8},
    "layers": [{"block": "parallel_concat", "branch_dropout": 0.5}, "conformer"],
    "mode": "cgmlp_only",
}
U_SHAPED = {
    "width": 8,
    "layers": [
        {"block": "parallel_concat", "attention": "summary", "downsample": 2},
        {"block": "attention", "downsample": 8},
    ],
}
# What a cut of a parent may be.
CUT = {
    "width": 8,
    "positions": {"kind": "convolutional", "kernel": 4, "groups": 2},
    "stem": {"kind": "wav2vec2", "rate": 2, "channels": 6, "inner_channels": [3, 4, 5, 7, 8, 4]},
    "layers": [
        {"block": "transformer", "heads": 3, "head_size": 2, "feed_forward": False},
        {"block": "transformer", "norm": "post", "self_attention": False},
    ],
    "parent_layers": [0, 2],
}


def clips(*seconds):
    audio = read_audio(SPEECH / "audio" / "synthetic-adam.opus", 16_000, duration_seconds=4)
    return [audio[1000 * n :][: int(16_000 * length)] for n, length in enumerate(seconds)]


def saved_model(folder, architecture, tokens=LETTERS, shake=0.1, **head):
    """Random weights, with outputs that are as decided as a trained model's."""
    torch.manual_seed(0)
    spec = load_architecture(architecture | {"head": {"tokens": len(tokens)} | head})
    model = Recognizer(spec, tokens)
    model.normalizer.fit([compute_features(clips(4)[0], spec.frontend).numpy()])
    for name, tensor in model.state_dict().items():
        if not name.startswith("normalizer"):
            tensor += shake * torch.randn_like(tensor)
    model.head.output.weight.data *= 4
    save_model(model, folder, normalize_text=True)
    return folder


def import_espnet(name):
    """ESPnet imports these for phonemes and for cleaning text, and no export uses either.

    They are left empty, because importing the real g2p_en downloads data.
    """
    for unused in "g2p_en", "tacotron_cleaner", "tacotron_cleaner.cleaners":
        if unused not in sys.modules:
            spec = importlib.machinery.ModuleSpec(unused, None, is_package=True)
            sys.modules[unused] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"espnet2.{name}")
