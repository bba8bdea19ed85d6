"""The `analyze` command."""

from pathlib import Path
from typing import Annotated

import typer

from branchsweep.cli import reading
from branchsweep.cli.output import (
    AsJson,
    Device,
    Force,
    Plugins,
    err,
    load_plugins,
    print_device,
    print_json,
    progress_bar,
)
from branchsweep_base.outputs import check_output, write_output
from trainers.machine.libraries import require_torch


def analyze(
    model: reading.Model,
    corpus: reading.Corpus,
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
    plugins: Plugins = None,
    file: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", metavar="FILE", help="Also save the JSON, or plots if it ends in .html."
        ),
    ] = None,
    force: Force = False,
    device: Device = "auto",
    as_json: AsJson = False,
    split: reading.Split = None,
    max_hours: reading.MaxHours = None,
    format: reading.Format = None,
    root: reading.Root = None,
    channel: reading.Channel = None,
    audio_column: reading.Column = None,
    text_column: reading.Column = None,
    speaker_column: reading.Column = None,
    allow_commands: reading.AllowCommands = False,
    skip_bad_rows: reading.SkipBadRows = False,
    normalize_text: reading.NormalizeText = None,
    normalizer: reading.Normalizer = None,
    language: reading.Language = None,
    keep_tags: reading.KeepTags = False,
) -> None:
    """Look inside a model: its branches, attention, speed, phones and errors."""
    from dashboards.pages.analysis import ANALYSIS_PAGE, analysis_page
    from trainers.analysis.report import ANALYSIS_FILE
    from trainers.corpora.rows import AUDIO_SUFFIXES

    is_page = bool(file and file.suffix.lower() == ".html")
    kind = ANALYSIS_PAGE if is_page else ANALYSIS_FILE
    if file:
        audio = [file] * (file.suffix.lower() in AUDIO_SUFFIXES)  # The corpus may list it.
        inputs = [corpus, alignments, *(plugins or ()), *audio]
        check_output(file, kind, force=force, inputs=inputs)
    require_torch()
    from branchsweep.cli.analysis_view import print_analysis
    from trainers.analysis import run

    load_plugins(plugins)
    source = reading.source(
        corpus, format, root, channel, audio_column, text_column, speaker_column
    )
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
            normalize_text=normalize_text,
            text=reading.text_rules(normalizer, language, keep_tags),
            device=str(device),
            progress=progress,
        )
    if as_json:
        print_json(analysis.model_dump(mode="json"))
    else:
        print_device(dict(analysis))
        print_analysis(analysis)
    if file:
        write_output(
            file, analysis_page(analysis) if is_page else analysis.as_json(), kind, force=force
        )
        err.print(f"Wrote {file}")
