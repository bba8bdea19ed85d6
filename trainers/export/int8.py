"""Storing an ONNX graph's weights in 8 bits."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import onnx

_FRONT_END = "frontend."  # Its powers span so many decades that 8 bits would ruin them.


def quantize(path: Path) -> None:
    """Rewrite a graph so that its matrix products, the front end's aside, run in int8."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(path)
    del model.graph.value_info[:]  # The quantiser transposes weights, and leaves these shapes.
    kept = [
        n.name for n in model.graph.node if any(name.startswith(_FRONT_END) for name in n.input)
    ]
    # Without `reduce_range`, sums overflow on x86 processors that lack VNNI. A file may meet one.
    quantize_dynamic(model, path, ["MatMul"], True, reduce_range=True, nodes_to_exclude=kept)
    model = onnx.load(path)
    _shrink_convolutions(model.graph)
    del model.graph.value_info[:]
    onnx.save(model, path)


def _shrink_convolutions(graph: "onnx.GraphProto") -> None:
    """Store kernels in int8, for the runtime to make floats of as it loads.

    Its integer convolution is slower than its float one. Depthwise kernels are too small to matter.
    """
    from onnx import TensorProto, helper, numpy_helper

    kernels = {node.input[1] for node in graph.node if node.op_type == "Conv"}
    for tensor in [one for one in graph.initializer if one.name in kernels and one.dims[1] > 1]:
        name, weights = tensor.name, numpy_helper.to_array(tensor)
        peaks = np.abs(weights).max(axis=tuple(range(1, weights.ndim)), keepdims=True)
        scale = np.maximum(peaks / 127, np.finfo(np.float32).tiny)
        steps = np.round(weights / scale).astype(np.int8)
        tensor.CopyFrom(numpy_helper.from_array(steps, f"{name}.int8"))
        graph.initializer.append(numpy_helper.from_array(scale, f"{name}.scale"))
        cast = helper.make_node("Cast", [f"{name}.int8"], [f"{name}.steps"], to=TensorProto.FLOAT)
        graph.node.insert(0, helper.make_node("Mul", [f"{name}.steps", f"{name}.scale"], [name]))
        graph.node.insert(0, cast)
