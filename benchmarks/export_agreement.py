"""How closely exports agree with Branchsweep, at lengths other than the traced one.

python benchmarks/export_agreement.py                      # random weights, every built-in part
python benchmarks/export_agreement.py AUDIO_FOLDER MODEL...  # trained models, on real speech
"""

import runpy
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import torch
import yaml

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from exports import Transcriber, clips, import_espnet, saved_model
from helpers import read_audio

from branchsweep import export_model, load_model
from trainers.data.features import compute_features

FASTFORMER = {"block": "attention", "attention": "fastformer"}
CASES = [
    (
        {
            "stem": {"kind": "conv2d", "rate": 6},
            "frontend": {"kind": "whisper", "padded_seconds": 1},
            "positions": {"kind": "whisper", "frames": 20},
            "layers": [{"block": "transformer", "attention": "absolute"}, "e_branchformer"],
        },
        {"kind": "attention", "decoder": {"width": 8}},
    ),
    (
        {
            "stem": {"kind": "separable", "rate": 4},
            "frontend": {"kind": "parakeet"},
            "layers": ["parallel_fixed", FASTFORMER],
        },
        {"kind": "classifier"},
    ),
    (
        {
            "stem": {"kind": "wav2vec2", "rate": 4},
            "layers": [{"block": "parallel_concat", "branch_dropout": 0.5}, "cgmlp"],
            "mode": "cgmlp_only",
        },
        {"kind": "transducer"},
    ),
    (
        {
            "stem": {"kind": "conv1d", "rate": 8},
            "layers": ["parallel_weighted", "conformer"],
            **{"chunk_frames": 4, "left_context_frames": 6},
        },
        {"outputs_per_frame": 2},
    ),
]


def features_of(model, samples):
    features = compute_features(samples, model.architecture.frontend)
    return features[None], torch.tensor([len(features)])


def with_graphs(model, path, utterances):
    """The largest difference in frames from audio, and the transcripts of one padded batch."""
    transcriber, worst = Transcriber(path), 0.0
    for samples in utterances:
        ours, lengths = model.encode(*features_of(model, samples))
        theirs = transcriber.graphs["model"](samples[None].numpy(), np.array([len(samples)]))[-2]
        worst = max(worst, np.abs(theirs - ours[:, : int(lengths)].numpy()).max(initial=0))
    return worst, transcriber(utterances), list(map(model.transcribe, utterances))


def with_espnet(model, out, utterances):
    """The largest difference in frames from our features, and the transcripts from audio."""
    inference = import_espnet("bin.asr_inference")
    if (out / "branchsweep_adapter.py").exists():
        runpy.run_path(out / "branchsweep_adapter.py")
    options, worst = yaml.safe_load((out / "decode.yaml").read_text()), 0.0
    recognize = inference.Speech2Text(out / "config.yaml", out / "model.pth", **options)
    for samples in utterances:
        features, lengths = features_of(model, samples)
        inputs = model.normalizer(features, lengths), lengths
        difference = recognize.asr_model.encoder(*inputs)[0] - model.encoder(*inputs)[0]
        worst = max(worst, float(difference.abs().max()))
    theirs = [" ".join(recognize(samples)[0][0].split()) for samples in utterances]
    if options["beam_size"] > 1:
        greedy = sum(
            text == model.transcribe(u) for text, u in zip(theirs, utterances, strict=True)
        )
        print(f"ESPnet's beam search equals our greedy search on {greedy} of {len(theirs)}")
    return worst, theirs, [model.transcribe(one, beam=options["beam_size"]) for one in utterances]


@torch.no_grad()
def compare(folder, utterances, scratch):
    model = load_model(folder)
    spec = model.architecture
    for to, name in ("onnx", "m.onnx"), ("torch", "m.pt2"), ("espnet", "espnet"):
        if (to, spec.head.kind) == ("espnet", "classifier"):
            continue
        started = time.process_time()
        out = export_model(folder, to, scratch / name).out
        seconds = time.process_time() - started
        if to == "espnet":  # It raises on audio that is too short for a frame.
            worst, theirs, ours = with_espnet(model, out, [u for u in utterances if len(u) > 4000])
        else:
            worst, theirs, ours = with_graphs(model, out, utterances)
        same = sum(left == right for left, right in zip(theirs, ours, strict=True))
        print(
            f"{spec.name}, {spec.mode}, {spec.head.kind} | {to} | {seconds:.0f} s | {worst:.1e} | "
            f"{same} of {len(ours)} transcripts, {len(set(ours))} distinct",
            flush=True,
        )


def main():
    warnings.simplefilter("ignore", FutureWarning)
    if len(sys.argv) > 1:
        files = [f for f in sorted(Path(sys.argv[1]).rglob("*")) if f.is_file()][::4]
        speech = [read_audio(file, 16_000) for file in files]
    for case in sys.argv[2:] or CASES:
        with tempfile.TemporaryDirectory() as name:
            if isinstance(case, str):
                # Audio longer than a window is transcribed in pieces, which no export does.
                window = 16_000 * load_model(case).check_decoding(1, None)
                compare(case, [one for one in speech if len(one) <= window], Path(name))
            else:
                folder = saved_model(Path(name, "model"), {"width": 16} | case[0], **case[1])
                compare(folder, clips(0.05, 0.6, 1.3, 2.9), Path(name))


if __name__ == "__main__":
    main()
