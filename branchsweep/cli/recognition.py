"""Commands that run a trained model."""

from pathlib import Path
from typing import Annotated

import typer

from branchsweep.cli import reading
from branchsweep.cli.output import (
    AsJson,
    Device,
    Force,
    Plugins,
    describe_rates,
    duration,
    err,
    load_plugins,
    out,
    print_device,
    print_json,
    progress_bar,
)
from branchsweep_base.errors import InputError
from trainers.machine.libraries import require_torch

Beam = Annotated[int, typer.Option(help="Hypotheses kept in the search. 1 is greedy.")]
Window = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS", help="For long audio. Default: the model's longest training utterance."
    ),
]


def transcribe(
    model: reading.Model,
    audio: Annotated[list[Path], typer.Argument(metavar="AUDIO...", help="Files of any length.")],
    beam: Beam = 1,
    window: Window = None,
    channel: Annotated[int | None, typer.Option(min=0, help="From 0. Default: all, mixed.")] = None,
    plugins: Plugins = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Print each file's text: alone, or with several files after its path and a tab."""
    require_torch()
    from trainers.corpora.recordings import read_header
    from trainers.corpora.utterance import Recording, RowError
    from trainers.machine.devices import describe_device, running_on
    from trainers.models.folder import load_model

    load_plugins(plugins)
    try:
        seconds = [read_header(Recording(path)).seconds for path in audio]
    except RowError as error:
        raise InputError(str(error)) from error
    recognizer, rows = load_model(model), []
    with running_on(str(device)) as chosen:
        print_device(used := describe_device(chosen))
        recognizer.to(chosen)
        for path, length in zip(audio, seconds, strict=True):
            text = recognizer.transcribe(path, beam=beam, window_seconds=window, channel=channel)
            rows.append({"audio": str(path), "seconds": length, "text": text})
            if not as_json:
                print(f"{path}\t" * (len(audio) > 1) + text, flush=True)
    if as_json:
        print_json({"transcripts": rows} | used)


def evaluate(
    model: reading.Model,
    corpus: reading.Corpus,
    beam: Beam = 1,
    window: Window = None,
    folder: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="DIR", help="Write files for Kaldi and sclite."),
    ] = None,
    force: Force = False,
    plugins: Plugins = None,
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
    """Score a model on a corpus, whose recordings may be of any length."""
    require_torch()
    from trainers.scoring import evaluation

    load_plugins(plugins)
    columns = audio_column, text_column, speaker_column
    with progress_bar("Evaluating") as progress:
        report = evaluation.evaluate(
            model,
            reading.source(corpus, format, root, channel, *columns),
            folder,
            beam=beam,
            window_seconds=window,
            split=split,
            max_hours=max_hours,
            allow_commands=allow_commands,
            skip_bad_rows=skip_bad_rows,
            normalize_text=normalize_text,
            text=reading.text_rules(normalizer, language, keep_tags),
            force=force,
            device=str(device),
            progress=progress,
        )
    if as_json:
        return print_json(report)
    print_device(report)
    for note in report["notes"]:
        err.print(note)
    size = f"{report['utterances']:,} utterance(s), {duration(report['seconds'])}"
    out.print(f"{describe_rates(report, report['head'])}, on {size}")
    if report["head"] != "classifier":
        kinds = (
            f"{report[kind]:,} {kind}" for kind in ("substitutions", "deletions", "insertions")
        )
        out.print(f"{report['words']:,} words: {', '.join(kinds)}")
    return err.print(f"Wrote the references and hypotheses to {folder}") if folder else None
