"""The options of the commands that run a model on a corpus."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _reading(help: str, *names: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Reading the corpus")


Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A model folder.")]
Corpus = Annotated[Path, typer.Argument(metavar="CORPUS", help="A corpus file or folder.")]
Split = Annotated[str | None, _reading("train, dev or test. Default: the last it has.")]
MaxHours = Annotated[float | None, _reading("Use a sample, balanced over speakers.")]
Format = Annotated[str | None, _reading("If it is not recognised.")]
Root = Annotated[Path | None, _reading("Where relative audio paths start.")]
Channel = Annotated[int | None, _reading("The channel to use, from 0.")]
Column = Annotated[str | None, _reading("Its name, if that is not a usual one.")]
AllowCommands = Annotated[
    bool, _reading("Run the commands that the corpus lists.", "--allow-commands")
]
SkipBadRows = Annotated[bool, _reading("Go on without them.", "--skip-bad-rows")]
NormalizeText = Annotated[
    bool | None,
    typer.Option(
        "--normalize-text/--no-normalize-text",
        help="Score without case and punctuation, or as written. Default: as in the model's "
        "training, and normalised for an imported one.",
        show_default=False,
    ),
]
Normalizer = Annotated[
    str | None, _reading("v2, v1 or whisper_english. Default: the model's own, or else v2.")
]
Language = Annotated[str | None, _reading("Such as tr, for its own rules of case.")]
KeepTags = Annotated[bool, _reading("Score tags such as <unk> as words.", "--keep-tags")]


def text_rules(normalizer: str | None, language: str | None, keep_tags: bool) -> dict[str, Any]:
    """Return the keys of `data.text`, with None for those that were not given."""
    return {"normalizer": normalizer, "language": language, "keep_tags": keep_tags or None}


def source(
    path: Path, format: str | None, root: Path | None, channel: int | None, *columns: str | None
) -> dict[str, Any]:
    """Return the corpus as a sweep file would give it. The columns are audio, text and speaker."""
    named = dict(zip(("audio", "text", "speaker"), columns, strict=True)) if any(columns) else None
    return {"path": path, "format": format, "root": root, "channel": channel, "columns": named}
