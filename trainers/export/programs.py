"""The `torch` and `onnx` formats: graphs, and the settings that go with them."""

import json
from pathlib import Path
from typing import Any

from branchsweep_base.outputs import check_new
from trainers.data.pieces import Pieces
from trainers.export.chunks import chunk_graphs
from trainers.export.graphs import Graph, graphs_of
from trainers.export.source import ExportSource
from trainers.export.tracing import Form, save_graph
from trainers.models.exported import FORMAT
from trainers.models.heads.transducer import MAX_TOKENS_PER_FRAME
from trainers.models.sessions import require_onnx

_PARTS = {"transducer": "joiner", "attention": "decoder"}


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


def write_graphs(source: ExportSource, out: Path, form: Form, *, streaming: bool) -> list[str]:
    """Write `out`, and beside it its settings and any second graph. Return notes for the user."""
    if form != "torch":
        require_onnx("ONNX export")
    graphs, chunks = chunk_graphs(source) if streaming else (graphs_of(source), None)
    names = _file_names(source, out) | {"chunk": out.name}
    for part, graph in graphs.items():
        save_graph(source, graph, out.with_name(names[part]), form)
    if source.recognizer and isinstance(tokens := source.recognizer.tokens, Pieces):
        out.with_name(names["sentencepiece"]).write_bytes(tokens.model)
    settings = _settings(source, graphs, names) | {
        "runtime": "torch" if form == "torch" else "onnxruntime",
        "precision": "int8" if form == "int8" else "float32",
        "streaming": chunks,
    }
    text = json.dumps(settings, indent=1, ensure_ascii=False)
    out.with_name(names["settings"]).write_text(text + "\n", encoding="utf-8")
    return _notes(source, next(iter(graphs.values())), names, chunks)


def _settings(
    source: ExportSource, graphs: dict[str, Graph], names: dict[str, str]
) -> dict[str, Any]:
    spec, model = source.architecture, source.recognizer
    return {
        "format": FORMAT,
        "id": spec.id,
        "trained": source.model is not None,
        "sample_rate": spec.frontend.sample_rate,
        "graphs": {
            part: {"file": names[part], "inputs": list(graph.inputs), "outputs": graph.outputs}
            for part, graph in graphs.items()
        },
        "tokens": model.tokens.symbols if model else None,
        "normalize_text": model.normalizes_text if model else None,
        "text": model.text_rules.model_dump() if model else None,
        "token_kind": model.tokens.kind if model else None,
        "whole_symbols": model.tokens.whole if model else None,
        "longest_seconds": model.longest_seconds if model else None,
        "sentencepiece": names.get("sentencepiece"),
        "max_tokens_per_frame": MAX_TOKENS_PER_FRAME if "joiner" in graphs else None,
        "architecture": spec.model_dump(mode="json"),
    }


def _notes(
    source: ExportSource, graph: Graph, names: dict[str, str], chunks: dict[str, Any] | None
) -> list[str]:
    spec = source.architecture
    inputs, outputs = (
        ", ".join(name for name in listed if "cache" not in name)
        for listed in (graph.inputs, graph.outputs)
    )
    notes = [f"{names['model']} maps ({inputs}) to ({outputs})."]
    if chunks:
        unit = "steps" if source.encoder_only else "samples"
        notes.append(
            f"It also takes {len(chunks['caches'])} caches, and returns the next ones. A call "
            f"reads {chunks['size']:,} {unit}, and the next "
            f"starts {chunks['shift']:,} later."
        )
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
    if spec.chunk_frames and not chunks:
        notes.append(
            "It runs whole utterances under the streaming mask, and keeps no cache. --streaming "
            "writes a graph that takes a chunk."
        )
    return notes
