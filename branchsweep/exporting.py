"""The Python API of `export`, which chooses the writer for a format."""

import os
from collections.abc import Sequence
from pathlib import Path

from branchsweep.evaluating import evaluate
from branchsweep_base.errors import InputError, unknown
from branchsweep_base.outputs import check_new
from branchsweep_base.plugins import load_plugin
from search_space.specs.files import ArchitectureSource
from trainers.data.parallel import Progress
from trainers.export.espnet.folder import write_espnet
from trainers.export.huggingface.folder import write_transformers
from trainers.export.nemo import write_nemo
from trainers.export.programs import check_destination, write_graphs
from trainers.export.sherpa.folder import write_sherpa
from trainers.export.source import Exported, ExportSource
from trainers.export.staging import staged
from trainers.export.tracing import Form
from trainers.scoring.evaluation import CorpusLike

FORMATS = ("espnet", "nemo", "onnx", "torch", "mlflow", "transformers", "sherpa")
_FOLDERS = ("espnet", "mlflow", "transformers", "sherpa")
_ONLY_FOR = {
    "int8": ("onnx", "sherpa"),
    "streaming": ("onnx", "torch", "sherpa"),
    "corpus": ("onnx", "torch"),
}


def export_model(
    source: ArchitectureSource,
    to: str,
    out: str | os.PathLike[str],
    *,
    encoder_only: bool = False,
    plugins: Sequence[str | os.PathLike[str]] = (),
    name: str | None = None,
    registry: str | None = None,
    int8: bool = False,
    streaming: bool = False,
    corpus: CorpusLike | None = None,
    progress: Progress = lambda done, total: None,
) -> Exported:
    """Export an architecture, or a model folder with its weights, in its mode.

    `out` is a new or empty folder for `espnet`, `transformers`, `sherpa` and `mlflow`, and a new
    file for `nemo`, `onnx` and `torch`. Nothing is left there on failure. `name` and `registry` are
    for `mlflow`. `int8` quantises the weights, and `streaming` writes a graph that takes a chunk.
    With a `corpus`, the result's `scores` are those of `evaluate` on the file, against the folder.
    """
    out, files = Path(out), tuple(map(Path, plugins))
    if to not in FORMATS:
        raise InputError(f"--to: {unknown('format', to, FORMATS)}")
    if to != "mlflow" and (name, registry) != (None, None):
        raise InputError("--name and --registry are for --to mlflow only")
    for option, given in {"int8": int8, "streaming": streaming, "corpus": corpus}.items():
        if given and to not in _ONLY_FOR[option]:
            raise InputError(f"--{option} is for --to {' or '.join(_ONLY_FOR[option])} only")
    if to in _FOLDERS and out.suffix in (".yaml", ".yml"):
        raise InputError(f"{out}: --to {to} writes several files. Name a folder instead.")
    if to not in _FOLDERS and out.is_dir():
        raise InputError(f"{out}: is a folder, and --to {to} writes a file. Name the file.")
    check_new(out, folder=to in _FOLDERS)
    for path in files:
        load_plugin(path)
    opened = ExportSource.open(source, files, encoder_only=encoder_only)
    if corpus and not opened.recognizer:
        raise InputError("--corpus needs a trained model that is exported with its head")
    uri, scores, home = None, None, out.resolve()
    form: Form = "int8" if int8 else "torch" if to == "torch" else "onnx"
    with staged(out) as scratch:
        if to == "espnet":
            notes = write_espnet(opened, scratch, home)
        elif to == "nemo":
            notes = write_nemo(opened, scratch)
        elif to == "transformers":
            notes = write_transformers(opened, scratch)
        elif to == "sherpa":
            notes = write_sherpa(opened, scratch, form, streaming=streaming)
        elif to == "mlflow":
            from dashboards.tracking.registry import register_model

            uri, registry = register_model(opened, scratch, home, name, registry)
            notes = []
        else:
            check_destination(opened, out)
            notes = write_graphs(opened, scratch, form, streaming=streaming)
            if corpus:
                scores = evaluate(scratch, corpus, against=opened.folder, progress=progress)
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
        scores=scores,
    )
