"""A streaming model as a graph that takes a chunk and its caches, and returns the next caches."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from branchsweep_base.errors import InputError
from search_space.modules.chunked import TracedContext
from search_space.modules.context import valid_mask
from search_space.specs.architecture import Architecture
from search_space.specs.frontend import Spectrogram
from trainers.export.frontend import build_frontend
from trainers.export.graphs import Axes, Graph, Tensors, ctc_layer, decoder_graphs, random_inputs
from trainers.export.source import ExportSource
from trainers.models.backbone import Backbone
from trainers.models.heads import AnyHead
from trainers.models.heads.ctc import CtcHead

Strided = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def _take(values: Tensor, places: Tensor) -> Tensor:
    """Pick `places` (B, N) along the time axis of `values` (B, T) or (B, T, D)."""
    if values.dim() == 3:
        places = places[..., None].expand(-1, -1, values.shape[2])
    return values.gather(1, places)


class _Strides(NamedTuple):
    """How a strided function is run on a signal that starts `overlap` outputs early."""

    stride: int
    overlap: int
    outputs: int  # Of one call.
    shortest: int  # The length of the shortest signal that gives an output.

    def run(
        self, function: Strided, signal: Tensor, lengths: Tensor, done: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the outputs after the first `done`, and how many of them are real.

        What lies before the utterance is cut off, so that the function pads the true start as it
        does in one pass. Past the utterance's end, both `lengths` and the count may be negative.
        """
        first, size = done.clamp(max=self.overlap), signal.shape[1]
        cut = (self.overlap - first) * self.stride
        signal = _take(signal, (torch.arange(size) + cut[:, None]).clamp(max=size - 1))
        outputs, _ = function(signal, (lengths.clamp(max=size) - cut).clamp(min=0))
        counts = (lengths - self.shortest) // self.stride + 1 - self.overlap
        places = first[:, None] + torch.arange(self.outputs)
        return _take(outputs, places), counts.clamp(max=self.outputs)


class FeatureChunk(nn.Module):
    """The normaliser and the encoder, on one chunk of features."""

    def __init__(self, model: Backbone) -> None:
        super().__init__()
        self.normalizer, self.encoder = model.normalizer, model.encoder
        self.spec = spec = model.architecture
        assert spec.chunking
        self.chunking, self.overlap = spec.chunking, math.ceil(spec.stem.reach[0] / spec.stride)
        self.steps = spec.chunking.size * spec.stride
        self.held = self.overlap * spec.stride + spec.stem_delay
        with torch.no_grad():
            zeros = torch.zeros(1, dtype=torch.long)
            features = torch.zeros(1, self.steps, spec.frontend.size)
            found = self.run(features, zeros, zeros, None)[2]
        # For one utterance. The time axis is the last but one.
        self.shapes = [
            (*cache.shape[1:-2], 2, cache.shape[-1]) if grows else tuple(cache.shape[1:])
            for cache, grows in found
        ]
        self.growing = [grows for _, grows in found]

    def run(
        self, features: Tensor, remaining: Tensor, index: Tensor, caches: Sequence[Tensor] | None
    ) -> tuple[Tensor, Tensor, list[tuple[Tensor, bool]]]:
        past, size = None if caches is None else iter(caches), self.chunking.size
        signal, future = self.normalizer(features, remaining), []
        if self.held:
            zeros = signal.new_zeros(signal.shape[0], self.held, signal.shape[2])
            signal = torch.cat([next(past) if past else zeros, signal], dim=1)
            future.append((signal[:, self.steps :], False))
        lengths, starts = self.held + remaining, index * size
        signal = signal * valid_mask(lengths, signal.shape[1])[..., None]
        strides = _Strides(self.spec.stride, self.overlap, size, self.spec.stem.min_length)
        frames, counts = strides.run(self.encoder.stem, signal, lengths, starts)
        counts = counts.clamp(min=0)
        context = TracedContext.of(
            frames, counts, chunking=self.chunking, starts=starts[:, None], past=past, future=future
        )
        return self.encoder.mix(frames, context), counts, future

    def forward(self, features: Tensor, remaining: Tensor, index: Tensor, *caches: Tensor) -> Any:
        frames, counts, future = self.run(features, remaining, index, caches)
        return frames, counts, *(cache for cache, _ in future)


class _AudioChunk(nn.Module):
    def __init__(self, model: Backbone, head: AnyHead | None) -> None:
        super().__init__()
        frontend = model.architecture.frontend
        self.frontend, self.model = build_frontend(frontend), FeatureChunk(model)
        self.head = ctc_layer(head) if isinstance(head, CtcHead) else None
        self.hop, before, after = 1, 0, 0
        if isinstance(frontend, Spectrogram):
            self.hop, (before, after) = frontend.hop_samples, frontend.reach
        self.overlap = math.ceil(before / self.hop)
        self.shift = self.model.steps * self.hop
        self.size = self.shift + max(0, after + 1 - self.hop)
        self.shapes = [(self.overlap * self.hop,)] * bool(self.overlap) + self.model.shapes
        self.growing = [False] * bool(self.overlap) + self.model.growing

    def forward(self, samples: Tensor, remaining: Tensor, index: Tensor, *caches: Tensor) -> Any:
        held, own = self.overlap * self.hop, []
        if held:
            samples, caches = torch.cat([caches[0], samples], dim=1), caches[1:]
            own = [samples[:, self.shift : self.shift + held]]
        steps, shortest = self.model.steps, self.model.spec.frontend.first_step_samples
        strides = _Strides(self.hop, self.overlap, steps, shortest)
        features, counts = strides.run(self.frontend, samples, held + remaining, index * steps)
        frames, counts, *future = self.model(features, counts, index, *caches)
        return *(self.head(frames, counts) if self.head else ()), frames, counts, *own, *future


def _check_streams(spec: Architecture) -> None:
    if not spec.chunking:
        raise InputError(
            f"--streaming: {spec.name} cannot stream, since its architecture has no chunk_frames"
        )


def chunk_graphs(source: ExportSource) -> tuple[dict[str, Graph], dict[str, Any]]:
    """Return the graph named `chunk` and any `joiner`, and the settings for calling them."""
    spec = source.architecture
    _check_streams(spec)
    model, head = source.modules()
    module: FeatureChunk | _AudioChunk
    if source.encoder_only:
        module = FeatureChunk(model)
        name, shift, sizes = "features", module.steps, [module.steps, spec.frontend.size]
    else:
        module = _AudioChunk(model, head)
        name, shift, sizes = "samples", module.shift, [module.size]
    inputs: dict[str, Axes] = dict.fromkeys((name, "remaining", "index"), ("batch",))
    caches = {f"cache_{number}": shape for number, shape in enumerate(module.shapes)}
    for cache, grows in zip(caches, module.growing, strict=True):
        inputs[cache] = ("batch", None, f"{cache}_frames") if grows else ("batch",)

    def example(batch: int, frames: int) -> Tensors:
        signal, remaining = random_inputs(batch, *sizes)
        state = (torch.zeros(batch, *shape) for shape in module.shapes)
        index = torch.arange(batch) + frames % 2
        with torch.no_grad():
            outputs = module(signal, remaining, index, *state)
        grown = outputs[len(outputs) - len(caches) :]
        return signal, remaining, index, *(one.contiguous() for one in grown)

    outputs = ["log_probs", "log_prob_lengths"] * bool(head) + ["frames", "frame_lengths"]
    graph = Graph(module, inputs, (*outputs, *(f"next_{cache}" for cache in caches)), example)
    settings = {"size": sizes[0], "shift": shift, "frames": spec.chunk_frames, "caches": caches}
    return {"chunk": graph} | decoder_graphs(head, spec.width), settings
