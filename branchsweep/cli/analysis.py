"""The `analyze` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from branchsweep.cli.output import AsJson, err, print_json, progress_bar
from search_space.inputs.errors import InputError


def _reading(help: str, *names: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Reading the corpus")


Column = Annotated[str | None, _reading("Its name, if that is not a usual one.")]


def analyze(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model folder.")],
    corpus: Annotated[Path, typer.Argument(metavar="CORPUS", help="A corpus file or folder.")],
    alignments: Annotated[
        Path | None, typer.Option(help="A .lab, .TextGrid or .ctm file, or a folder of them.")
    ] = None,
    tier: Annotated[str | None, typer.Option(help="The TextGrid tier that holds phones.")] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME,...",
            help="Of branch_weights, diagonality, attention_removal, speed, probe and errors.",
        ),
    ] = None,
    seconds: Annotated[
        list[float] | None, typer.Option(help="A length of audio to time. Repeat it for more.")
    ] = None,
    plugins: Annotated[
        list[Path] | None,
        typer.Option("--plugin", metavar="FILE", help="Defines a block of your own."),
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", metavar="FILE", help="Also save the JSON, or plots if it ends in .html."
        ),
    ] = None,
    as_json: AsJson = False,
    split: Annotated[str | None, _reading("train, dev or test. Default: the last it has.")] = None,
    max_hours: Annotated[float | None, _reading("Use a sample, balanced over speakers.")] = None,
    format: Annotated[str | None, _reading("If it is not recognised.")] = None,
    root: Annotated[Path | None, _reading("Where relative audio paths start.")] = None,
    channel: Annotated[int | None, _reading("The channel to use, from 0.")] = None,
    audio_column: Column = None,
    text_column: Column = None,
    speaker_column: Column = None,
    allow_commands: Annotated[
        bool, _reading("Run the commands that the corpus lists.", "--allow-commands")
    ] = False,
    skip_bad_rows: Annotated[bool, _reading("Go on without them.", "--skip-bad-rows")] = False,
) -> None:
    """Look inside a model: its branches, attention, speed, phones and errors."""
    if file and file.is_dir():
        raise InputError(f"{file}: is a folder. Name a file, such as {file / 'analysis.json'}.")
    from branchsweep.cli.analysis_view import print_analysis
    from dashboards.pages.analysis import analysis_page
    from search_space.plugins.loading import load_plugin
    from search_space.storage import write_text
    from trainers.analysis import run

    for plugin in plugins or ():
        load_plugin(plugin)
    source: dict[str, Any] = {"path": corpus, "format": format, "root": root, "channel": channel}
    if audio_column or text_column or speaker_column:
        source["columns"] = {"audio": audio_column, "text": text_column, "speaker": speaker_column}
    with progress_bar("Analysing") as progress:
        analysis = run.analyze(
            model,
            source,
            alignments,
            only=[name.strip() for names in only or () for name in names.split(",")],
            tier=tier,
            seconds=seconds or (),
            split=split,
            max_hours=max_hours,
            allow_commands=allow_commands,
            skip_bad_rows=skip_bad_rows,
            progress=progress,
        )
    if as_json:
        print_json(analysis.model_dump(mode="json"))
    else:
        print_analysis(analysis)
    if file:
        if file.suffix.lower() == ".html":
            write_text(file, analysis_page(analysis))
        else:
            analysis.save(file)
        err.print(f"Wrote {file}")
