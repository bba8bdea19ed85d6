"""NeMo's configs of a Conformer or FastConformer, for training or as saved with a model."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from branchsweep_base.errors import FieldError, InputError
from branchsweep_base.records import Count, Positive, Probability
from search_space.importers.foreign import ForeignModel
from search_space.importers.options import Off, On, Options, Unset, all_of, only, refusal, section
from search_space.specs.architecture import Depth, Width
from search_space.specs.layers import Kernel

_REFERENCE = re.compile(r"\$\{([\w.]+)\}")
_MOST_STEPS = 10  # From one reference to another.
_NORMALIZATIONS = {"per_feature": "utterance_unbiased", "NA": "none", None: "none"}
_Class = Annotated[str, BeforeValidator(lambda target: str(target).rpartition(".")[2])]


def is_nemo(config: Mapping[str, Any]) -> bool:
    model = config["model"] if isinstance(config.get("model"), Mapping) else config
    return isinstance(model.get("encoder"), Mapping) and "_target_" in model["encoder"]


def _resolved(value: Any, root: Mapping[str, Any], steps: int = _MOST_STEPS) -> Any:
    """Follow a reference such as `${model.preprocessor.features}`. One that leads nowhere stays."""
    if not (steps and isinstance(value, str) and (found := _REFERENCE.fullmatch(value))):
        return value
    target: Any = root
    for key in found[1].split("."):
        if not isinstance(target, Mapping) or key not in target:
            return value
        target = target[key]
    return _resolved(target, root, steps - 1)


def _first_context(sizes: Any) -> Any:
    """Of several contexts that a model is trained with, the first is the one it runs with."""
    return sizes[0] if isinstance(sizes, list) and sizes and isinstance(sizes[0], list) else sizes


class _Encoder(Options):
    idle: ClassVar[tuple[str, ...]] = (
        *("dropout*", "pos_emb_max_len", "use_pytorch_sdpa*", "sync_max_audio_length"),
        *("subsampling_conv_chunking_factor", "reduction_*", "att_context_probs"),
        *("_target_", "global_tokens_spacing", "global_attn_separate"),
    )

    target: Annotated[_Class, only("ConformerEncoder")] = Field(alias="_target_")
    feat_in: Count
    n_layers: Depth
    d_model: Width
    feat_out: int = -1
    subsampling: Annotated[str | None, only("striding", "dw_striding")] = "striding"
    subsampling_factor: Annotated[int, only(2, 4, 8)] = 4
    subsampling_conv_channels: int = -1
    causal_downsampling: bool = False
    ff_expansion_factor: Count = 4
    self_attention_model: Annotated[str, only("rel_pos", "abs_pos")] = "rel_pos"
    n_heads: Count = 4
    att_context_size: Annotated[tuple[int, int] | None, BeforeValidator(_first_context)] = None
    att_context_style: Annotated[str, only("regular", "chunked_limited")] = "regular"
    xscaling: bool = True
    conv_kernel_size: Kernel = 31
    conv_norm_type: Annotated[str, only("batch_norm", "layer_norm")] = "batch_norm"
    conv_context_size: Annotated[Any, only(None, "causal")] = None
    use_bias: bool = True
    stochastic_depth_drop_prob: Probability = 0.0
    stochastic_depth_mode: Annotated[str, only("linear", "uniform")] = "linear"
    stochastic_depth_start_layer: Count = 1
    untie_biases: On = True
    conv_context_style: Annotated[str, only("regular")] = "regular"
    global_tokens: Annotated[int, only(0)] = 0
    reduction: Unset = None
    att_chunk_context_size: Unset = None

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.feat_out > 0 and self.feat_out != self.d_model:
            raise FieldError(("feat_out",), refusal(self.feat_out, -1))
        if self.att_context_size not in (None, (-1, -1)) and not self.chunk_frames:
            raise FieldError(
                ("att_context_size",), "a limited context needs the style chunked_limited"
            )
        if self.conv_context_size and not self.chunk_frames:
            raise FieldError(("conv_context_size",), "causal convolutions need chunked attention")
        return self

    @property
    def chunk_frames(self) -> int | None:
        _, right = self.att_context_size or (-1, -1)
        return right + 1 if self.att_context_style == "chunked_limited" and right >= 0 else None

    def skip_probability(self, index: int) -> float:
        first, chance = self.stochastic_depth_start_layer, self.stochastic_depth_drop_prob
        if index < first:
            return 0.0
        share = (index + 1 - first) / (self.n_layers - first)
        return round(chance * share, 6) if self.stochastic_depth_mode == "linear" else chance


class _Preprocessor(Options):
    idle: ClassVar[tuple[str, ...]] = (
        *("_target_", "dither", "pad_to", "pad_value", "nb_*", "rng", "stft_*"),
    )

    target: Annotated[_Class, only("AudioToMelSpectrogramPreprocessor")] = Field(alias="_target_")
    sample_rate: Count = 16_000
    window_size: Positive | None = 0.02
    window_stride: Positive | None = 0.01
    n_window_size: Count | None = None
    n_window_stride: Count | None = None
    n_fft: Count | None = None
    features: Count = 64
    lowfreq: float = 0
    highfreq: Positive | None = None
    normalize: Annotated[str | None, only(*_NORMALIZATIONS)] = "per_feature"
    preemph: float | None = 0.97
    log_zero_guard_type: Annotated[str, only("add", "clamp")] = "add"
    log_zero_guard_value: float = 2**-24
    window: Annotated[str | None, only("hann")] = "hann"
    log: On = True
    frame_splicing: Annotated[int, only(1)] = 1
    mag_power: Annotated[float, only(2.0)] = 2.0
    mel_norm: Annotated[str | None, only("slaney")] = "slaney"
    exact_pad: Off = False
    use_torchaudio: Off = False

    @model_validator(mode="after")
    def _check_guard(self) -> Self:
        usual = 1e-10 if self.is_espnets else 2**-24
        if abs(self.log_zero_guard_value / usual - 1) > 1e-3:
            raise FieldError(("log_zero_guard_value",), refusal(self.log_zero_guard_value, usual))
        if self.is_espnets and self.preemph:
            raise FieldError(("log_zero_guard_type",), f"with preemph, {refusal('clamp', 'add')}")
        return self

    @property
    def is_espnets(self) -> bool:
        """Whether it takes the log as our `log_mel` does, which is how that is exported."""
        return self.log_zero_guard_type == "clamp"

    def describe(self) -> dict[str, Any]:
        rate = self.sample_rate
        window = self.n_window_size or int((self.window_size or 0) * rate)
        kind = {"kind": "parakeet", "preemphasis": self.preemph or 0.0}
        return ({"kind": "log_mel"} if self.is_espnets else kind) | {
            "sample_rate": rate,
            "bins": self.features,
            "window_samples": window,
            "hop_samples": self.n_window_stride or int((self.window_stride or 0) * rate),
            "fft_samples": self.n_fft or 2 ** (window - 1).bit_length(),
            "min_hz": self.lowfreq,
            "max_hz": self.highfreq,
            "normalization": _NORMALIZATIONS[self.normalize],
        }


class NemoModel(ForeignModel):
    def read_options(self) -> None:
        root, prefix = self.document.data, "model." * ("encoder" not in self.document.data)
        model = root["model"] if prefix else root
        for key in "encoder", "preprocessor":
            if isinstance(model.get(key), Mapping):
                model[key] = {name: _resolved(value, root) for name, value in model[key].items()}
        encoder = partial(section, self.document, f"{prefix}encoder", _Encoder)
        preprocessor = partial(section, self.document, f"{prefix}preprocessor", _Preprocessor)
        all_of(encoder, preprocessor)
        self.encoder, self.preprocessor = encoder(), preprocessor()
        if self.encoder.causal_downsampling:
            self.notes.append(
                "NeMo's causal stem pads the frequencies too, so its projection is a little wider."
            )
        if self.encoder.chunk_frames and not self.encoder.conv_context_size:
            self.notes.append("Its convolutions become causal, as those of our chunks are.")
        if self.preprocessor.is_espnets:
            self.notes.append("NeMo's log-mel has a symmetric window, and silence beyond the ends.")

    def describe(self) -> dict[str, Any]:
        conf, is_relative = self.encoder, self.encoder.self_attention_model == "rel_pos"
        if conf.feat_in != self.preprocessor.features:
            message = f"encoder.feat_in, {conf.feat_in}, differs from preprocessor.features"
            raise InputError(f"{self.document.source}: {message}")
        layer = {
            "block": "conformer",
            "attention": "relative" if is_relative else "absolute",
            "heads": conf.n_heads,
            "expansion": conf.ff_expansion_factor,
            "kernel": conf.conv_kernel_size,
            "conv_norm": conf.conv_norm_type.removesuffix("_norm"),
            "linear_bias": conf.use_bias,
            "conv_bias": conf.use_bias,
        }
        stem: dict[str, Any] = {"kind": "conv2d", "padded": True}
        stem = {"kind": "separable"} if conf.subsampling == "dw_striding" else stem
        channels, (left, _) = conf.subsampling_conv_channels, conf.att_context_size or (-1, -1)
        return {
            "width": conf.d_model,
            "frontend": self.preprocessor.describe(),
            "stem": stem
            | {"rate": conf.subsampling_factor, "channels": None if channels < 0 else channels},
            "positions": "none" if is_relative else "sinusoidal",
            "layers": [
                layer | {"stochastic_depth": conf.skip_probability(i)} for i in range(conf.n_layers)
            ],
            "scale_input": conf.xscaling,
            "final_norm": False,
            "norm_eps": 1e-5,
            "chunk_frames": conf.chunk_frames,
            "left_context_frames": left if conf.chunk_frames and left >= 0 else None,
        }
