"""The `torch` and `onnx` formats: traced graphs, each run at other sizes before it is kept."""

import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from branchsweep_base.errors import InputError
from branchsweep_base.outputs import check_new
from trainers.data.pieces import Pieces
from trainers.export.graphs import Graph, graphs_of
from trainers.export.source import ExportSource
from trainers.models.heads.transducer import MAX_TOKENS_PER_FRAME

FORMAT = 1
Run = Callable[..., Sequence[Tensor]]
# Batch sizes, and lengths in frames.
_TRACED, _CHECKED = (3, 24), ((1, 3), (2, 61), (1, 300))
_TOLERANCE = 1e-2  # It catches a size that was frozen into the graph. Rounding is far smaller.
_OPSET = 18
_PARTS = {"transducer": "joiner", "attention": "decoder"}


def _trace(graph: Graph) -> torch.export.ExportedProgram:
    free = torch.export.Dim.DYNAMIC
    shapes = tuple(dict.fromkeys(range(len(axes)), free) for axes in graph.inputs.values())
    return torch.export.export(graph.module, graph.example(*_TRACED), dynamic_shapes=shapes)


def _save_torch(graph: Graph, path: Path) -> Run:
    program = _trace(graph)
    # With these, torch would enforce what tracing assumed of memory layouts, and refuse a batch
    # of one. `_check` runs other sizes instead.
    program.example_inputs = None
    with path.open("wb") as file:
        torch.export.save(program, file)
    return program.module()


def _save_onnx(graph: Graph, path: Path) -> Run:
    import onnxruntime

    program = torch.onnx.export(
        _trace(graph),
        input_names=list(graph.inputs),
        output_names=list(graph.outputs),
        opset_version=_OPSET,
        dynamo=True,
        verbose=False,
    )
    assert program
    names: dict[Any, str] = {}
    for value, axes in zip(program.model.graph.inputs, graph.inputs.values(), strict=True):
        names |= {str(size): name for size, name in zip(value.shape or (), axes, strict=False)}
    program.rename_axes(names)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of this installation.
    program.save(path, external_data=False)  # Over 2 GB, it writes a side file all the same.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def run(*inputs: Tensor) -> list[Tensor]:
        feed = {name: one.numpy() for name, one in zip(graph.inputs, inputs, strict=True)}
        return list(map(torch.from_numpy, session.run(None, feed)))

    return run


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


def _require_onnx() -> None:
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise InputError(
            f"ONNX export needs {', '.join(missing)}. Install the onnx extra: "
            "pip install '.[onnx]' in a clone."
        )


def _file_names(source: ExportSource, out: Path) -> dict[str, str]:
    names, head = {"model": out.name, "settings": f"{out.name}.json"}, source.architecture.head
    if head and (part := _PARTS.get(head.kind)):
        names[part] = f"{out.stem}.{part}{out.suffix}"
    if source.recognizer and isinstance(source.recognizer.tokens, Pieces):
        names["sentencepiece"] = f"{out.stem}.tokens.model"
    return names


def check_destination(source: ExportSource, out: Path) -> None:
    """Refuse to overwrite any of the export's files. Call it before tracing, which is slow."""
    for name in _file_names(source, out).values():
        check_new(out.with_name(name))


def write_graphs(source: ExportSource, out: Path, *, onnx: bool) -> list[str]:
    """Write `out`, and beside it its settings and any second graph. Return notes for the user."""
    if onnx:
        _require_onnx()
    graphs, names = graphs_of(source), _file_names(source, out)
    for part, graph in graphs.items():
        graph.module.eval()
        save, path = _save_onnx if onnx else _save_torch, out.with_name(names[part])
        try:
            with _quiet(), torch.no_grad():
                _check(graph, save(graph, path))
        except Exception as error:  # A user's block can fail in any way at all.
            if not source.user_block_names or isinstance(error, OSError):
                raise
            blocks = "', '".join(source.user_block_names)
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"block '{blocks}' cannot be exported for any batch and length "
                f"({type(error).__name__}: {cause}). Avoid len(), and branches on sizes or values."
            ) from error
    if source.recognizer and isinstance(tokens := source.recognizer.tokens, Pieces):
        out.with_name(names["sentencepiece"]).write_bytes(tokens.model)
    settings = json.dumps(_settings(source, graphs, names), indent=1, ensure_ascii=False)
    out.with_name(names["settings"]).write_text(settings + "\n", encoding="utf-8")
    return _notes(source, graphs["model"], names)


def _settings(
    source: ExportSource, graphs: dict[str, Graph], names: dict[str, str]
) -> dict[str, Any]:
    spec = source.architecture
    return {
        "format": FORMAT,
        "id": spec.id,
        "trained": source.model is not None,
        "sample_rate": spec.frontend.sample_rate,
        "graphs": {
            part: {"file": names[part], "inputs": list(graph.inputs), "outputs": graph.outputs}
            for part, graph in graphs.items()
        },
        "tokens": source.recognizer.tokens.symbols if source.recognizer else None,
        "normalize_text": source.recognizer.normalizes_text if source.recognizer else None,
        "text": source.recognizer.text_rules.model_dump() if source.recognizer else None,
        "sentencepiece": names.get("sentencepiece"),
        "max_tokens_per_frame": MAX_TOKENS_PER_FRAME if "joiner" in graphs else None,
        "architecture": spec.model_dump(mode="json"),
    }


def _notes(source: ExportSource, graph: Graph, names: dict[str, str]) -> list[str]:
    spec = source.architecture
    notes = [f"{names['model']} maps ({', '.join(graph.inputs)}) to ({', '.join(graph.outputs)})."]
    if source.encoder_only:
        notes.append(f"Its features are unnormalised. {names['settings']} describes them.")
    else:
        notes.append(f"It holds the front end, and takes audio at {spec.frontend.sample_rate} Hz.")
    for kind, part in _PARTS.items():
        if part in names:
            notes.append(
                f"log_probs are the CTC layer's. The {kind} head's own transcripts also need "
                f"{names[part]}."
            )
    if spec.chunk_frames:
        notes.append("It runs whole utterances under the streaming mask, and keeps no cache.")
    return notes
