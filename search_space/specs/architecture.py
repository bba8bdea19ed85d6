"""A whole encoder, and its identity."""

from collections.abc import Mapping
from itertools import groupby
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    ValidationInfo,
    field_validator,
    model_validator,
)

from branchsweep_base.errors import FieldError
from branchsweep_base.records import Count, Positive, Record, one_of
from branchsweep_base.storage import digest
from search_space.specs.chunks import Chunking
from search_space.specs.frontend import AnyFrontend, Frontend, LogMel, Waveform, WhisperLogMel
from search_space.specs.head import Head, check_head_streams
from search_space.specs.layers import AnyLayer, ResidualLayer
from search_space.specs.positions import (
    AnyPositions,
    ConvolutionalPositions,
    NoPositions,
    Positions,
    SinusoidalPositions,
)
from search_space.specs.stems import AnyStem, Conv1dStem, Stem, Wav2vec2Stem

FORMAT = 1
MAX_WIDTH = 16_384
MAX_DEPTH = 256

Mode = Literal["full", "cgmlp_only"]
Width = Annotated[Count, Field(le=MAX_WIDTH)]
Depth = Annotated[Count, Field(le=MAX_DEPTH)]


def _pairs(values: Any) -> Any:
    if not isinstance(values, Mapping | tuple | None):
        raise ValueError(f"expected recipe values, such as {{lr: 0.003}}, got {values!r}")
    return sorted(dict(values or ()).items())


# A mapping in files. It is held as pairs, so that an architecture can be hashed.
RecipeValues = Annotated[
    tuple[tuple[str, Annotated[float | str, Field(union_mode="left_to_right")]], ...],
    BeforeValidator(_pairs),
    PlainSerializer(lambda pairs: dict(pairs)),
]


def usual_frontend(stem: Stem) -> Frontend:
    return Waveform() if stem.takes_waveform else LogMel()


def _usual_positions(fields: dict[str, Any]) -> Positions:
    if fields["stem"].takes_waveform:
        return ConvolutionalPositions()
    needed = any(layer.needs_positions for layer in fields.get("layers", ()))
    return SinusoidalPositions() if needed else NoPositions()


class Architecture(Record):
    """An encoder: a stem, scaling, positions, layers and a final norm, in that order.

    An omitted key takes its default, and the files that Branchsweep writes spell every key out. A
    layer, stem, front end or positions may be given by its bare name, as in `layers: [conformer,
    cgmlp]`. An utterance's output does not depend on its padding, in training either.

    The id is a hash of the encoder, without the keys that are at their defaults or have no effect.
    So no default may ever change. `mode`, `head`, `train` and `parent_layers` say how the encoder
    is used, and are no part of the id.
    """

    format: int = Field(FORMAT, description="The version of the file's format.")
    width: Width = Field(description="The number of channels in each frame, up to 16,384.")
    stem: AnyStem = Field(
        Conv1dStem(),
        description="The convolutions that take the input down to the encoder's frame rate and "
        "width.",
    )
    layers: tuple[AnyLayer, ...] = Field(description="A list of 1 to 256 layers.")
    frontend: AnyFrontend = Field(
        default_factory=lambda fields: usual_frontend(fields["stem"]),
        description="How audio becomes the stem's input. The default is `waveform` for the "
        "`wav2vec2` stem, and `log_mel` for the others.",
    )
    positions: AnyPositions = Field(
        default_factory=_usual_positions,
        description="The position signal that is added after the stem. The default is "
        "`convolutional` for the `wav2vec2` stem. For the others it is `sinusoidal` if some "
        "layer's attention is not relative, and otherwise `none`.",
    )
    scale_input: bool = Field(
        True, description="Whether to multiply the stem's output by the square root of the width."
    )
    input_norm: bool = Field(
        False, description="Whether a layer norm comes before the first layer."
    )
    final_norm: bool = Field(True, description="Whether a layer norm comes after the last layer.")
    norm_eps: Positive = Field(
        1e-12, description="The epsilon of the layer norms. The default is ESPnet's."
    )
    mask_embedding: bool = Field(
        False,
        description="Whether the model holds wav2vec 2.0's mask vector, which recognition does not "
        "use.",
    )
    chunk_frames: Count | None = Field(
        None,
        description="Makes the encoder stream, taking this many frames at once. At a stem rate of "
        "4, a frame is 40 ms.\n\n"
        "A frame attends to its own chunk and the left context. The poolings of the weighted merge "
        "and of Fastformer see the same frames. Convolutions are causal, and the stem is delayed "
        "so that it reads nothing beyond its own frame. Training takes whole utterances under a "
        "mask. The model's short name ends like `c4+16`.\n\n"
        "Parts that read the whole utterance are refused: the `whisper` front end, normalisation "
        "by utterance, the `wav2vec2` stem's group norm, and the attention and classifier heads. "
        "So are a plugin's blocks.",
    )
    left_context_frames: Annotated[int, Field(ge=0)] | None = Field(
        None,
        description="How many frames before a chunk its attention sees. By default it sees them "
        "all. It needs `chunk_frames`.",
    )
    mode: Annotated[Mode, one_of("mode", Mode)] = Field(
        "full",
        description="`full` runs every branch. `cgmlp_only` runs without attention in each layer "
        "whose `branch_dropout` is above 0, and needs at least one such layer.\n\n"
        "The other layers keep their attention, so a `cgmlp_only` model is linear in time only if "
        "none of them has a quadratic one. `cost`, `build_encoder` and `load_model` leave the "
        "removed branches out. `train` trains every branch, and reports the file's mode.",
    )
    head: Head | None = Field(
        None, description="The head that follows the encoder. `best` records it."
    )
    train: RecipeValues = Field(
        (),
        description="The recipe values that a sweep or an ablation varied, such as `{lr: 0.002}`. "
        "`best` records them. In `branchsweep train` they win over the sweep file, and `--set` "
        "wins over both.",
    )
    parent_layers: tuple[Annotated[int, Field(ge=0)], ...] | None = Field(
        None,
        exclude_if=lambda layers: layers is None,
        description="For a cut of a parent model: the parent's layer that each layer takes its "
        "weights from, counted from 0. It matters only beside a sweep file that has a `parent`.",
    )

    @model_validator(mode="before")
    @classmethod
    def _check_format(cls, data: Any) -> Any:
        """Refuse another format first, so that its keys are not reported as misspelt."""
        given = str(data.get("format", FORMAT)) if isinstance(data, Mapping) else str(FORMAT)
        if given != str(FORMAT):
            cure = " Upgrade Branchsweep." if given.isdecimal() and int(given) > FORMAT else ""
            raise FieldError(("format",), f"this release reads format {FORMAT}, not {given}.{cure}")
        return data

    @field_validator("layers")
    @classmethod
    def _check_layers(cls, layers: Any, info: ValidationInfo) -> Any:
        if not 1 <= len(layers) <= MAX_DEPTH:
            raise ValueError(f"expected 1 to {MAX_DEPTH} layers, got {len(layers)}")
        for index, layer in enumerate(layers):
            if (width := info.data.get("width", 0)) % layer.width_divisor:
                message = f"{layer.width_divisor} heads do not divide the width, {width}"
                raise FieldError((index, "heads"), message)
        return layers

    @model_validator(mode="after")
    def _check_parts_agree(self) -> Self:
        if self.stem.takes_waveform != self.frontend.is_waveform:
            message = f"the {self.stem.kind} stem cannot read {self.frontend.kind} input"
            raise FieldError(("frontend",), message)
        if self.frontend.size < self.stem.min_input_size:
            message = f"this stem needs at least {self.stem.min_input_size} bins"
            raise FieldError(("frontend", "bins"), message)
        if self.width % self.positions.width_divisor:
            message = f"{self.positions.width_divisor} groups do not divide the width, {self.width}"
            raise FieldError(("positions", "groups"), message)
        if self.mode not in self.modes:
            raise FieldError(("mode",), "cgmlp_only needs a parallel layer with branch_dropout")
        if self.parent_layers is not None and len(self.parent_layers) != len(self.layers):
            message = f"expected one for each of the {len(self.layers)} layers, or none at all"
            raise FieldError(("parent_layers",), message)
        return self

    @model_validator(mode="after")
    def _check_streaming(self) -> Self:
        if self.chunking is None:
            if self.left_context_frames is not None:
                raise FieldError(("left_context_frames",), "has no effect without chunk_frames")
            return self

        def refuse(path: tuple[str | int, ...], part: str, cure: str) -> None:
            raise FieldError(path, f"{part} cannot stream. {cure}, or remove chunk_frames.")

        whole = "reads the whole utterance, and so"
        if isinstance(self.frontend, WhisperLogMel):
            refuse(("frontend",), f"the whisper front end {whole}", "Use log_mel")
        if (kind := self.frontend.normalization) not in ("global", "none"):
            cure = f"Set frontend: {{kind: {self.frontend.kind}, normalization: global}}"
            refuse(("frontend", "normalization"), f"{kind} normalization {whole}", cure)
        if isinstance(self.stem, Wav2vec2Stem) and self.stem.norm == "group":
            refuse(("stem", "norm"), f"the wav2vec2 stem's group norm {whole}", "Set norm: layer")
        for index, layer in enumerate(self.layers):
            if not isinstance(layer, ResidualLayer):
                refuse(("layers", index), f"your own block '{layer.block}'", "Use a built-in one")
            if layer.attends and getattr(layer, "attention", None) == "legacy_relative":
                refuse(("layers", index, "attention"), "legacy_relative attention", "Use relative")
            if misfit := self.chunking.misfit(layer.frame_stride, attends=layer.attends):
                part = f"{layer.frame_stride} does not divide {misfit}, so the layer"
                refuse(("layers", index, "downsample"), part, "Make that a multiple of it")
        if self.head:
            check_head_streams(self.head.kind, "head")
        return self

    @property
    def id(self) -> str:
        """A hash of the encoder, without the fields that have no effect or their default."""
        usage = {"format", "mode", "head", "train", "parent_layers"}
        parts = {"stem", "layers", "frontend", "positions"}
        attends = any(layer.attends for layer in self.layers)
        idle = set() if attends else {"left_context_frames"}
        canonical = self.model_dump(exclude_defaults=True, exclude=usage | parts | idle)
        for name, part in ("frontend", self.frontend), ("positions", self.positions):
            canonical[name] = part.model_dump(exclude_defaults=True) | {"kind": part.kind}
        canonical["stem"] = self.stem.canonical(self.width)
        canonical["layers"] = [layer.canonical(self.width) for layer in self.layers]
        return digest(canonical, 10)

    @property
    def name(self) -> str:
        """A summary for people, such as `AMW d96 conv1d/4`. Unlike the id, it is not unique."""
        pattern = "-".join(
            "".join(layer.symbol for layer in run) + f"/{factor}" * (factor > 1)
            for factor, run in groupby(self.layers, lambda layer: layer.frame_stride)
        )
        chunks = f" c{self.chunk_frames}" if self.chunk_frames else ""
        if self.left_context_frames is not None:
            chunks += f"+{self.left_context_frames}"
        return f"{pattern} d{self.width} {self.stem.kind}/{self.stem.rate}{chunks}"

    @property
    def chunking(self) -> Chunking | None:
        return Chunking(self.chunk_frames, self.left_context_frames) if self.chunk_frames else None

    @property
    def stem_delay(self) -> int:
        """The steps of zeros put before a streaming stem's input, so that no frame reads ahead."""
        return self.stem.reach[1] + 1 - self.stem.stride if self.chunk_frames else 0

    @property
    def stride(self) -> int:
        """The number of input steps for each output frame."""
        return self.stem.stride

    @property
    def frames_per_second(self) -> float:
        """The frame rate of the encoder's output."""
        return self.frontend.steps_per_second / self.stride

    @property
    def frame_samples(self) -> int:
        """The number of audio samples for each output frame."""
        return round(self.frontend.sample_rate / self.frames_per_second)

    def frames(self, steps: int) -> int:
        """Count the output frames that an input of this length gives."""
        return self.stem.output_length(steps + self.stem_delay)

    def layer_frames(self, steps: int) -> tuple[int, ...]:
        """Count the frames that each layer works on, for an input of this length."""
        return tuple(layer.own_frames(self.frames(steps)) for layer in self.layers)

    @property
    def modes(self) -> tuple[Mode, ...]:
        """The modes in which a trained model can run."""
        prunable = any(layer.drops_attention for layer in self.layers)
        return ("full", "cgmlp_only") if prunable else ("full",)

    @property
    def attention_removed(self) -> tuple[bool, ...]:
        """For each layer, whether this mode runs it without its attention branch."""
        return tuple(self.mode == "cgmlp_only" and layer.drops_attention for layer in self.layers)

    def replace(self, **changes: Any) -> "Architecture":
        """Return a validated copy with some fields changed."""
        return Architecture.model_validate(dict(self) | changes)
