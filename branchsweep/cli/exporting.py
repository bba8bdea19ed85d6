"""The `export` command."""

from pathlib import Path
from typing import Annotated

import typer

from branchsweep.cli.output import (
    AsJson,
    Plugins,
    describe_difference,
    describe_rates,
    err,
    out,
    print_json,
    progress_bar,
)


def export_command(
    source: Annotated[
        str,
        typer.Argument(
            metavar="ARCH_OR_MODEL", help="A file, a preset or a model folder.", show_default=False
        ),
    ],
    to: Annotated[
        str,
        typer.Option(
            "--to",
            metavar="FORMAT",
            help="espnet, nemo, transformers, onnx, sherpa, torch or mlflow.",
        ),
    ],
    destination: Annotated[
        Path,
        typer.Option("-o", "--out", help="A new file for nemo, onnx and torch; else a new folder."),
    ],
    encoder_only: Annotated[
        bool,
        typer.Option(
            "--encoder-only", help="Leave out the head; for onnx and torch, the front end too."
        ),
    ] = False,
    name: Annotated[
        str | None, typer.Option(help="mlflow: the registered name. Default: the folder's.")
    ] = None,
    registry: Annotated[
        str | None,
        typer.Option(
            metavar="URI",
            help="mlflow: where. Default: MLFLOW_TRACKING_URI, else mlflow.db beside the folder.",
        ),
    ] = None,
    int8: Annotated[
        bool, typer.Option("--int8", help="onnx and sherpa: store and run the weights in 8 bits.")
    ] = False,
    streaming: Annotated[
        bool, typer.Option("--streaming", help="Write a graph that takes a chunk and its caches.")
    ] = False,
    corpus: Annotated[
        Path | None, typer.Option(help="onnx and torch: report its WER before and after.")
    ] = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Export to ESPnet, NeMo, transformers, ONNX, sherpa-onnx, torch.export or MLflow."""
    from branchsweep.exporting import export_model

    with progress_bar("Evaluating") as progress:
        exported = export_model(
            source,
            to,
            destination,
            encoder_only=encoder_only,
            plugins=plugins or (),
            name=name,
            registry=registry,
            int8=int8,
            streaming=streaming,
            corpus=corpus,
            progress=progress,
        )
    size = sum(file.stat().st_size for file in exported.files if file.is_file())
    spec = exported.architecture
    if as_json:
        return print_json(
            {
                "out": str(exported.out),
                "format": exported.format,
                "id": spec.id,
                "mode": spec.mode,
                "head": spec.head.kind if spec.head else None,
                "weights": exported.has_weights,
                "files": list(map(str, exported.files)),
                "model_uri": exported.model_uri,
                "registry": exported.registry,
                "notes": exported.notes,
                "scores": exported.scores,
            }
        )
    for note in exported.notes:
        err.print(note)
    head = f"{spec.head.kind} head" if spec.head else "no head"
    out.print(f"{spec.name}, id {spec.id}, mode {spec.mode}, {head}")
    if scores := exported.scores:
        for note in scores["notes"]:
            err.print(note)
        out.print(f"Before: {describe_rates(scores['against'], scores['head'])}")
        out.print(f"After:  {describe_rates(scores, scores['head'])}")
        out.print(f"Change: {describe_difference(scores['difference'])}")
    if int8:
        out.print(f"{size / 1e6:,.2f} MB in all, with weights in int8")
    if exported.model_uri:
        return out.print(f"Wrote {exported.out}: {exported.model_uri} in {exported.registry}")
    return out.print(f"Wrote {', '.join(map(str, exported.files))}")
