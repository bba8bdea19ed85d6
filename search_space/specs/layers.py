"""One spec per block. A spec has exactly the fields that affect its block, and gives its cost."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, SerializeAsAny, model_validator

from branchsweep_base.errors import FieldError
from branchsweep_base.records import Count, Positive, Probability, Record, one_of, pick_variant
from search_space.specs import branches, tally
from search_space.specs.chunks import Views
from search_space.specs.tally import Tally

DEFAULT_EXPANSION = 4.0
DOWNSAMPLINGS = (1, 2, 4, 8)
LINEAR_ATTENTIONS = ("fastformer", "summary")  # These pool over time, and have no attention map.


def _odd(kernel: int) -> int:
    if kernel % 2 == 0:
        raise ValueError(f"a kernel must be odd, so that it has a centre; got {kernel}")
    return kernel


def _even(units: int) -> int:
    if units % 2:
        raise ValueError(f"must be even, since one half gates the other; got {units}")
    return units


def hidden_size(units: int | None, expansion: float, width: int) -> int:
    return units or 2 * max(1, round(expansion * width / 2))


def _power_of_two(factor: int) -> int:
    if factor not in DOWNSAMPLINGS:
        raise ValueError(f"expected 1, 2, 4 or 8, got {factor}")
    return factor


_Attention = Literal["relative", "absolute", "fastformer", "summary", "legacy_relative"]
_Activation = Literal["relu", "gelu", "swish"]
_ConvNorm = Literal["batch", "layer"]
_NormPlace = Literal["pre", "post"]
Activation = Annotated[_Activation, one_of("activation", _Activation)]
AttentionKind = Annotated[_Attention, one_of("attention", _Attention)]
Expansion = Annotated[Positive, Field(le=1024)]
Kernel = Annotated[Count, AfterValidator(_odd)]
Downsample = Annotated[Count, AfterValidator(_power_of_two)]


class Layer(Record):
    """A layer is one block with its settings.

    A key that the layer's block lacks gives a warning, except that a `branch_dropout` above 0 is an
    error. A plugin's block has `block`, `layer_drop`, `downsample` and its constructor's keys.
    """

    symbol: ClassVar[str]  # Stands for the block in an architecture's short name.
    # Pairs of fields that give one size: as a multiple of the width, or else outright.
    size_fields: ClassVar[tuple[tuple[str, str], ...]] = ()

    block: str = Field(
        description="The kind of block: a built-in one, or one that a plugin has registered."
    )
    layer_drop: Probability = Field(
        0.0, description="The chance that a training step skips the layer."
    )
    downsample: Downsample = Field(
        1,
        exclude_if=lambda factor: factor == 1,
        description="How many times fewer frames than the stem's the layer works on: 1, 2, 4 or 8."
        "\n\n"
        "Neighbouring layers with one factor share the averaged frames. What they change in those "
        "is then added to every frame at the stem's rate, so the detail within a group of frames "
        "passes by, and the encoder's output is as long as before. This takes no weights. In short "
        "names, `M-MM/4-M` has two layers at a factor of 4. In a streaming encoder, the factor "
        "must divide `chunk_frames` and, if the layer has attention, `left_context_frames`.",
    )

    def cost(self, frames: int, width: int) -> Tally:
        """Count the layer on `frames` frames of its own rate."""
        raise NotImplementedError

    @property
    def frame_stride(self) -> int:
        """The number of the stem's frames for each of the layer's own."""
        return self.downsample

    def own_frames(self, frames: int) -> int:
        """Count the frames that the layer works on, given the stem's."""
        return -(-frames // self.frame_stride)

    def mixing_flops(self, views: Views, width: int) -> int:
        """Count the FLOPs that depend on how many frames each frame sees."""
        return 0

    @property
    def skip_probability(self) -> float:
        return self.layer_drop

    @property
    def width_divisor(self) -> int:
        return 1

    @property
    def attends(self) -> bool:
        """Whether it is a built-in block with an attention branch."""
        return False

    @property
    def needs_positions(self) -> bool:
        """Whether the layer's attention is blind to order unless positions are added."""
        return False

    @property
    def drops_attention(self) -> bool:
        """Whether the layer learns to work without attention, so that a mode can remove it."""
        return False

    @property
    def idle_fields(self) -> set[str]:
        """The fields that have no effect, given the values of the others."""
        return set()

    def without_attention(self) -> "Layer":
        raise ValueError(f"the {self.block} block has no attention branch to remove")

    def unregularized(self) -> "Layer":
        """Return a copy without the settings that act only in training. Its cost is the same."""
        fields = type(self).model_fields.keys()
        rates = fields & {"layer_drop", "stochastic_depth", "branch_dropout"}
        return self.model_copy(update=dict.fromkeys(rates, 0.0))

    def canonical(self, width: int) -> dict[str, Any]:
        """Return the fields that identify this layer, however its sizes are written."""
        fields = self.model_dump(exclude_defaults=True, exclude=self.idle_fields)
        fields["block"] = self.block
        for expansion, units in self.size_fields:
            size = hidden_size(
                fields.pop(units, None), fields.pop(expansion, DEFAULT_EXPANSION), width
            )
            if size != hidden_size(None, DEFAULT_EXPANSION, width):
                fields[units] = size
        return fields


class ResidualLayer(Layer):
    """A built-in block, whose branches are added to a residual stream."""

    stochastic_depth: Probability = Field(
        0.0,
        description="Like `layer_drop`, but when the layer runs in training its branches are "
        "scaled by 1/(1-p).",
    )

    @property
    def skip_probability(self) -> float:
        return 1 - (1 - self.layer_drop) * (1 - self.stochastic_depth)


class WithAttention(ResidualLayer):
    attention: AttentionKind = Field(
        "relative",
        description="The kind of attention: `relative` or `absolute` or, in linear time, "
        "`fastformer` or `summary`.\n\n"
        "`summary` is summary mixing (Parcollet et al., 2023). It combines each frame with the "
        "mean of a function of all frames. Its two functions of a frame are split into `heads` "
        "groups of channels, and it has no keys.\n\n"
        "`legacy_relative` is ESPnet's `rel_pos_type: legacy`, for its older models. Its scores "
        "depend on the utterance's length, so it cannot stream.",
    )
    heads: Count = Field(
        4,
        description="The number of attention heads. It must divide the width, unless `head_size` "
        "is given.",
    )
    head_size: Count | None = Field(
        None,
        exclude_if=lambda size: size is None,
        description="The number of channels in each head. By default the heads share the width "
        "between them. Those of `fastformer` and `summary` always do.",
    )
    key_bias: bool = Field(
        True, description="Whether attention's projection of the keys has a bias."
    )

    @model_validator(mode="after")
    def _check_head_size(self) -> Self:
        if self.head_size and self.attention in LINEAR_ATTENTIONS:
            message = f"{self.attention} attention's heads share the width. Remove this key."
            raise FieldError(("head_size",), message)
        return self

    @property
    def attends(self) -> bool:
        return True

    @property
    def width_divisor(self) -> int:
        return self.heads if self.attends and not self.head_size else 1

    def attention_channels(self, width: int) -> int:
        """Count the channels of all heads together."""
        return self.heads * self.head_size if self.head_size else width

    def canonical(self, width: int) -> dict[str, Any]:
        fields = super().canonical(width)
        if self.attention_channels(width) == width:
            fields.pop("head_size", None)
        if self.attention == "summary":
            fields.pop("key_bias", None)
        return fields

    @property
    def needs_positions(self) -> bool:
        return self.attends and not self.attention.endswith("relative")

    def attention_cost(self, frames: int, width: int, *, bias: bool = True) -> Tally:
        if self.attention == "fastformer":
            return branches.fastformer(frames, width, self.heads, key_bias=self.key_bias, bias=bias)
        if self.attention == "summary":
            return branches.summary_mixing(frames, width, self.heads, bias=bias)
        offsets = {"relative": 2 * frames - 1, "legacy_relative": frames}.get(self.attention)
        return branches.attention(
            frames,
            width,
            self.heads,
            self.attention_channels(width),
            offsets=offsets,
            key_bias=self.key_bias,
            bias=bias,
        )

    def mixing_flops(self, views: Views, width: int) -> int:
        if not self.attends:
            return 0
        if self.attention == "fastformer":
            return 2 * branches.pooling(views, width)
        if self.attention == "summary":
            return branches.pooling(views, width) + tally.linear(len(views), width, width).flops
        relative, inner = self.attention == "relative", self.attention_channels(width)
        return branches.attention_mixing(views, width, inner, relative=relative)


class WithHiddenUnits(ResidualLayer):
    """A block that has a hidden size, in its cgMLP or its feed-forward."""

    size_fields: ClassVar[tuple[tuple[str, str], ...]] = (("expansion", "units"),)

    expansion: Expansion = Field(
        DEFAULT_EXPANSION,
        description="The hidden size of the cgMLP, or of the feed-forward in a block without one, "
        "as a multiple of the width. The size is rounded to an even number.",
    )
    units: Count | None = Field(
        None,
        description="The hidden size as a number of units. It wins over `expansion`, and the same "
        "size gives the same id either way. A cgMLP's must be even.",
    )

    def hidden_units(self, width: int) -> int:
        return hidden_size(self.units, self.expansion, width)


class WithCgmlp(WithHiddenUnits):
    units: Annotated[Count, AfterValidator(_even)] | None = None
    kernel: Kernel = Field(
        31, description="The kernel size of the cgMLP's depthwise convolution. It must be odd."
    )

    def cgmlp_cost(self, frames: int, width: int) -> Tally:
        return branches.cgmlp(frames, width, self.hidden_units(width), self.kernel)


class AttentionLayer(WithAttention):
    """A Branchformer layer with its attention branch alone."""

    symbol: ClassVar[str] = "A"

    block: Literal["attention"] = "attention"
    merge_projection: bool = Field(
        False, description="Whether a square projection follows the lone branch."
    )

    def cost(self, frames: int, width: int) -> Tally:
        merge = tally.linear(frames, width, width) * self.merge_projection
        return self.attention_cost(frames, width) + merge + tally.norm(frames, width)


class CgmlpLayer(WithCgmlp):
    """A Branchformer layer with its cgMLP branch alone."""

    symbol: ClassVar[str] = "M"

    block: Literal["cgmlp"] = "cgmlp"
    merge_projection: bool = Field(
        False, description="Whether a square projection follows the lone branch."
    )

    def cost(self, frames: int, width: int) -> Tally:
        merge = tally.linear(frames, width, width) * self.merge_projection
        return self.cgmlp_cost(frames, width) + merge + tally.norm(frames, width)


class ParallelLayer(WithCgmlp, WithAttention):
    """A Branchformer layer (Peng et al., 2022), with attention beside a cgMLP."""

    branch_dropout: Probability = Field(
        0.0,
        description="The chance that a training step skips the attention branch, drawn for each "
        "layer and batch.\n\n"
        "Nothing is rescaled. In the weighted and fixed merges, the cgMLP then gets weight 1. In "
        "the concat merge, attention's half of the input is zero, so only the cgMLP's half of the "
        "projection applies. ESPnet ignores the rate for that merge, but here it takes effect.\n\n"
        "Its purpose is to let the model also run without attention, rather than to improve the "
        "model that has both branches. Such a model is scored in the modes `full` and "
        "`cgmlp_only`, and each is a point with its own error rate and costs.",
    )

    def merge_cost(self, frames: int, width: int) -> Tally:
        raise NotImplementedError

    def cost(self, frames: int, width: int) -> Tally:
        both = self.attention_cost(frames, width) + self.cgmlp_cost(frames, width)
        return both + self.merge_cost(frames, width) + tally.norm(frames, width)

    @property
    def drops_attention(self) -> bool:
        return self.branch_dropout > 0

    def without_attention(self) -> Layer:
        """Return the cgMLP layer that remains. Every merge reduces to one square projection."""
        shared = self.model_dump(include=set(WithCgmlp.model_fields) - {"block"})
        return CgmlpLayer(**shared, merge_projection=True)


class ConcatLayer(ParallelLayer):
    """A Branchformer layer whose attention and cgMLP branches are concatenated and projected."""

    symbol: ClassVar[str] = "P"

    block: Literal["parallel_concat"] = "parallel_concat"

    def merge_cost(self, frames: int, width: int) -> Tally:
        return tally.linear(frames, 2 * width, width)


class WeightedLayer(ParallelLayer):
    """A Branchformer layer that averages its branches, with weights pooled from each utterance."""

    symbol: ClassVar[str] = "W"

    block: Literal["parallel_weighted"] = "parallel_weighted"

    def merge_cost(self, frames: int, width: int) -> Tally:
        return branches.branch_score(frames, width) * 2 + tally.linear(frames, width, width)

    def mixing_flops(self, views: Views, width: int) -> int:
        scores = branches.pooling(views, width) + tally.linear(len(views), width, 1).flops
        return super().mixing_flops(views, width) + 2 * scores


class FixedLayer(ParallelLayer):
    """A Branchformer layer that averages its branches with a fixed weight."""

    symbol: ClassVar[str] = "F"

    block: Literal["parallel_fixed"] = "parallel_fixed"
    cgmlp_weight: Annotated[float, Field(gt=0, lt=1)] = Field(
        0.5,
        description="The cgMLP's share of the average. For a share of 0 or 1, use the `attention` "
        "or the `cgmlp` block with `merge_projection`.",
    )

    def merge_cost(self, frames: int, width: int) -> Tally:
        return tally.linear(frames, width, width)


class SequentialLayer(WithHiddenUnits, WithAttention):
    """A block whose attention and feed-forward follow each other, so that either can go."""

    self_attention: bool = Field(
        True, exclude_if=bool, description="Whether the layer has its attention."
    )
    feed_forward: bool = Field(
        True, exclude_if=bool, description="Whether the layer has any feed-forward."
    )

    @property
    def attends(self) -> bool:
        return self.self_attention

    @property
    def idle_fields(self) -> set[str]:
        idle = set() if self.self_attention else {"attention", "heads", "head_size", "key_bias"}
        return idle if self.feed_forward else idle | {"expansion", "units", "macaron"}


class ConformerLayer(SequentialLayer):
    """A Conformer layer (Gulati et al., 2020)."""

    symbol: ClassVar[str] = "C"

    block: Literal["conformer"] = "conformer"
    kernel: Kernel = Field(
        31,
        description="The kernel size of the convolution module's depthwise convolution. It must be "
        "odd.",
    )
    conv_norm: Annotated[_ConvNorm, one_of("norm", _ConvNorm)] = Field(
        "batch", description="The norm in the convolution module: `batch` or `layer`."
    )
    activation: Activation = Field(
        "swish", description="The activation function: `relu`, `gelu` or `swish`."
    )
    macaron: bool = Field(
        True,
        description="Whether there are two half-weighted feed-forwards, rather than one whole one.",
    )
    linear_bias: bool = Field(
        True, description="Whether the projections of attention and the feed-forwards have biases."
    )
    conv_bias: bool = Field(True, description="Whether the convolution module has biases.")
    convolution: bool = Field(
        True,
        exclude_if=bool,
        description="Whether the layer has its convolution module, and the norm at its end.",
    )

    @model_validator(mode="after")
    def _check_branches(self) -> Self:
        if not (self.convolution or self.self_attention or self.feed_forward):
            raise FieldError(
                ("convolution",), "without the other two, nothing is left of the layer"
            )
        return self

    @property
    def idle_fields(self) -> set[str]:
        idle = super().idle_fields | (set() if self.linear_bias else {"key_bias"})
        return idle if self.convolution else idle | {"kernel", "conv_norm", "conv_bias"}

    def cost(self, frames: int, width: int) -> Tally:
        units = self.hidden_units(width)
        feed_forward = branches.feed_forward(frames, width, units, bias=self.linear_bias)
        mixing = self.attention_cost(frames, width, bias=self.linear_bias) * self.self_attention
        if self.convolution:
            mixing += branches.convolution(frames, width, self.kernel, bias=self.conv_bias)
            mixing += tally.norm(frames, width)
        return feed_forward * ((1 + self.macaron) * self.feed_forward) + mixing


class TransformerLayer(SequentialLayer):
    """A Transformer layer (Vaswani et al., 2017)."""

    symbol: ClassVar[str] = "T"

    block: Literal["transformer"] = "transformer"
    norm: Annotated[_NormPlace, one_of("norm", _NormPlace)] = Field(
        "pre",
        description="`pre` puts a norm before each branch, and `post` after each residual sum. "
        "A `post` norm stays when its branch is left out.",
    )
    activation: Activation = Field(
        "relu", description="The activation function: `relu`, `gelu` or `swish`."
    )

    @model_validator(mode="after")
    def _check_branches(self) -> Self:
        if not (self.self_attention or self.feed_forward):
            raise FieldError(
                ("feed_forward",), "without attention too, nothing is left of the layer"
            )
        return self

    @property
    def idle_fields(self) -> set[str]:
        return super().idle_fields | (set() if self.feed_forward else {"activation"})

    def cost(self, frames: int, width: int) -> Tally:
        lone_norm = tally.norm(frames, width) * (self.norm == "post")
        attention = self.attention_cost(frames, width) if self.self_attention else lone_norm
        if not self.feed_forward:
            return attention + lone_norm
        return attention + branches.feed_forward(frames, width, self.hidden_units(width))


class EBranchformerLayer(WithCgmlp, WithAttention):
    """An E-Branchformer layer (Kim et al., 2022)."""

    symbol: ClassVar[str] = "E"
    size_fields: ClassVar[tuple[tuple[str, str], ...]] = (
        ("expansion", "units"),
        ("ff_expansion", "ff_units"),
    )

    block: Literal["e_branchformer"] = "e_branchformer"
    merge_kernel: Kernel = Field(
        31,
        description="The kernel size of the convolution that merges the branches. It must be odd.",
    )
    ff_expansion: Expansion = Field(
        DEFAULT_EXPANSION,
        description="The hidden size of the feed-forwards, as a multiple of the width.",
    )
    ff_units: Count | None = Field(
        None,
        description="The hidden size of the feed-forwards, as a number of units. It wins over "
        "`ff_expansion`.",
    )
    activation: Activation = Field(
        "swish", description="The activation function: `relu`, `gelu` or `swish`."
    )
    macaron: bool = Field(
        True,
        description="Whether there are two half-weighted feed-forwards, rather than one whole one.",
    )
    feed_forward: bool = Field(True, description="Whether the layer has any feed-forward.")

    @property
    def idle_fields(self) -> set[str]:
        return set() if self.feed_forward else {"ff_expansion", "ff_units", "activation", "macaron"}

    def feed_forward_units(self, width: int) -> int:
        return hidden_size(self.ff_units, self.ff_expansion, width)

    def cost(self, frames: int, width: int) -> Tally:
        feed_forward = branches.feed_forward(frames, width, self.feed_forward_units(width))
        both = self.attention_cost(frames, width) + self.cgmlp_cost(frames, width)
        merge = tally.depthwise(frames, 2 * width, self.merge_kernel)
        merge += tally.linear(frames, 2 * width, width)
        count = (1 + self.macaron) * self.feed_forward
        return feed_forward * count + both + merge + tally.norm(frames, width)


BLOCKS: dict[str, type[Layer]] = {
    "attention": AttentionLayer,
    "cgmlp": CgmlpLayer,
    "parallel_concat": ConcatLayer,
    "parallel_weighted": WeightedLayer,
    "parallel_fixed": FixedLayer,
    "conformer": ConformerLayer,
    "transformer": TransformerLayer,
    "e_branchformer": EBranchformerLayer,
}


def _pick(data: Any) -> Layer:
    # Other unused keys only warn. This one is refused, since the user expects a second mode.
    if isinstance(data, dict) and str(data.get("branch_dropout", 0)).strip("0."):
        block = BLOCKS.get(str(data.get("block")))
        if block and not issubclass(block, ParallelLayer):
            raise FieldError(
                ("branch_dropout",),
                f"the {data['block']} block has no attention branch that can be dropped. Remove "
                "the key, or use parallel_concat, parallel_weighted or parallel_fixed.",
            )
    try:
        return pick_variant(data, BLOCKS, "block")
    except FieldError as error:
        if error.path != ("block",):
            raise
        cure = "A block of your own needs its file under `plugins:`, or given with --plugin."
        raise FieldError(error.path, f"{error} {cure}") from None


AnyLayer = Annotated[SerializeAsAny[Layer], BeforeValidator(_pick)]
