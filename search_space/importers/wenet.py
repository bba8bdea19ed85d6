"""WeNet's training configs of a Conformer. They look like ESPnet's, but have other defaults."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, ClassVar, Self

from pydantic import model_validator

from branchsweep_base.errors import FieldError
from branchsweep_base.records import Count, CountOrZero, Positive
from search_space.importers.espnet_encoders import RATES
from search_space.importers.foreign import ForeignModel
from search_space.importers.options import On, Options, Unset, all_of, only, section
from search_space.specs.architecture import Depth, Width
from search_space.specs.layers import Kernel

_OWN_KEYS = ("dataset_conf", "collate_conf", "cmvn", "cmvn_file", "cmvn_conf", "input_dim")


def is_wenet(config: Mapping[str, Any]) -> bool:
    return "encoder" in config and any(key in config for key in _OWN_KEYS)


class _Conformer(Options):
    idle: ClassVar[tuple[str, ...]] = (
        *("*dropout_rate", "gradient_checkpointing", "use_sdpa", "positionwise_conv_kernel_size"),
        *("use_dynamic_left_chunk", "n_expert*"),
    )

    output_size: Width = 256
    attention_heads: Count = 4
    linear_units: Count = 2048
    num_blocks: Depth = 6
    input_layer: Annotated[str, only("linear", "conv2d", "conv2d6", "conv2d8")] = "conv2d"
    pos_enc_layer_type: Annotated[str, only("rel_pos", "abs_pos")] = "rel_pos"
    selfattention_layer_type: Annotated[str, only("rel_selfattn", "selfattn")] = "rel_selfattn"
    macaron_style: bool = True
    activation_type: Annotated[str, only("swish", "relu", "gelu")] = "swish"
    use_cnn_module: bool = True
    cnn_module_kernel: Kernel = 15
    cnn_module_norm: Annotated[str, only("batch_norm", "layer_norm")] = "batch_norm"
    causal: bool = False
    static_chunk_size: CountOrZero = 0
    use_dynamic_chunk: bool = False
    key_bias: bool = True
    conv_bias: bool = True
    norm_eps: Positive = 1e-5
    normalize_before: On = True
    query_bias: On = True
    value_bias: On = True
    mlp_bias: On = True
    concat_after: Annotated[bool, only(False)] = False
    layer_norm_type: Annotated[str, only("layer_norm")] = "layer_norm"
    mlp_type: Annotated[str, only("position_wise_feed_forward")] = "position_wise_feed_forward"
    n_kv_head: Unset = None
    head_dim: Unset = None

    @model_validator(mode="after")
    def _check_positions(self) -> Self:
        kind, positions = self.selfattention_layer_type, self.pos_enc_layer_type
        if (positions == "rel_pos") != (kind == "rel_selfattn"):
            message = f"'{kind}' does not go with pos_enc_layer_type '{positions}'"
            raise FieldError(("selfattention_layer_type",), message)
        return self


class _Fbank(Options):
    idle: ClassVar[tuple[str, ...]] = ("dither",)

    num_mel_bins: Count = 23
    frame_length: Positive = 25  # Milliseconds.
    frame_shift: Positive = 10
    window_type: Annotated[str, only("povey")] = "povey"


class _Resampling(Options):
    resample_rate: Count = 16_000


class _Dataset(Options):
    idle: ClassVar[tuple[str, ...]] = ("*",)  # Dozens set up batching and augmentation.

    feats_type: Annotated[str, only("fbank")] = "fbank"
    fbank_conf: _Fbank
    resample_conf: _Resampling = _Resampling()


class _Config(Options):
    idle: ClassVar[tuple[str, ...]] = ("*",)

    encoder: Annotated[str | None, only("conformer")]
    dataset_conf: _Dataset
    frontend: Unset = None
    cmvn: Annotated[str | None, only("global_cmvn", None)] = None
    cmvn_file: str | None = None


class WenetModel(ForeignModel):
    def read_options(self) -> None:
        read = partial(section, self.document, "encoder_conf", _Conformer)
        is_conformer = self.document.data["encoder"] == "conformer"
        all_of(partial(self.document.validate, _Config), *[read] * is_conformer)
        self.config, self.encoder = self.document.validate(_Config), read()
        if self.encoder.pos_enc_layer_type == "rel_pos":
            self.notes.append(
                "WeNet's rel_pos scores a key by its place in the utterance. This has our relative "
                "attention, with the same parameters, which scores it by its offset."
            )
        if not {"cmvn", "cmvn_file"} & self.document.data.keys():
            self.notes.append("The config sets no cmvn. It is taken as global, as recipes add it.")
        if (self.encoder.causal or self.encoder.use_dynamic_chunk) and not self._chunk_frames:
            self.notes.append(
                "It is imported as an encoder of whole utterances, with centred convolutions. To "
                "make it stream, set chunk_frames, such as 16."
            )
        elif self.encoder.static_chunk_size and not self.encoder.causal:
            self.notes.append("Its convolutions become causal, as those of our chunks are.")

    @property
    def _chunk_frames(self) -> int | None:
        return None if self.encoder.use_dynamic_chunk else self.encoder.static_chunk_size or None

    def describe(self) -> dict[str, Any]:
        conf, is_relative = self.encoder, self.encoder.pos_enc_layer_type == "rel_pos"
        layer = {
            "block": "conformer",
            "attention": "relative" if is_relative else "absolute",
            "heads": conf.attention_heads,
            "key_bias": conf.key_bias,
            "units": conf.linear_units,
            "activation": conf.activation_type,
            "macaron": conf.macaron_style,
            "convolution": conf.use_cnn_module,
            "kernel": conf.cnn_module_kernel,
            "conv_norm": conf.cnn_module_norm.removesuffix("_norm"),
            "conv_bias": conf.conv_bias,
        }
        stem = {"kind": "conv2d", "rate": RATES.get(conf.input_layer)}
        return {
            "width": conf.output_size,
            "frontend": self._frontend(),
            "stem": "linear" if conf.input_layer == "linear" else stem,
            "positions": "none" if is_relative else "sinusoidal",
            "layers": [layer] * conf.num_blocks,
            "norm_eps": conf.norm_eps,
            "chunk_frames": self._chunk_frames,
        }

    def _frontend(self) -> dict[str, Any]:
        config, data = self.config, self.document.data
        fbank, rate = (
            config.dataset_conf.fbank_conf,
            config.dataset_conf.resample_conf.resample_rate,
        )
        window = int(rate * fbank.frame_length / 1000)
        is_off = {"cmvn", "cmvn_file"} & data.keys() and not (config.cmvn or config.cmvn_file)
        return {
            "kind": "kaldi",
            "sample_rate": rate,
            "bins": fbank.num_mel_bins,
            "window_samples": window,
            "hop_samples": int(rate * fbank.frame_shift / 1000),
            "fft_samples": 2 ** (window - 1).bit_length(),
            "normalization": "none" if is_off else "global",
        }
