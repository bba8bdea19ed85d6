"""Storing an ONNX graph's weights in 8 bits."""

import math
from collections.abc import Collection, Sequence
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from trainers.models.sessions import open_onnx

if TYPE_CHECKING:
    import onnx

_FRONT_END = "frontend."  # Its powers span so many decades that 8 bits would ruin them.
_MOST_ERROR = 0.015  # Of a product's output, from rounding its input. Without outliers it is 0.01.
_FLOAT_SHARE = 0.03  # Of all weights, for the smallest kernels. A stem's are the most sensitive.


def quantize(path: Path, example: Sequence[Tensor]) -> None:
    """Rewrite a graph with nearly all of its weights in int8.

    A matrix product also runs in int8, unless its input on `example` has outliers.
    """
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(path)
    del model.graph.value_info[:]  # The quantiser transposes weights, and leaves these shapes.
    nodes, stored = model.graph.node, {one.name: one for one in model.graph.initializer}
    matrices = {name for name, one in stored.items() if len(one.dims) == 2}
    products = [one for one in nodes if one.op_type == "MatMul" and one.input[1] in matrices]
    front_end = [one for one in products if one.input[1].startswith(_FRONT_END)]
    others = [one for one in products if one not in front_end]
    errors = _rounding_errors(model, others, path, example)
    fragile = [one for one, error in zip(others, errors, strict=True) if error > _MOST_ERROR]
    in_float = [one.name for one in (*front_end, *fragile)]
    # The integer convolution is slower than the float one, so kernels are only stored in int8.
    shrunk = {*_large_kernels(model.graph), *(one.input[1] for one in fragile)}
    # Without `reduce_range`, sums overflow on x86 processors that lack VNNI. A file may meet one.
    quantize_dynamic(model, path, ["MatMul"], True, reduce_range=True, nodes_to_exclude=in_float)
    model = onnx.load(path)
    _store_in_int8(model.graph, shrunk)
    del model.graph.value_info[:]
    onnx.save(model, path)


def _large_kernels(graph: "onnx.GraphProto") -> list[str]:
    """Name the convolutions' kernels, but for the depthwise ones and the few smallest."""
    used = {node.input[1] for node in graph.node if node.op_type == "Conv"}
    sizes = {one.name: math.prod(one.dims) for one in graph.initializer}
    names = [one.name for one in graph.initializer if one.name in used and one.dims[1] > 1]
    names.sort(key=sizes.__getitem__)
    so_far, most = accumulate(map(sizes.__getitem__, names)), _FLOAT_SHARE * sum(sizes.values())
    return [name for name, size in zip(names, so_far, strict=True) if size > most]


def _rounding_errors(
    model: "onnx.ModelProto",
    products: Sequence["onnx.NodeProto"],
    scratch: Path,
    example: Sequence[Tensor],
) -> list[float]:
    """Return the share by which each product's output moves when its input has 256 levels."""
    import onnx

    outputs = model.graph.output
    own = len(outputs)
    outputs.extend(onnx.ValueInfoProto(name=one.input[0]) for one in products)
    onnx.save(model, scratch)
    del outputs[own:]
    stored, errors = {one.name: one for one in model.graph.initializer}, []
    for product, inputs in zip(products, open_onnx(scratch)(*example)[own:], strict=True):
        weights = torch.tensor(onnx.numpy_helper.to_array(stored[product.input[1]]))
        step = (inputs.max().clamp(min=0) - inputs.min().clamp(max=0)) / 255
        lost = (inputs / step).round() * step - inputs
        errors.append(float((lost @ weights).norm() / (inputs @ weights).norm()))
    return errors


def _store_in_int8(graph: "onnx.GraphProto", names: Collection[str]) -> None:
    """Store these weights in int8, for the runtime to make floats of as it loads.

    One scale runs along the first axis and one across it, since either may have large values.
    """
    from onnx import TensorProto, helper, numpy_helper

    least = np.finfo(np.float32).tiny
    for tensor in [one for one in graph.initializer if one.name in names]:
        name, weights = tensor.name, numpy_helper.to_array(tensor)
        across = np.maximum(np.abs(weights).max(axis=0, keepdims=True), least)
        peaks = np.abs(weights / across).max(axis=tuple(range(1, weights.ndim)), keepdims=True)
        along = np.maximum(peaks / 127, least)
        steps = np.round(weights / across / along).astype(np.int8)
        tensor.CopyFrom(numpy_helper.from_array(steps, f"{name}.int8"))
        for key, scale in ("along", along), ("across", across):
            graph.initializer.append(numpy_helper.from_array(scale, f"{name}.{key}"))
        for node in (
            helper.make_node("Mul", [f"{name}.scaled", f"{name}.across"], [name]),
            helper.make_node("Mul", [f"{name}.steps", f"{name}.along"], [f"{name}.scaled"]),
            helper.make_node("Cast", [f"{name}.int8"], [f"{name}.steps"], to=TensorProto.FLOAT),
        ):
            graph.node.insert(0, node)
