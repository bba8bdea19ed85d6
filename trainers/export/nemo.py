"""The `nemo` format: a training config for NeMo's `ConformerEncoder`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from branchsweep_base.errors import InputError
from search_space.importers.stock import cut_keys
from search_space.specs.architecture import Architecture
from search_space.specs.frontend import LogMel, ParakeetLogMel, Spectrogram
from search_space.specs.head import Decoder
from search_space.specs.layers import ConformerLayer, Layer
from trainers.export.recipe import recipe_notes, recipe_of
from trainers.export.source import ExportSource
from trainers.jobs.recipe import Recipe

Fields = dict[str, Any]

_MODULES = "nemo.collections.asr.modules"
_REQUIRED = "???"  # Hydra asks for these on the command line.
_NORM_EPS = 1e-5
# For each stem, NeMo's nearest subsampling and how that differs.
_STEMS = {
    "separable": ("dw_striding", None),
    "conv2d": ("striding", "pads its convolutions, so its projection is a little wider"),
    "conv1d": ("dw_striding", "is 2-D and dearer than ours. Its 1-D stems fail in NeMo 3.0"),
}
_ATTENTIONS = {"relative": ("rel_pos", "none"), "absolute": ("abs_pos", "sinusoidal")}
_CARRIED = (
    *("lr", "weight_decay", "max_grad_norm", "dropout", "epochs", "spec_augment"),
    *("schedule", "warmup", "decay", "precision"),
)


def _unsupported_in_layer(layer: Layer, width: int) -> Iterator[str]:
    if not isinstance(layer, ConformerLayer):
        yield "not a conformer block"
        return
    yield from cut_keys(layer, width).values()
    if layer.attention in ("fastformer", "legacy_relative"):
        yield f"{layer.attention} attention"
    if layer.activation != "swish":
        yield f"activation {layer.activation}, not swish"
    yield from (f"{key} is off" for key in ("macaron", "convolution") if not getattr(layer, key))
    if layer.linear_bias != layer.conv_bias or (layer.linear_bias and not layer.key_bias):
        yield "some biases but not all"
    if layer.hidden_units(width) % width:
        yield f"{layer.hidden_units(width)} units are not a multiple of the width"


def _layer_keys(layer: ConformerLayer, width: int) -> Fields:
    """Return a layer's settings under NeMo's names. NeMo has one value of each for all layers."""
    return {
        "self_attention_model": _ATTENTIONS[layer.attention][0],
        "n_heads": layer.heads,
        "ff_expansion_factor": layer.hidden_units(width) // width,
        "conv_kernel_size": layer.kernel,
        "conv_norm_type": f"{layer.conv_norm}_norm",
        "use_bias": layer.linear_bias,
    }


def _unsupported(spec: Architecture) -> Iterator[str]:
    first: tuple[int, ConformerLayer] | None = None
    for index, layer in enumerate(spec.layers):
        reasons = list(_unsupported_in_layer(layer, spec.width))
        if not reasons and isinstance(layer, ConformerLayer):
            first = first or (index, layer)
            own, usual = _layer_keys(layer, spec.width), _layer_keys(first[1], spec.width)
            reasons = [
                f"{key} is {value}, but {usual[key]} in layer {first[0]}"
                for key, value in own.items()
                if value != usual[key]
            ]
        if reasons:
            yield f"layer {index} ({layer.block}): {'; '.join(reasons)}"
    if first and spec.positions.kind != _ATTENTIONS[first[1].attention][1]:
        yield f"positions: {spec.positions.kind}, with {first[1].attention} attention"
    if spec.stem.kind not in _STEMS or any(window.stride != 2 for window in spec.stem.windows):
        yield f"stem: {spec.stem.kind} at rate {spec.stem.rate}"
    if not isinstance(spec.frontend, LogMel | ParakeetLogMel):
        yield f"front end: {spec.frontend.kind}"
    if spec.input_norm:
        yield "input_norm: NeMo has no norm before the first layer"
    if spec.chunk_frames and (spec.left_context_frames or 0) % spec.chunk_frames:
        yield "left_context_frames: not a whole number of chunks"
    if spec.head and spec.head.kind not in ("ctc", "transducer"):
        yield f"head: {spec.head.kind}. --encoder-only gives a CTC config instead"


def _mean_skip_probability(spec: Architecture) -> float:
    return round(sum(layer.skip_probability for layer in spec.layers) / len(spec.layers), 6)


def _encoder(spec: Architecture, dropout: float) -> Fields:
    layer = spec.layers[0]
    assert isinstance(layer, ConformerLayer)
    keys = {
        "_target_": f"{_MODULES}.ConformerEncoder",
        "feat_in": spec.frontend.size,
        "n_layers": len(spec.layers),
        "d_model": spec.width,
        "subsampling": _STEMS[spec.stem.kind][0],
        "subsampling_factor": spec.stem.rate,
        "subsampling_conv_channels": spec.stem.channels or spec.width,
        "xscaling": spec.scale_input,
        **_layer_keys(layer, spec.width),
        **{"dropout": dropout, "dropout_pre_encoder": dropout},
        **{"dropout_emb": 0.0, "dropout_att": 0.0},
        "stochastic_depth_drop_prob": _mean_skip_probability(spec),
        "stochastic_depth_mode": "uniform",
    }
    if spec.chunk_frames:
        left = -1 if spec.left_context_frames is None else spec.left_context_frames
        keys |= {
            "att_context_style": "chunked_limited",
            "att_context_size": [left, spec.chunk_frames - 1],
            "conv_context_size": "causal",
            "causal_downsampling": True,
        }
    return keys


def _preprocessor(spec: Architecture) -> Fields:
    frontend = spec.frontend
    assert isinstance(frontend, Spectrogram)
    # A streaming model cannot wait for an utterance's statistics.
    plain = frontend.normalization == "none" or spec.chunk_frames
    keys = {
        "_target_": f"{_MODULES}.AudioToMelSpectrogramPreprocessor",
        "sample_rate": frontend.sample_rate,
        **{"window_size": None, "n_window_size": frontend.window_samples},
        **{"window_stride": None, "n_window_stride": frontend.hop_samples},
        **{"n_fft": frontend.fft_samples, "features": frontend.bins},
        **{"lowfreq": frontend.min_hz, "highfreq": frontend.max_hz},
        "normalize": "NA" if plain else "per_feature",
        **{"dither": 0.0, "pad_to": 0},
    }
    if isinstance(frontend, ParakeetLogMel):
        return keys | {"preemph": frontend.preemphasis or None}
    return keys | {"preemph": None, "log_zero_guard_type": "clamp", "log_zero_guard_value": 1e-10}


def _head(width: int, transducer: Decoder | None, dropout: float) -> Fields:
    """NeMo fills in the sizes that its tokenizer decides."""
    ctc = {"_target_": f"{_MODULES}.ConvASRDecoder", "feat_in": width}
    ctc_decoder = {"decoder": ctc | {"num_classes": -1, "vocabulary": []}}
    if transducer is None:
        return ctc_decoder
    hidden = transducer.width
    return {
        "model_defaults": {"enc_hidden": width, "pred_hidden": hidden, "joint_hidden": hidden},
        "decoder": {
            "_target_": f"{_MODULES}.StatelessTransducerDecoder",
            "context_size": transducer.context,
            "prednet": {"pred_hidden": hidden, "dropout": dropout},
        },
        "joint": {
            "_target_": f"{_MODULES}.RNNTJoint",
            "jointnet": {"joint_hidden": hidden, "activation": "relu", "dropout": 0.0},
        },
        "decoding": {"strategy": "greedy_batch", "greedy": {"max_symbols": 10}},
        "loss": {"loss_name": "default"},
        "aux_ctc": {"ctc_loss_weight": transducer.ctc_weight, **ctc_decoder},
    }


def _training(spec: Architecture, recipe: Recipe) -> Fields:
    masks, schedule = recipe.spec_augment, {"warmup_ratio": recipe.warmup, "min_lr": 0.0}
    if recipe.schedule == "linear":
        hold = round(1 - recipe.warmup - recipe.decay, 6)
        sched = {"name": "WarmupHoldAnnealLinear", "hold_ratio": hold, **schedule}
    else:
        sched = {"name": "InverseSquareRootAnnealing", **schedule}
    data = {"manifest_filepath": _REQUIRED, "sample_rate": spec.frontend.sample_rate}
    return {
        "spec_augment": {
            "_target_": f"{_MODULES}.SpectrogramAugmentation",
            "freq_masks": masks.frequency_masks,
            "freq_width": int(masks.frequency_share * spec.frontend.size),
            "time_masks": masks.time_masks,
            "time_width": masks.time_share,
        },
        "optim": {
            **{"name": "adamw", "lr": recipe.lr, "betas": [0.9, 0.98]},
            **{"weight_decay": recipe.weight_decay, "sched": sched},
        },
        "tokenizer": {"dir": _REQUIRED, "type": "bpe"},
        "train_ds": data | {"batch_size": 16, "shuffle": True},
        "validation_ds": data | {"batch_size": 16, "shuffle": False},
    }


def _differences(spec: Architecture) -> Iterator[str]:
    subsampling, difference = _STEMS[spec.stem.kind]
    if difference and not getattr(spec.stem, "padded", False):
        yield f"NeMo's nearest stem, {subsampling}, {difference}."
    if spec.chunk_frames:
        yield "NeMo's causal stem pads each convolution, where ours delays the input."
    if spec.final_norm:
        yield "NeMo has no final norm after the last layer's own."
    if spec.norm_eps != _NORM_EPS:
        yield f"NeMo's layer norms have an epsilon of {_NORM_EPS:g}, not {spec.norm_eps:g}."
    if isinstance(spec.frontend, LogMel):
        yield "NeMo's log-mel has a symmetric window, and silence beyond the ends."
    if (kind := spec.frontend.normalization) not in ("none", "utterance_unbiased"):
        theirs = "none" if spec.chunk_frames else "each utterance's mean and variance"
        yield f"NeMo's normalisation is {theirs}, in place of {kind}."
    if chance := _mean_skip_probability(spec):
        yield f"NeMo skips each layer but the first with chance {chance:g}, and rescales it."
    if spec.head and spec.head.decoder:
        yield "NeMo's stateless predictor joins its embeddings end to end, where ours sums them."
    if spec.head and spec.head.outputs_per_frame > 1:
        yield (
            f"NeMo's CTC layer has one output per frame, not {spec.head.outputs_per_frame}. Use "
            "subword tokens, so that transcripts fit."
        )


def write_nemo(source: ExportSource, out: Path) -> list[str]:
    """Write the config, and return notes: among them, each way in which NeMo's model differs."""
    spec = source.architecture
    if unsupported := list(_unsupported(spec)):
        header = f"{spec.name} is not a Conformer or FastConformer that NeMo can build:"
        advice = "--to espnet, onnx and torch take any architecture."
        raise InputError("\n".join([header, *(f"  {line}" for line in unsupported), advice]))
    recipe, transducer = recipe_of(spec), spec.head.decoder if spec.head else None
    config = {
        "name": f"branchsweep-{spec.id}",
        "model": {
            "sample_rate": spec.frontend.sample_rate,
            "preprocessor": _preprocessor(spec),
            "encoder": _encoder(spec, recipe.dropout),
            **_head(spec.width, transducer, recipe.dropout),
            **_training(spec, recipe),
        },
        "trainer": {
            "max_epochs": recipe.epochs,
            "gradient_clip_val": recipe.max_grad_norm,
            "precision": "bf16-mixed" if recipe.precision == "bfloat16" else 32,
            **{"logger": False, "enable_checkpointing": False},  # exp_manager adds its own.
        },
        "exp_manager": {
            "name": "${name}",
            "checkpoint_callback_params": {"monitor": "val_wer", "mode": "min"},
        },
    }
    kind = "EncDecHybridRNNTCTCBPEModel" if transducer else "EncDecCTCModelBPE"
    notes = [f"The config is for NeMo's {kind}. Give it the three values marked {_REQUIRED}."]
    if source.model:
        notes.append("The model's weights and tokens are not exported: NeMo trains afresh.")
    notes += [*_differences(spec), *recipe_notes(spec, "NeMo", _CARRIED)]
    comments = "".join(f"# {note}\n" for note in notes)
    out.write_text(comments + yaml.safe_dump(config, sort_keys=False), encoding="utf-8")
    return notes
