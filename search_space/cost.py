"""Parameters and FLOPs of a whole architecture, from formulas alone."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

from branchsweep_base.errors import InputError
from search_space.specs import tally
from search_space.specs.architecture import Architecture
from search_space.specs.chunks import Chunking
from search_space.specs.files import ArchitectureSource, load_architecture
from search_space.specs.layers import Layer
from search_space.specs.tally import Tally

DEFAULT_SECONDS = 10.0
MAX_SECONDS = 1_000_000


@dataclass(frozen=True, slots=True)
class Cost:
    """The cost of one forward pass over one utterance.

    `parameters` and `flops` count the encoder alone.
    """

    seconds: float
    frames: int  # Of the encoder's output.
    stem: Tally
    layers: tuple[Tally, ...]
    other: Tally  # Positions, model-wide norms, the mask embedding and the wait for audio.
    head: Tally | None  # With its decoder, if it has one.

    @property
    def encoder(self) -> Tally:
        return sum(self.layers, self.stem + self.other)

    @property
    def total(self) -> Tally:
        return self.encoder + (self.head or Tally())

    @property
    def parameters(self) -> int:
        return self.encoder.parameters

    @property
    def flops(self) -> int:
        return self.encoder.flops

    @property
    def activation_bytes(self) -> int:
        """The rough memory that float32 training keeps for backward, without dropout masks."""
        return 4 * self.total.activations

    @property
    def latency_ms(self) -> float:
        """The longest wait from a sample to the frame that holds it, without computing time."""
        return self.total.latency_ms

    @property
    def total_parameters(self) -> int:
        return self.total.parameters

    @property
    def total_flops(self) -> int:
        return self.total.flops


def cost(architecture: ArchitectureSource, seconds: float = DEFAULT_SECONDS) -> Cost:
    """Count an architecture's parameters and FLOPs, in its mode, on `seconds` of audio."""
    spec = load_architecture(architecture)
    width, per_second = spec.width, spec.frontend.steps_per_second
    if not 0 < seconds <= MAX_SECONDS:
        raise InputError(
            f"seconds: expected more than 0 and at most {MAX_SECONDS:,}, got {seconds:g}"
        )
    length = round(spec.frontend.input_seconds(seconds) * per_second)
    if length < spec.stem.min_length:
        shortest = spec.stem.min_length / per_second
        raise InputError(f"seconds: this stem needs at least {shortest:g} s, got {seconds:g}")
    frames, chunking = spec.frames(length), spec.chunking
    layers = zip(spec.layers, spec.attention_removed, strict=True)
    as_run = (_without_attention(layer) if removed else layer for layer, removed in layers)
    norms = tally.norm(frames, width) * (spec.input_norm + spec.final_norm)
    rest = Tally(parameters=width * spec.mask_embedding, latency_ms=_latency_ms(spec, seconds))
    return Cost(
        seconds=seconds,
        frames=frames,
        stem=spec.stem.cost(length + spec.stem_delay, spec.frontend.size, width),
        layers=tuple(layer_cost(layer, frames, width, chunking) for layer in as_run),
        other=spec.positions.cost(frames, width, causal=bool(chunking)) + norms + rest,
        head=spec.head.cost(frames, width, seconds) if spec.head else None,
    )


@lru_cache(maxsize=4096)
def _without_attention(layer: Layer) -> Layer:
    return layer.without_attention()


def _latency_ms(spec: Architecture, seconds: float) -> float:
    """Return a chunk's duration plus the lookahead or, without streaming, the whole utterance's."""
    if spec.chunk_frames:
        chunk_seconds = spec.chunk_frames / spec.frames_per_second
        seconds = chunk_seconds + spec.frontend.lookahead_seconds
    return round(1000 * seconds, 6)


@lru_cache(maxsize=16_384)
def layer_cost(layer: Layer, frames: int, width: int, chunking: Chunking | None) -> Tally:
    """Return the cost of one layer, after a stem that gives `frames` frames.

    A streaming layer's FLOPs are those of running it chunk by chunk. Its activations are those of a
    whole utterance, as in training. Results are cached, because a search costs thousands of
    architectures made of the same few layers.
    """
    frames = layer.own_frames(frames)
    whole = layer.cost(frames, width)
    if chunking is None:
        return whole
    chunked = layer.mixing_flops(chunking.pooled(layer.frame_stride).views(frames), width)
    flops = whole.flops - layer.mixing_flops([(frames, frames)], width) + chunked
    quadratic = chunked if chunking.left is None else 0
    calls = whole.calls * math.ceil(frames * layer.frame_stride / chunking.size)
    return replace(whole, flops=flops, quadratic_flops=quadratic, calls=calls)
