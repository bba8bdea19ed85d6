"""What all commands share: results go to standard output, and the rest to standard error."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table

# Markup is off so that users' text stays text, and wrapping so that commands can be pasted.
out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object instead.")]
Force = Annotated[
    bool, typer.Option("--force", help="Replace a file that is no earlier output of this kind.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key, such as search.trials=40."),
]
Device = Annotated[
    str | None,
    typer.Option(
        "--device",
        metavar="DEVICE",
        help="auto, cpu, cuda or such as cuda:1. auto takes a GPU if one works.",
    ),
]
Plugins = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE", help="Defines a block, or another part, of your own."),
]


def load_plugins(paths: Sequence[Path] | None) -> None:
    from branchsweep_base.plugins import load_plugin

    for path in paths or ():
        load_plugin(path)


def print_json(data: dict[str, Any]) -> None:
    print(json.dumps(data, indent=2, allow_nan=False))


def table(words: Sequence[str], numbers: Sequence[str], title: str | None = None) -> Table:
    """Make an empty table with columns of words, and then right-aligned columns of numbers."""
    result = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, show_edge=False)
    result.pad_edge, result.collapse_padding = False, True
    for header in words:
        result.add_column(header, overflow="fold")
    for header in numbers:
        result.add_column(header, justify="right", no_wrap=True)
    return result


def percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{100 * fraction:.1f}%"


def describe_rates(score: Mapping[str, Any], head: str) -> str:
    if head == "classifier":
        return f"error rate {percent(score['wer'])}"
    return f"WER {percent(score['wer'])}, CER {percent(score['cer'])}"


def describe_difference(found: Mapping[str, Any]) -> str:
    """Write the `difference` of `evaluate`, in points."""
    if found["wer_low"] is None:
        return f"WER {100 * found['wer']:+.1f} points. One utterance gives no interval."
    rates = (
        "{} {:+.1f} points ({:+.1f} to {:+.1f})".format(
            rate.upper(), *(100 * found[rate + end] for end in ("", "_low", "_high"))
        )
        for rate in ("wer", "cer")
    )
    return f"{', '.join(rates)}, with 95% intervals over {found['units']:,} {found['over']}"


def print_device(report: Mapping[str, Any]) -> None:
    """Say what a model runs on, from the fields that `describe_device` gives."""
    gpu = f" ({report['gpu']})" if report["gpu"] else ""
    err.print(f"Device: {report['device']}{gpu}, with {report['threads']} thread(s)")


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function of (done, total). The bar shows from its first call, on terminals only."""
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:
        task = bar.add_task(label, visible=False)
        yield lambda done, total: bar.update(task, completed=done, total=total, visible=True)
