"""The Python API of `export`, which chooses the writer for a format."""

import os
from collections.abc import Sequence
from pathlib import Path

from branchsweep_base.errors import InputError, unknown
from branchsweep_base.outputs import check_new
from branchsweep_base.plugins import load_plugin
from search_space.specs.files import ArchitectureSource
from trainers.export.espnet.folder import write_espnet
from trainers.export.huggingface.folder import write_transformers
from trainers.export.nemo import write_nemo
from trainers.export.programs import check_destination, write_graphs
from trainers.export.source import Exported, ExportSource
from trainers.export.staging import staged

FORMATS = ("espnet", "nemo", "onnx", "torch", "mlflow", "transformers")
_FOLDERS = ("espnet", "mlflow", "transformers")


def export_model(
    source: ArchitectureSource,
    to: str,
    out: str | os.PathLike[str],
    *,
    encoder_only: bool = False,
    plugins: Sequence[str | os.PathLike[str]] = (),
    name: str | None = None,
    registry: str | None = None,
) -> Exported:
    """Export an architecture, or a model folder with its weights, in its mode.

    `out` is a new or empty folder for `espnet`, `transformers` and `mlflow`, and a new file for
    `nemo`, `onnx` and `torch`. Nothing is left there on failure. `name` and `registry` are for
    `mlflow`.
    """
    out, files = Path(out), tuple(map(Path, plugins))
    if to not in FORMATS:
        raise InputError(f"--to: {unknown('format', to, FORMATS)}")
    if to != "mlflow" and (name, registry) != (None, None):
        raise InputError("--name and --registry are for --to mlflow only")
    if to in _FOLDERS and out.suffix in (".yaml", ".yml"):
        raise InputError(f"{out}: --to {to} writes several files. Name a folder instead.")
    if to not in _FOLDERS and out.is_dir():
        raise InputError(f"{out}: is a folder, and --to {to} writes a file. Name the file.")
    check_new(out, folder=to in _FOLDERS)
    for path in files:
        load_plugin(path)
    opened = ExportSource.open(source, files, encoder_only=encoder_only)
    uri, home = None, out.resolve()
    with staged(out) as scratch:
        if to == "espnet":
            notes = write_espnet(opened, scratch, home)
        elif to == "nemo":
            notes = write_nemo(opened, scratch)
        elif to == "transformers":
            notes = write_transformers(opened, scratch)
        elif to == "mlflow":
            from dashboards.tracking.registry import register_model

            uri, registry = register_model(opened, scratch, home, name, registry)
            notes = []
        else:
            check_destination(opened, out)
            notes = write_graphs(opened, scratch, onnx=to == "onnx")
        written = sorted(scratch.iterdir() if to in _FOLDERS else scratch.parent.iterdir())
    if opened.model is None:
        fresh = "its weights are random" if to in ("onnx", "torch") else "no weights are written"
        notes.insert(0, f"This is an untrained architecture: {fresh}.")
    place = out if to in _FOLDERS else out.parent
    return Exported(
        out=out,
        format=to,
        architecture=opened.architecture,
        has_weights=opened.model is not None and to != "nemo",
        files=tuple(place / path.name for path in written),
        notes=tuple(notes),
        model_uri=uri,
        registry=registry,
    )
