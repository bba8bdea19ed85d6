"""Commands that run a trained model."""

from pathlib import Path
from typing import Annotated, Any

import typer

from branchsweep.cli import reading
from branchsweep.cli.output import (
    AsJson,
    Device,
    Force,
    Plugins,
    describe_difference,
    describe_rates,
    duration,
    err,
    load_plugins,
    out,
    percent,
    print_device,
    print_json,
    progress_bar,
    table,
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


def _listing(help: str, **more: Any) -> Any:
    return typer.Option(help=help, rich_help_panel="Word lists", **more)


Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A model folder or an exported file.")]
Lexicon = Annotated[Path | None, _listing("Spell only its words, one on each line.")]
Lm = Annotated[Path | None, _listing("An ARPA or KenLM language model.")]
Favor = Annotated[list[str] | None, _listing("A word to add and prefer.", metavar="WORD")]
LmWeight = Annotated[float | None, _listing("Of the language model. Default: 1.5.")]
WordScore = Annotated[float | None, _listing("Added for each word. Default: 0.")]
FavorScore = Annotated[float | None, _listing("Added for each favoured word. Default: 5.")]


def transcribe(
    model: Model,
    audio: Annotated[list[Path], typer.Argument(metavar="AUDIO...", help="Files of any length.")],
    beam: Beam = 1,
    window: Window = None,
    channel: Annotated[int | None, typer.Option(min=0, help="From 0. Default: all, mixed.")] = None,
    plugins: Plugins = None,
    device: Device = "auto",
    as_json: AsJson = False,
    lexicon: Lexicon = None,
    lm: Lm = None,
    favor: Favor = None,
    lm_weight: LmWeight = None,
    word_score: WordScore = None,
    favor_score: FavorScore = None,
) -> None:
    """Print each file's text: alone, or with several files after its path and a tab."""
    require_torch()
    from trainers.corpora.recordings import read_header
    from trainers.corpora.utterance import Recording, RowError
    from trainers.machine.devices import describe_device, running_on
    from trainers.models.exported import is_export, open_recognizer
    from trainers.words.search import use_words

    load_plugins(plugins)
    try:
        seconds = [read_header(Recording(path)).seconds for path in audio]
    except RowError as error:
        raise InputError(str(error)) from error
    weights = {"lm_weight": lm_weight, "word_score": word_score, "favor_score": favor_score}
    rows = []
    with running_on("cpu" if device == "auto" and is_export(model) else str(device)) as chosen:
        recognizer = open_recognizer(model, chosen)
        print_device(used := describe_device(chosen))
        for note in use_words(recognizer, lexicon=lexicon, lm=lm, favor=favor or (), **weights):
            err.print(note)
        for path, length in zip(audio, seconds, strict=True):
            text = recognizer.transcribe(path, beam=beam, window_seconds=window, channel=channel)
            rows.append({"audio": str(path), "seconds": length, "text": text})
            if not as_json:
                print(f"{path}\t" * (len(audio) > 1) + text, flush=True)
    if as_json:
        print_json({"transcripts": rows} | used)


def evaluate(
    model: Model,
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
    against: Annotated[
        Path | None,
        typer.Option(metavar="OTHER", help="Another model, for the paired difference."),
    ] = None,
    by_speaker: Annotated[
        bool, typer.Option("--by-speaker", help="List each speaker's errors, as --against does.")
    ] = False,
    lexicon: Lexicon = None,
    lm: Lm = None,
    favor: Favor = None,
    lm_weight: LmWeight = None,
    word_score: WordScore = None,
    favor_score: FavorScore = None,
    tune_on: Annotated[
        Path | None, _listing("A dev corpus, on which the weights are chosen.", metavar="CORPUS")
    ] = None,
) -> None:
    """Score a model on a corpus, whose recordings may be of any length."""
    require_torch()
    from branchsweep import evaluating

    load_plugins(plugins)
    columns = audio_column, text_column, speaker_column
    with progress_bar("Evaluating") as progress:
        report = evaluating.evaluate(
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
            against=against,
            lexicon=lexicon,
            lm=lm,
            favor=favor or (),
            lm_weight=lm_weight,
            word_score=word_score,
            favor_score=favor_score,
            tune_on=tune_on and reading.source(tune_on, format, root, channel, *columns),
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
    if search := report["word_search"]:
        _print_search(search)
    if against or by_speaker:
        _print_speakers(report)
    if against:
        other = report["against"]
        out.print(f"{against}: {describe_rates(other, other['head'])}")
        out.print(f"{model} less {against}: {describe_difference(report['difference'])}")
    return err.print(f"Wrote the references and hypotheses to {folder}") if folder else None


def _print_search(search: dict[str, Any]) -> None:
    given = ((key, search[key]) for key in ("lm_weight", "word_score") if search[key] is not None)
    flags = " ".join(f"--{key.replace('_', '-')} {value:g}" for key, value in given)
    basis = "which were not tuned. --tune-on chooses them on dev."
    if "tuned_on" in search:
        basis = f"which gave WER {percent(search['dev_wer'])} on {search['tuned_on']}"
    out.print(f"Searched {search['words']:,} listed word(s) with {flags}, {basis}")


def _print_speakers(report: dict[str, Any]) -> None:
    def wer(row: dict[str, Any]) -> str:
        errors = row["substitutions"] + row["deletions"] + row["insertions"]
        return percent(errors / row["words"] if row["words"] else None)

    reports = [report, *filter(None, [report.get("against")])]
    listed = table(["Speaker"], ["Utterances", "Words", "WER", "Other's WER"][: 2 + len(reports)])
    for rows in zip(*(one["speakers"] for one in reports), strict=True):
        size = f"{rows[0]['utterances']:,}", f"{rows[0]['words']:,}"
        listed.add_row(rows[0]["speaker"] or "not named", *size, *map(wer, rows))
    out.print(listed)
