"""What follows the encoder, and its cost."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from branchsweep_base.errors import FieldError
from branchsweep_base.records import Count, Positive, Record, one_of
from search_space.specs import branches
from search_space.specs.tally import Tally, kept, linear, norm, table

_HeadKind = Literal["ctc", "attention", "transducer", "classifier"]
HeadKind = Annotated[_HeadKind, one_of("head", _HeadKind)]

# The heads that have a decoder, each with the decoder's keys that only it uses.
DECODER_KEYS = {"attention": {"layers", "heads"}, "transducer": {"context"}}
DECODER_EXPANSION = 4


def check_head_streams(kind: str, *path: str) -> None:
    if kind in ("attention", "classifier"):
        raise FieldError(
            path,
            f"the {kind} head cannot stream, since it waits for the whole utterance. Use ctc or "
            "transducer, or remove chunk_frames.",
        )


class Decoder(Record):
    """The decoder of an attention or a transducer head.

    Both heads keep a CTC layer, which speeds up the start of training and finds the pauses in long
    audio. A key under `train.decoder` that the head does not use gives a warning.
    """

    width: Annotated[Count, Field(le=16_384)] = Field(96, description="The decoder's width.")
    layers: Annotated[Count, Field(le=256)] = Field(
        1, description="The number of layers in the attention decoder."
    )
    heads: Count = Field(
        4,
        description="The number of heads in the attention decoder. It must divide the decoder's "
        "width.",
    )
    context: Annotated[Count, Field(le=64)] = Field(
        2, description="How many earlier tokens the transducer's predictor sees."
    )
    ctc_weight: Annotated[float, Field(gt=0, lt=1)] = Field(
        0.3, description="CTC's share of the loss, and of the attention head's score in decoding."
    )
    tokens_per_second: Positive = Field(
        15.0,
        description="The length of transcript at which the decoder's cost is stated. It has no "
        "effect on training.",
    )

    def check_for(self, kind: str, *path: str) -> None:
        if kind == "attention" and self.width % self.heads:
            message = f"{self.heads} heads do not divide the width, {self.width}"
            raise FieldError((*path, "heads"), message)


class Head(Record):
    """A head turns the encoder's frames into tokens. All but the classifier have a CTC layer.

    A head's cost is that of greedy decoding. It is part of a sweep's `gflops` and `params`, and is
    also reported apart as `head_gflops`. The transducer's CTC layer adds parameters but no FLOPs.

    `branchsweep train` keeps the file's head, unless the recipe names another or changes its
    decoder, the data has other tokens, or `train.outputs_per_second` needs more outputs. Each of
    those gives a warning.
    """

    kind: HeadKind = Field(
        "ctc", description="`ctc`, `attention`, `transducer` or `classifier`, as for `train.head`."
    )
    tokens: Count = Field(description="The number of tokens, with the blank.")
    outputs_per_frame: Count = Field(
        1,
        description="The number of CTC outputs for each encoder frame. CTC needs an output for "
        "every token, so several a frame let a coarse stem train on the same tokens as a fine one.",
    )
    decoder: Decoder | None = Field(
        None,
        description="The decoder of an attention or a transducer head, with the keys of "
        "`train.decoder`. The other heads have none.",
    )

    @model_validator(mode="before")
    @classmethod
    def _add_decoder(cls, data: Any) -> Any:
        if isinstance(data, dict) and str(data.get("kind")) in DECODER_KEYS:
            return data | {"decoder": data.get("decoder") or Decoder()}
        return data

    @model_validator(mode="after")
    def _check_decoder(self) -> Self:
        if self.decoder:
            if self.kind not in DECODER_KEYS:
                raise FieldError(("decoder",), f"the {self.kind} head has no decoder")
            self.decoder.check_for(self.kind, "decoder")
        return self

    def cost(self, frames: int, width: int, seconds: float) -> Tally:
        """Count the parameters, the FLOPs of greedy decoding and the activations of training."""
        if self.kind == "classifier":
            return linear(1, width, self.tokens - 1)
        ctc = linear(frames, width, self.tokens * self.outputs_per_frame)
        if self.decoder is None:
            return ctc
        steps = round(self.decoder.tokens_per_second * seconds) + 1
        if self.kind == "transducer":  # Its CTC layer only helps it to train.
            idle = Tally(parameters=ctc.parameters, activations=ctc.activations)
            return idle + _transducer(self.decoder, self.tokens, frames, width, steps)
        prefix_scores = Tally(flops=2 * steps * frames * self.outputs_per_frame * self.tokens)
        return ctc + prefix_scores + _attention(self.decoder, self.tokens, frames, width, steps)


def _attention(decoder: Decoder, tokens: int, frames: int, encoded: int, steps: int) -> Tally:
    """Count an attention decoder. Keys and values are cached, so each step projects one token."""
    width = decoder.width
    on_tokens = linear(steps, width, width) * 6 + norm(steps, width) * 2
    on_frames = linear(frames, encoded, width) * 2 + kept(2 * frames * width)
    products = Tally(flops=2 * 2 * width * (steps * (steps + 1) // 2 + steps * frames))
    feed_forward = branches.feed_forward(steps, width, DECODER_EXPANSION * width)
    layers = (on_tokens + on_frames + products + feed_forward) * decoder.layers
    embedding = table(tokens * width)
    layers += Tally(calls=layers.operators * steps)
    return embedding + layers + norm(steps, width) + linear(steps, width, tokens)


def _transducer(decoder: Decoder, tokens: int, frames: int, encoded: int, steps: int) -> Tally:
    """Count a transducer's predictor and joiner.

    The joiner runs once for each frame and each token in decoding, and for each pair in training.
    """
    embeddings = table(decoder.context * tokens * decoder.width)
    lattice = kept(frames * steps * (decoder.width + 2 * tokens))
    joiner = linear(frames + steps - 1, decoder.width, tokens) + Tally(calls=frames + steps)
    return embeddings + linear(frames, encoded, decoder.width) + joiner + lattice
