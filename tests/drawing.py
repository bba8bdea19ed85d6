"""Random architectures, with inputs and weights for them."""

import torch
from hypothesis import strategies as st

from branchsweep import build_encoder, load_architecture
from search_space.specs.layers import BLOCKS, LINEAR_ATTENTIONS
from search_space.specs.stems import STEMS

BUILT_IN = list(BLOCKS)
FIELDS = {
    "attention": ["relative", "absolute", "fastformer", "summary", "legacy_relative"],
    "downsample": [1, 1, 2, 4, 8],
    "heads": [1, 2, 4],
    "head_size": [None, 3, 8],
    "kernel": [1, 3, 31],
    "merge_kernel": [3, 7],
    "expansion": [0.7, 2, 4],
    "ff_expansion": [1, 3],
    "branch_dropout": [0.0, 0.5],
    "conv_norm": ["batch", "layer"],
    "norm": ["pre", "post"],
    **dict.fromkeys(
        ["key_bias", "merge_projection", "macaron", "linear_bias", "conv_bias"], (True, False)
    ),
    **dict.fromkeys(["self_attention", "feed_forward", "convolution"], (True, False)),
}


@st.composite
def architectures(draw, streaming=False):
    def pick(*options):
        return draw(st.sampled_from(options))

    def layer():
        block = pick(*BUILT_IN)
        keys = [key for key in FIELDS if key in BLOCKS[block].model_fields]
        fields = {"block": block} | {key: pick(*FIELDS[key]) for key in keys}
        if fields.get("attention") in LINEAR_ATTENTIONS:
            fields["head_size"] = None
        if streaming and fields.get("attention") == "legacy_relative":
            fields["attention"] = "relative"
        if not (fields.get("self_attention", True) or fields.get("convolution")):
            fields["feed_forward"] = True
        return fields

    stem = {"kind": pick(*STEMS), "rate": pick(2, 4, 6, 8), "channels": pick(None, 3, 10)}
    if stem["kind"] == "conv2d":
        stem |= {"padded": pick(False, True), "rate": pick(1, 2, 4, 6, 8)}
    if stem["kind"] == "conv1d_relu":
        stem["rate"] = pick(1, 2, 3)
    if stem["kind"] == "linear":
        stem = {"kind": "linear", "activation": pick("none", "relu")}
    if stem["kind"] == "wav2vec2":
        stem |= {"norm": pick("group", "layer"), "conv_bias": pick(True, False), "channels": 6}
        inner = len(STEMS["wav2vec2"](rate=stem["rate"]).windows) - 1
        stem["inner_channels"] = pick(None, [3, 7, 4, 5, 8, 3, 6, 4][:inner])
    convolutional = {"kind": "convolutional", "kernel": pick(4, 5), "groups": 2}
    flags = ["scale_input", "input_norm", "final_norm", "mask_embedding"]
    chunks, layers = {}, [layer() for _ in range(pick(1, 2, 3))]
    if streaming:
        unit = max(one["downsample"] for one in layers)
        chunks["chunk_frames"] = unit * pick(1, 3, 4)
        chunks["left_context_frames"] = pick(None, 0, 2 * unit, 5 * unit)
        if stem["kind"] == "wav2vec2":
            stem["norm"] = "layer"
            chunks["frontend"] = {"kind": "waveform", "normalization": "global"}
    spec = load_architecture(
        {
            **chunks,
            "width": pick(8, 12, 20),
            "stem": stem,
            "positions": pick(
                "none", "sinusoidal", {"kind": "whisper", "frames": 9}, convolutional
            ),
            "layers": layers,
            **{flag: pick(True, False) for flag in flags},
        }
    )
    return spec.replace(mode=pick(*spec.modes))


def noise(spec, batch, steps):
    """Random input, `steps` hundredths of a second long."""
    waveform = spec.stem.takes_waveform
    return torch.randn(batch, steps * 160) if waveform else torch.randn(batch, steps, 80)


def shaken(spec):
    """Fresh weights can hide a leak: the cgMLP's convolution, for one, starts at zero."""
    torch.manual_seed(0)
    encoder = build_encoder(spec)
    for weight in encoder.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return encoder
