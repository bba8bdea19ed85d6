"""ESPnet's `encoder_conf`, for each encoder that we reproduce. Defaults are release 202511's."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from branchsweep_base.errors import FieldError, warn
from branchsweep_base.records import Count, Probability, as_list
from search_space.importers.options import Off, On, Options, only, refusal
from search_space.specs.architecture import Depth, Width
from search_space.specs.layers import Kernel

RATES = {"conv2d1": 1, "conv2d2": 2, "conv2d": 4, "conv2d6": 6, "conv2d8": 8}
_STEMS = {name: {"kind": "conv2d", "rate": rate} for name, rate in RATES.items()}
_STEMS |= {f"conv1d{rate}": {"kind": "conv1d_relu", "rate": rate} for rate in (1, 2, 3)}
_STEMS |= {"linear": {"kind": "linear"}}
ATTENTIONS = {"rel_selfattn": "relative", "selfattn": "absolute", "fast_selfattn": "fastformer"}
ATTENTIONS |= {"legacy_rel_selfattn": "legacy_relative"}
MERGES = {
    "concat": "parallel_concat",
    "learned_ave": "parallel_weighted",
    "fixed_ave": "parallel_fixed",
}

_Activation = Annotated[str, only("swish", "relu", "gelu")]
_Linear = Annotated[str, only("linear")]
# One value for all the layers, or a list with one for each.
_Probabilities = Annotated[tuple[Probability, ...], BeforeValidator(as_list)]
_Weights = Annotated[tuple[Annotated[float, Field(ge=0, le=1)], ...], BeforeValidator(as_list)]

Fields = dict[str, Any]


class EncoderConf(Options):
    idle: ClassVar[tuple[str, ...]] = (
        "dropout_rate",
        "positional_dropout_rate",
        "attention_dropout_rate",
        "use_flash_attn",
        "gradient_checkpoint_layers",
        "padding_idx",  # Of the `embed` input layer.
        "positionwise_conv_kernel_size",  # Of convolutional feed-forwards.
        "interctc_layer_idx",  # Without conditioning, only a loss reads these layers.
    )

    output_size: Width = 256
    attention_heads: Count = 4
    num_blocks: Depth
    input_layer: Annotated[str | None, only(*_STEMS)] = "conv2d"
    pos_enc_layer_type: Annotated[str, only("rel_pos", "legacy_rel_pos", "abs_pos")] = "rel_pos"
    max_pos_emb_len: Count = 5000  # Only legacy positions depend on it.
    qk_norm: Off = False

    @model_validator(mode="wrap")
    @classmethod
    def _check_sizes(cls, data: Any, validate: Any) -> Self:
        conf = validate(data)
        for name, value in conf:
            listed = isinstance(value, tuple) and isinstance((data or {}).get(name), list)
            if listed and len(value) != conf.num_blocks:
                raise FieldError((name,), f"has {len(value)} values for {conf.num_blocks} blocks")
        return conf

    def layer(self, index: int) -> Fields:
        raise NotImplementedError

    def describe(self) -> Fields:
        return {
            "width": self.output_size,
            "stem": _STEMS[str(self.input_layer)],
            "positions": "sinusoidal" if self.pos_enc_layer_type == "abs_pos" else "none",
            "layers": [self.layer(index) for index in range(self.num_blocks)],
        }


def _for_layer(values: tuple[float, ...], index: int) -> float:
    return values[index % len(values)]


class _ChoiceOfAttention(EncoderConf):
    attention_key: ClassVar[str] = "attention_layer_type"

    rel_pos_type: Annotated[str, only("latest", "legacy")] = "latest"
    zero_triu: Off = False

    @model_validator(mode="after")
    def _check_positions(self) -> Self:
        is_legacy = self.rel_pos_type == "legacy"
        expected = {"rel_pos": "legacy_relative" if is_legacy else "relative"}
        expected |= {"legacy_rel_pos": "legacy_relative" if is_legacy else ""}
        kind, positions = self.attention["attention"], self.pos_enc_layer_type
        if kind != expected.get(positions, kind.removesuffix("relative")):
            name = getattr(self, self.attention_key)
            message = f"'{name}' does not go with pos_enc_layer_type '{positions}'"
            raise FieldError(
                (self.attention_key,), f"{message} and rel_pos_type '{self.rel_pos_type}'"
            )
        if kind == "legacy_relative" and self.max_pos_emb_len != 5000:
            message = f"with legacy positions, {refusal(self.max_pos_emb_len, 5000)}"
            raise FieldError(("max_pos_emb_len",), message)
        return self

    @property
    def attention(self) -> Fields:
        kind = ATTENTIONS[getattr(self, self.attention_key)]
        if kind == "relative" and self.rel_pos_type == "legacy":
            kind = "legacy_relative"
        return {"attention": kind, "heads": self.attention_heads}


class _WithCgmlp(_ChoiceOfAttention):
    num_blocks: Depth = 12
    attention_layer_type: Annotated[str, only(*ATTENTIONS)] = "rel_selfattn"
    cgmlp_linear_units: Annotated[Count, Field(multiple_of=2)] = 2048
    cgmlp_conv_kernel: Kernel = 31
    use_linear_after_conv: Off = False
    gate_activation: Annotated[str, only("identity")] = "identity"

    @property
    def cgmlp(self) -> Fields:
        return {"units": self.cgmlp_linear_units, "kernel": self.cgmlp_conv_kernel}


class BranchformerConf(_WithCgmlp):
    use_attn: bool = True
    use_cgmlp: bool = True
    merge_method: Annotated[str, only(*MERGES)] = "concat"
    cgmlp_weight: _Weights = (0.5,)
    attn_branch_drop_rate: _Probabilities = (0.0,)
    stochastic_depth_rate: _Probabilities = (0.0,)

    @model_validator(mode="after")
    def _check_branches(self) -> Self:
        if not (self.use_attn or self.use_cgmlp):
            raise FieldError(("use_cgmlp",), f"with use_attn off, {refusal(False, True)}")
        weighted = self.use_attn and self.use_cgmlp and self.merge_method == "learned_ave"
        if any(self.attn_branch_drop_rate) and not weighted:
            warn("attn_branch_drop_rate is not imported: ESPnet applies it under learned_ave only")
        return self

    def layer(self, index: int) -> Fields:
        shared = {"stochastic_depth": _for_layer(self.stochastic_depth_rate, index)}
        attention = shared | self.attention | {"block": "attention"}
        cgmlp = shared | self.cgmlp | {"block": "cgmlp"}
        if not (self.use_attn and self.use_cgmlp):
            return attention if self.use_attn else cgmlp
        both = attention | cgmlp | {"block": MERGES[self.merge_method]}
        if self.merge_method == "learned_ave":  # ESPnet drops the branch under no other merge.
            return both | {"branch_dropout": _for_layer(self.attn_branch_drop_rate, index)}
        if self.merge_method == "fixed_ave":
            weight = _for_layer(self.cgmlp_weight, index)
            if weight in (0, 1):
                return (cgmlp if weight else attention) | {"merge_projection": True}
            return both | {"cgmlp_weight": weight}
        return both


class EBranchformerConf(_WithCgmlp):
    use_ffn: bool = False
    macaron_ffn: bool = False
    ffn_activation_type: _Activation = "swish"
    linear_units: Count = 2048
    positionwise_layer_type: _Linear = "linear"
    merge_conv_kernel: Kernel = 3
    layer_drop_rate: Probability = 0.0
    interctc_use_conditioning: Off = False

    def layer(self, index: int) -> Fields:
        feed_forward = {
            "ff_units": self.linear_units,
            "activation": self.ffn_activation_type,
            "macaron": self.macaron_ffn,
        }
        return {
            "block": "e_branchformer",
            **self.attention,
            **self.cgmlp,
            **(feed_forward if self.use_ffn else {"feed_forward": False}),
            "merge_kernel": self.merge_conv_kernel,
            "layer_drop": self.layer_drop_rate,
        }


class _WithFeedForward(EncoderConf):
    num_blocks: Depth = 6
    linear_units: Count = 2048
    positionwise_layer_type: _Linear = "linear"
    concat_after: Off = False
    layer_drop_rate: Probability = 0.0
    interctc_use_conditioning: Off = False


class ConformerConf(_WithFeedForward, _ChoiceOfAttention):
    attention_key: ClassVar[str] = "selfattention_layer_type"

    rel_pos_type: Annotated[str, only("latest", "legacy")] = "legacy"
    selfattention_layer_type: Annotated[
        str, only("rel_selfattn", "legacy_rel_selfattn", "selfattn")
    ] = "rel_selfattn"
    normalize_before: On = True
    macaron_style: bool = False
    activation_type: _Activation = "swish"
    use_cnn_module: bool = True
    cnn_module_kernel: Kernel = 31
    stochastic_depth_rate: _Probabilities = (0.0,)
    ctc_trim: Off = False

    def layer(self, index: int) -> Fields:
        return {
            "block": "conformer",
            **self.attention,
            "units": self.linear_units,
            "kernel": self.cnn_module_kernel,
            "activation": self.activation_type,
            "macaron": self.macaron_style,
            "convolution": self.use_cnn_module,
            "stochastic_depth": _for_layer(self.stochastic_depth_rate, index),
            "layer_drop": self.layer_drop_rate,
        }


class TransformerConf(_WithFeedForward):
    pos_enc_layer_type: Annotated[str, only("abs_pos")] = "abs_pos"
    normalize_before: bool = True

    def layer(self, index: int) -> Fields:
        return {
            "block": "transformer",
            "attention": "absolute",
            "heads": self.attention_heads,
            "units": self.linear_units,
            "norm": "pre" if self.normalize_before else "post",
            "layer_drop": self.layer_drop_rate,
        }

    def describe(self) -> Fields:
        fields = super().describe() | {"final_norm": self.normalize_before}
        if self.input_layer == "linear":
            fields["stem"] = {"kind": "linear", "activation": "relu"}
        return fields


ENCODERS: dict[str, type[EncoderConf]] = {
    "branchformer": BranchformerConf,
    "e_branchformer": EBranchformerConf,
    "conformer": ConformerConf,
    "transformer": TransformerConf,
}
