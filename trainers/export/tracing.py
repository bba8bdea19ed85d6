"""Tracing a graph into a file, which is run at other sizes before it is kept."""

import copy
import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn
from torch.nn.utils import parametrize

from branchsweep_base.errors import InputError
from trainers.export.graphs import Graph
from trainers.export.int8 import quantize
from trainers.export.source import ExportSource
from trainers.models.sessions import Run, open_onnx

Form = Literal["torch", "onnx", "int8"]

# Batch sizes, and lengths in frames.
_TRACED, _CHECKED, _PROBED = (3, 24), ((1, 3), (2, 61), (1, 300)), (1, 100)
_TOLERANCE = 1e-2  # It catches a size that was frozen into the graph. Rounding is far smaller.
_OPSET = 18
_FOLDED_SIZE = 1024  # A larger constant is computed in advance only if the file does not grow.


def _trace(graph: Graph, module: nn.Module) -> torch.export.ExportedProgram:
    example, shapes = graph.example(*_TRACED), torch.export.ShapesCollection()
    for tensor, axes in zip(example, graph.inputs.values(), strict=True):
        shapes[tensor] = {axis: torch.export.Dim.DYNAMIC for axis, name in enumerate(axes) if name}
    return torch.export.export(module, example, dynamic_shapes=shapes)


def _save_torch(graph: Graph, path: Path) -> Run:
    program = _trace(graph, graph.module)
    # With these, torch would enforce what tracing assumed of memory layouts, and refuse a batch
    # of one. `_check` runs other sizes instead.
    program.example_inputs = None
    with path.open("wb") as file:
        torch.export.save(program, file)
    return program.module()


def _with_plain_weights(module: nn.Module) -> nn.Module:
    """Return a module with any weight norm folded into its weights, which can then be quantised."""
    if not any(map(parametrize.is_parametrized, module.modules())):
        return module
    module = copy.deepcopy(module, {id(one): one for one in module.parameters()})
    for part in list(filter(parametrize.is_parametrized, module.modules())):
        # `remove_parametrizations` would edit the class, which the original shares.
        weights = {
            name: getattr(part, name) for name in part.get_submodule("parametrizations")._modules
        }
        part.__class__ = parametrize.type_before_parametrizations(part)
        del part.parametrizations
        for name, weight in weights.items():
            setattr(part, name, nn.Parameter(weight))
    return module


def _save_onnx(graph: Graph, path: Path, metadata: Mapping[str, object]) -> Run:
    from onnxscript.optimizer import optimize_ir

    program = torch.onnx.export(
        _trace(graph, _with_plain_weights(graph.module)),
        input_names=list(graph.inputs),
        output_names=list(graph.outputs),
        opset_version=_OPSET,
        dynamo=True,
        optimize=False,
        verbose=False,
    )
    assert program
    # Weights of any size are folded, since the quantiser takes only those that it finds stored.
    optimize_ir(program.model, input_size_limit=2**31, output_size_limit=_FOLDED_SIZE)
    names: dict[Any, str] = {}
    for value, axes in zip(program.model.graph.inputs, graph.inputs.values(), strict=True):
        pairs = zip(value.shape or (), axes, strict=False)
        names |= {str(size): name for size, name in pairs if name}
    program.rename_axes(names)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of this installation.
    program.model.metadata_props.update({key: str(value) for key, value in metadata.items()})
    program.save(path, external_data=False)  # Over 2 GB, it writes a side file all the same.
    return open_onnx(path)


def _check(graph: Graph, run: Run) -> None:
    for size in _CHECKED:
        inputs = graph.example(*size)
        expected = graph.module(*inputs)
        torch.testing.assert_close(tuple(run(*inputs)), expected, atol=_TOLERANCE, rtol=_TOLERANCE)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporters report on their own internals, and print whole graphs when they fail."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def save_graph(
    source: ExportSource, graph: Graph, path: Path, form: Form, **metadata: object
) -> None:
    """Write one of a source's graphs. `metadata` goes into an ONNX file."""
    graph.module.eval()
    try:
        with _quiet(), torch.no_grad():
            if form == "torch":
                return _check(graph, _save_torch(graph, path))
            _check(graph, _save_onnx(graph, path, metadata))
            if form == "int8":
                quantize(path, graph.example(*_PROBED))
                open_onnx(path)(*graph.example(*_TRACED))
    except Exception as error:  # A user's block can fail in any way at all.
        if not source.user_block_names or isinstance(error, OSError):
            raise
        blocks = "', '".join(source.user_block_names)
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"block '{blocks}' cannot be exported for any batch and length "
            f"({type(error).__name__}: {cause}). Avoid len(), and branches on sizes or values."
        ) from error
