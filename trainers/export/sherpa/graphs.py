"""A model in the shape of sherpa-onnx's model types. It binds inputs and outputs by their order."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from branchsweep_base.errors import InputError
from trainers.export.chunks import FeatureChunk
from trainers.export.graphs import (
    Axes,
    FromFeatures,
    Graph,
    Tensors,
    random_inputs,
    some_ids,
)
from trainers.models.heads.transducer import MAX_TOKENS_PER_FRAME, TransducerHead
from trainers.models.recognizer import Recognizer

Part = tuple[Graph, dict[str, Any]]  # With its metadata.
_SPARE = 4  # The size given to the states that we have no use for.


def outputs_per_frame(model: Recognizer) -> int:
    """Count the steps that sherpa-onnx decodes for each of our frames.

    It emits one token a step at most. So a transducer's frame is repeated: once a copy gives the
    blank so do the rest, which makes its greedy search ours.
    """
    is_transducer = isinstance(model.head, TransducerHead)
    return MAX_TOKENS_PER_FRAME if is_transducer else model.head.spec.outputs_per_frame


class _Output(nn.Module):
    """What follows the encoder in its graph: the CTC layer, or the joiner's projection."""

    def __init__(self, model: Recognizer) -> None:
        super().__init__()
        head, self.times = model.head, outputs_per_frame(model)
        self.is_ctc, self.tokens = not isinstance(head, TransducerHead), head.spec.tokens
        self.layer = head.hidden if isinstance(head, TransducerHead) else head.output

    def forward(self, frames: Tensor) -> Tensor:
        outputs = self.layer(frames)
        if self.is_ctc:
            return outputs.unflatten(2, (self.times, self.tokens)).flatten(1, 2).log_softmax(dim=-1)
        return outputs[:, :, None].expand(-1, -1, self.times, -1).flatten(1, 2)


class _Offline(nn.Module):
    def __init__(self, model: Recognizer) -> None:
        super().__init__()
        self.model, self.output = FromFeatures(model), _Output(model)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensors:
        frames, lengths = self.model.padded(features, lengths)
        return self.output(frames), lengths * self.output.times


class _FromWaveform(_Offline):
    def forward(self, samples: Tensor) -> Tensors:  # type: ignore[override]
        lengths = torch.full_like(samples[:, 0], samples.shape[1], dtype=torch.long)
        outputs, lengths = super().forward(samples, lengths)
        return (outputs.index_select(1, torch.arange(lengths.max().item())),)


class _Online(nn.Module):
    """One chunk, with the eight states of a streaming Zipformer of one layer.

    The first state holds all our caches, and the last counts the chunks.
    """

    def __init__(self, model: Recognizer) -> None:
        super().__init__()
        self.model, self.output = FeatureChunk(model), _Output(model)
        self.sizes = list(map(math.prod, self.model.shapes))

    def forward(self, features: Tensor, packed: Tensor, *states: Tensor) -> Tensors:
        *unused, index = states
        parts = packed[0].split([*self.sizes, 1], dim=1)
        pairs = zip(parts[:-1], self.model.shapes, strict=True)
        caches = (part.unflatten(1, shape) for part, shape in pairs)
        whole = torch.full_like(index, self.model.steps)
        frames, _, *future = self.model(features, whole, index, *caches)
        packed = torch.cat([*(cache.flatten(1) for cache in future), parts[-1]], dim=1)[None]
        return self.output(frames), packed, *map(torch.neg, unused), index + 1


class _Predictor(nn.Module):
    def __init__(self, head: TransducerHead) -> None:
        super().__init__()
        self.head = head

    def forward(self, tokens: Tensor) -> Tensors:
        return (self.head.predict(tokens.clamp(min=0)),)  # It starts with -1s, and we with blanks.


class _Joiner(nn.Module):
    def __init__(self, head: TransducerHead) -> None:
        super().__init__()
        self.scores = head.scores

    def forward(self, projected: Tensor, predicted: Tensor) -> Tensors:
        torch._check(projected.shape[0] == predicted.shape[0])
        return (self.scores(F.relu(projected + predicted)),)


def _offline(model: Recognizer, output: str) -> Part:
    spec = model.architecture
    if spec.frontend.is_waveform:
        return Graph(
            _FromWaveform(model),
            {"x": ("batch", "samples")},
            (output,),
            lambda batch, frames: random_inputs(batch, frames * spec.stride + 1)[:1],
        ), {}
    return Graph(
        _Offline(model),
        {"x": ("batch", "steps"), "x_lens": ("batch",)},
        (output, f"{output}_lens"),
        lambda batch, frames: random_inputs(batch, frames * spec.stride + 1, spec.frontend.size),
    ), {}


def _online(model: Recognizer, output: str) -> Part:
    module, spec = _Online(model), model.architecture
    if any(module.model.growing):
        raise InputError(
            f"sherpa-onnx cannot stream {spec.name}: its caches have a fixed size, so the "
            "architecture needs left_context_frames"
        )
    size, steps, bins = sum(module.sizes) + 1, module.model.steps, spec.frontend.size
    # Its CTC type always has the stem's state of 80 bins.
    stem_bins = ((bins - 1) // 2 - 1) // 2 if output == "encoder_out" else 19
    shapes: dict[str, tuple[int | None, ...]] = {  # None is the batch.
        "cached_key": (1, None, size),
        "cached_nonlin_attn": (1, None, 1, 3 * _SPARE // 4),
        **dict.fromkeys(("cached_val1", "cached_val2"), (1, None, _SPARE)),
        **dict.fromkeys(("cached_conv1", "cached_conv2"), (None, _SPARE, _SPARE // 2)),
        "embed_states": (None, 128, 3, stem_bins),
    }
    states: dict[str, Axes] = {
        name: (None,) * shape.index(None) + ("batch",) for name, shape in shapes.items()
    } | {"processed_lens": ("batch",)}

    def example(batch: int, frames: int) -> Tensors:
        zeros = (torch.zeros([n or batch for n in shape]) for shape in shapes.values())
        return random_inputs(batch, steps, bins)[0], *zeros, torch.arange(batch)

    metadata = dict.fromkeys(("encoder_dims", "value_head_dims", "cnn_module_kernels"), _SPARE)
    metadata |= dict.fromkeys(("num_encoder_layers", "num_heads", "left_context_len"), 1)
    metadata |= {"query_head_dims": size, "T": steps, "decode_chunk_len": steps}
    outputs = output, *(f"new_{name}" for name in states)
    return Graph(module, {"x": ("batch",), **states}, outputs, example), metadata


def sherpa_graphs(model: Recognizer, *, streaming: bool) -> dict[str, Part]:
    """Return `model` for CTC, or a transducer's `encoder`, `decoder` and `joiner`."""
    head, encoder = model.head, _online if streaming else _offline
    if not isinstance(head, TransducerHead):
        return {"model": encoder(model, "log_probs")}
    context, width = head.decoder.context, head.decoder.width
    predictor = Graph(
        _Predictor(head),
        {"y": ("batch",)},
        ("decoder_out",),
        lambda batch, _: (some_ids(head.spec, batch, context),),
    )
    joiner = Graph(
        _Joiner(head),
        {"encoder_out": ("batch",), "decoder_out": ("batch",)},
        ("logit",),
        lambda batch, _: tuple(random_inputs(batch, width)[0] for _ in range(2)),
    )
    return {
        "encoder": encoder(model, "encoder_out"),
        "decoder": (predictor, {"context_size": context, "vocab_size": head.spec.tokens}),
        "joiner": (joiner, {"joiner_dim": width}),
    }
