"""A model as modules to trace, each with named inputs and outputs.

Tracing takes every axis to be longer than 1, and is slow to reason about rounded lengths. So each
module pads its input to a few more whole frames than it needs, and cuts its outputs back.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from search_space.specs.head import Head
from trainers.export.frontend import build_frontend
from trainers.export.source import ExportSource
from trainers.models.backbone import Backbone
from trainers.models.heads import AnyHead
from trainers.models.heads.attention import AttentionHead
from trainers.models.heads.ctc import CtcHead
from trainers.models.heads.transducer import TransducerHead

Tensors = tuple[Tensor, ...]
Axes = tuple[str | None, ...]  # The names of an input's leading axes. Those with a name are free.
_SPARE_FRAMES = 5  # Any stem still gives two frames from this many strides.


@dataclass(frozen=True)
class Graph:
    """A module to trace. `example(batch, frames)` makes inputs of about that many frames."""

    module: nn.Module
    inputs: dict[str, Axes]
    outputs: tuple[str, ...]
    example: Callable[[int, int], Tensors]


def _pad_to_frames(inputs: Tensor, lengths: Tensor, stride: int, min_size: int = 0) -> Tensor:
    torch._check(inputs.shape[0] == lengths.shape[0])
    count: Any = inputs.shape[1] // stride + _SPARE_FRAMES
    count = torch.sym_max(count, min_size // stride + _SPARE_FRAMES) if min_size else count
    return F.pad(inputs, (0, 0) * (inputs.dim() - 2) + (0, count * stride - inputs.shape[1]))


def _trim(outputs: Tensor, lengths: Tensor) -> Tensors:
    return outputs.index_select(1, torch.arange(lengths.max().item())), lengths


class FromFeatures(nn.Module):
    """The normaliser and the encoder alone, so that no other weights are stored."""

    def __init__(self, model: Backbone) -> None:
        super().__init__()
        self.normalizer, self.encoder = model.normalizer, model.encoder

    def forward(self, features: Tensor, lengths: Tensor) -> Tensors:
        return _trim(*self.padded(features, lengths))

    def padded(self, features: Tensor, lengths: Tensor) -> Tensors:
        """Return the frames, with a few spare ones at their end, and their lengths."""
        features = features[..., None] if features.dim() == 2 else features
        padded = _pad_to_frames(features, lengths, self.encoder.architecture.stride)
        return self.encode(padded, lengths)

    def encode(self, features: Tensor, lengths: Tensor) -> Tensors:
        return self.encoder(self.normalizer(features, lengths), lengths)


class _FromAudio(nn.Module):
    def __init__(self, model: Backbone, head: AnyHead | None) -> None:
        super().__init__()
        spec = model.architecture
        self.stride = spec.frame_samples
        self.min_size = round(spec.frontend.input_seconds(0) * spec.frontend.sample_rate)
        self.frontend, self.model = build_frontend(spec.frontend), FromFeatures(model)
        self.head = ctc_layer(head) if isinstance(head, CtcHead) else head

    def forward(self, samples: Tensor, lengths: Tensor) -> Tensors:
        padded = _pad_to_frames(samples, lengths, self.stride, self.min_size)
        encoded = self.model.encode(*self.frontend(padded, lengths))
        if self.head:
            return *_trim(*self.head(*encoded)), *_trim(*encoded)
        return _trim(*encoded)


def ctc_layer(head: CtcHead) -> CtcHead:
    """Return a head's CTC layer alone, so that no other weights are stored."""
    with torch.device("meta"):
        alone = CtcHead(head.spec, head.output.in_features)
    alone.output = head.output
    return alone


class _Joiner(nn.Module):
    def __init__(self, head: TransducerHead) -> None:
        super().__init__()
        self.head = head

    def forward(self, frame: Tensor, tokens: Tensor) -> Tensors:
        torch._check(frame.shape[0] == tokens.shape[0])
        return (self.head.join(self.head.hidden(frame), tokens).log_softmax(dim=-1),)


class _Decoder(nn.Module):
    def __init__(self, head: AttentionHead) -> None:
        super().__init__()
        self.head = head

    def forward(self, frames: Tensor, frame_lengths: Tensor, tokens: Tensor) -> Tensors:
        frames, tokens = (_pad_to_frames(one, frame_lengths, 1) for one in (frames, tokens))
        logits = self.head.next_logits(frames, frame_lengths, tokens)
        return (logits[:, -1 - _SPARE_FRAMES].log_softmax(dim=-1),)


def random_inputs(batch: int, size: int, *rest: int) -> Tensors:
    """Return random inputs, and lengths that decrease from `size`."""
    values = torch.randn(batch, size, *rest, generator=torch.Generator().manual_seed(size))
    return values, size - torch.arange(batch) * size // (batch + 1)


def some_ids(head: Head, batch: int, size: int) -> Tensor:
    return torch.arange(batch * size).view(batch, size) % head.tokens


def graphs_of(source: ExportSource) -> dict[str, Graph]:
    """Return the graph named `model`, and a `joiner` or a `decoder` if the head has one."""
    spec, (model, head) = source.architecture, source.modules()
    encoded = "frames", "frame_lengths"
    if source.encoder_only:
        bins = () if spec.stem.takes_waveform else (spec.frontend.size,)
        main = Graph(
            FromFeatures(model),
            {"features": ("batch", "steps"), "lengths": ("batch",)},
            encoded,
            lambda batch, frames: random_inputs(batch, frames * spec.stride + 1, *bins),
        )
    else:
        main = Graph(
            _FromAudio(model, head),
            {"samples": ("batch", "samples"), "lengths": ("batch",)},
            ("log_probs", "log_prob_lengths", *encoded) if head else encoded,
            lambda batch, frames: random_inputs(batch, frames * spec.frame_samples + 7),
        )
    return {"model": main} | decoder_graphs(head, spec.width)


def decoder_graphs(head: AnyHead | None, width: int) -> dict[str, Graph]:
    graphs = {}
    if isinstance(head, TransducerHead):
        context = head.decoder.context
        graphs["joiner"] = Graph(
            _Joiner(head),
            {"frame": ("batch",), "tokens": ("batch",)},
            ("log_probs",),
            lambda batch, _: (
                random_inputs(batch, width)[0],
                some_ids(head.spec, batch, context),
            ),
        )
    if isinstance(head, AttentionHead):
        graphs["decoder"] = Graph(
            _Decoder(head),
            {"frames": ("batch", "time"), "frame_lengths": ("batch",), "tokens": ("batch", "said")},
            ("log_probs",),
            lambda batch, size: (
                *random_inputs(batch, size, width),
                some_ids(head.spec, batch, 1 + size // 4),
            ),
        )
    return graphs
