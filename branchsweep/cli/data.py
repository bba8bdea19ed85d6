"""`branchsweep data`: describing and fetching corpora, and looking after the cache."""

from pathlib import Path
from typing import Annotated, Any

import typer

from branchsweep.cli import reading
from branchsweep.cli.output import (
    AsJson,
    Force,
    duration,
    err,
    out,
    percent,
    print_json,
    progress_bar,
    table,
)
from branchsweep_base.errors import InputError

app = typer.Typer(help="Describe or fetch a corpus, or find the cache.", no_args_is_help=True)

_PROBLEMS_SHOWN = 10  # Of each kind.
_CHARACTERS_SHOWN = 120

Column = Annotated[str | None, typer.Option(help="Its name, if that is not a usual one.")]


@app.command()
def inspect(
    path: Annotated[Path, typer.Argument(help="A corpus file or folder.")],
    split: Annotated[str | None, typer.Option(help="Only train, dev or test.")] = None,
    format: Annotated[str | None, typer.Option(help="If it is not recognised.")] = None,
    root: Annotated[Path | None, typer.Option(help="Where relative audio paths start.")] = None,
    channel: Annotated[int | None, typer.Option(help="The channel to use, from 0.")] = None,
    audio_column: Column = None,
    text_column: Column = None,
    speaker_column: Column = None,
    allow_commands: Annotated[
        bool, typer.Option("--allow-commands", help="Run the commands that the corpus lists.")
    ] = False,
    normalize_text: Annotated[bool, typer.Option(help="Count text as a sweep sees it.")] = True,
    normalizer: reading.Normalizer = None,
    language: reading.Language = None,
    keep_tags: reading.KeepTags = False,
    decode: Annotated[bool, typer.Option(help="Check all audio, not just its headers.")] = True,
    as_json: AsJson = False,
) -> None:
    """Show a corpus's size, speakers, audio, vocabulary and problems."""
    from trainers.data.inspection import inspect_corpus

    with progress_bar("Checking audio") as progress:
        report = inspect_corpus(
            path,
            split,
            format=format,
            root=root,
            channel=channel,
            columns={"audio": audio_column, "text": text_column, "speaker": speaker_column},
            allow_commands=allow_commands,
            normalize_text=normalize_text,
            text=reading.text_rules(normalizer, language, keep_tags),
            decode=decode,
            progress=progress,
        )
    if as_json:
        print_json(report)
    else:
        if report["utterances"]:
            _print_figures(report)
        _print_problems(report)
    if not report["utterances"]:
        kinds = report["problem_kinds"]
        cures = " ".join(kind["cure"] for kind in kinds.values())
        raise InputError(f"{path}: no row can be used ({', '.join(kinds)}). {cures}")


def _print_figures(report: dict[str, Any]) -> None:
    total, characters = report["utterances"], report["characters"]
    shown = characters[:_CHARACTERS_SHOWN] + (" ..." if characters[_CHARACTERS_SHOWN:] else "")
    facts = {
        "Format": report["format"],
        "Utterances": f"{total:,} ({duration(report['seconds'])})",
        "Speakers": f"{report['speakers']:,}" if report["speakers"] else "not named",
        "Durations": ", ".join(f"{name} {s:.2f} s" for name, s in report["durations"].items()),
        "Sample rates": ", ".join(f"{hz} Hz ({n:,})" for hz, n in report["sample_rates"].items()),
        "Words": f"{report['words']:,} ({report['vocabulary']:,} distinct)",
        "Characters": f"{len(characters):,}: {shown}",
    }
    if report["empty_transcripts"]:
        facts["Without text"] = f"{report['empty_transcripts']:,}"
    for name, fact in facts.items():
        out.print(f"{name:<14}{fact}")
    if any(part["split"] for part in report["parts"]):
        parts = table(["Split", "From"], ["Utterances", "Length"])
        for part in report["parts"]:
            size = f"{part['utterances']:,}", duration(part["seconds"])
            parts.add_row(part["split"], Path(part["path"]).name, *size)
        out.print()
        out.print(parts)
    fits = table([], ["Subsampling", "At one output a frame", "With the default head"])
    for row in report["too_short"]:
        counts = row["at_one_output"], row["left_out"]
        fits.add_row(f"{row['rate']}x", *(f"{n:,} ({percent(n / total)})" for n in counts))
    out.print("\nUtterances too short for their characters:")
    out.print(fits)
    out.print()
    for note in report["notes"]:
        out.print(note)


def _print_problems(report: dict[str, Any]) -> None:
    out.print(f"Bad rows: {len(report['problems']):,}" if report["problems"] else "No bad rows.")
    for name, kind in report["problem_kinds"].items():
        lines = list(dict.fromkeys(line for line in report["problems"] if f": {name}: " in line))
        out.print("\n".join(lines[:_PROBLEMS_SHOWN]))
        if hidden := lines[_PROBLEMS_SHOWN:]:
            out.print(f"  ... and {len(hidden):,} more, which --json lists.")
        out.print(f"  {kind['cure']}")


@app.command()
def lexicon(
    corpus: reading.Corpus,
    path: Annotated[Path, typer.Option("--out", "-o", help="The lexicon to write.")],
    lm: Annotated[Path | None, typer.Option(help="Also write an ARPA language model.")] = None,
    order: Annotated[int, typer.Option(help="The language model's longest n-gram.")] = 3,
    force: Force = False,
    as_json: AsJson = False,
    format: reading.Format = None,
    root: reading.Root = None,
    audio_column: reading.Column = None,
    text_column: reading.Column = None,
    speaker_column: reading.Column = None,
    allow_commands: reading.AllowCommands = False,
    skip_bad_rows: reading.SkipBadRows = False,
    normalize_text: Annotated[bool, typer.Option(help="Take text as a sweep sees it.")] = True,
    normalizer: reading.Normalizer = None,
    language: reading.Language = None,
    keep_tags: reading.KeepTags = False,
) -> None:
    """List the words of a corpus's training text, and make a language model of it."""
    from trainers.words.making import make_lexicon

    report = make_lexicon(
        reading.source(corpus, format, root, None, audio_column, text_column, speaker_column),
        path,
        lm=lm,
        order=order,
        normalize_text=normalize_text,
        text=reading.text_rules(normalizer, language, keep_tags),
        allow_commands=allow_commands,
        skip_bad_rows=skip_bad_rows,
        force=force,
    )
    if as_json:
        return print_json(report)
    for note in report["notes"]:
        err.print(note)
    text = f"{report['words']:,} in {report['sentences']:,} transcript(s)"
    part = " of the training part" * bool(report["split"])
    out.print(f"{report['distinct']:,} distinct words, among {text}{part}")
    return out.print(f"Wrote {path}" + f" and {lm}" * bool(lm))


@app.command()
def download(
    name: Annotated[
        str, typer.Argument(help="an4, mini_librispeech, or a LibriSpeech part such as dev-clean.")
    ],
    folder: Annotated[
        Path, typer.Option("--out", "-o", help="The corpus becomes a folder inside this one.")
    ] = Path(),
    mirror: Annotated[str | None, typer.Option(help="Another address for its archives.")] = None,
    as_json: AsJson = False,
) -> None:
    """Fetch a public corpus from its publisher."""
    from trainers.corpora.download import download_corpus

    with progress_bar(f"Fetching {name}, in MB") as progress:
        corpus = download_corpus(name, folder, mirror, progress)
    if as_json:
        print_json({"name": name, "path": str(corpus)})
    else:
        out.print(f"{name} is in {corpus}")


@app.command()
def cache(
    folder: Annotated[
        Path | None, typer.Argument(help="A sweep's data.cache_dir, if it sets one.")
    ] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Delete the cached features.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show where features are cached and how much space they take, or clear them."""
    from rich.filesize import decimal

    from trainers.data.store import clear_cache, describe_cache

    if folder and not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    report = clear_cache(folder) if clear else describe_cache(folder)
    if as_json:
        print_json(report | {"cleared": clear})
    else:
        out.print(f"{report['folder']}: {'freed' if clear else 'holds'} {decimal(report['bytes'])}")
