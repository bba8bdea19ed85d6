"""Parameters and FLOPs of a whole architecture, from formulas alone."""

from dataclasses import dataclass
from functools import lru_cache

from search_space.inputs.errors import InputError
from search_space.specs import tally
from search_space.specs.files import ArchitectureSource, load_architecture
from search_space.specs.layers import Layer
from search_space.specs.tally import Tally

DEFAULT_SECONDS = 10.0
MAX_SECONDS = 1_000_000


@dataclass(frozen=True, slots=True)
class Cost:
    """One forward pass over one utterance. `parameters` and `flops` are the encoder's alone."""

    seconds: float
    frames: int  # After the stem.
    stem: Tally
    layers: tuple[Tally, ...]
    other: Tally  # Positions, model-wide norms and the mask embedding.
    head: Tally | None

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
        """Roughly what a float32 training step keeps for the backward pass, dropout masks aside."""
        return 4 * self.total.activations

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
    frames = spec.stem.output_length(length)
    layers = zip(spec.layers, spec.attention_removed, strict=True)
    norms = tally.norm(frames, width) * (spec.input_norm + spec.final_norm)
    mask_embedding = Tally(parameters=width * spec.mask_embedding)
    return Cost(
        seconds=seconds,
        frames=frames,
        stem=spec.stem.cost(length, spec.frontend.size, width),
        layers=tuple(_layer_cost(layer, removed, frames, width) for layer, removed in layers),
        other=spec.positions.cost(frames, width) + norms + mask_embedding,
        head=spec.head.cost(frames, width) if spec.head else None,
    )


@lru_cache(maxsize=16_384)
def _layer_cost(layer: Layer, attention_removed: bool, frames: int, width: int) -> Tally:
    """Kept, because a search prices thousands of architectures made of the same few layers."""
    return (layer.without_attention() if attention_removed else layer).cost(frames, width)
