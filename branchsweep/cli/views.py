"""How plans and results look in a terminal."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from branchsweep.cli.output import duration, percent, table
from sweeps.ledger.points import Point
from sweeps.ledger.results import Results
from sweeps.ledger.store import RESOLVED_CONFIG

_COST_NAMES = {"gflops": "GFLOPs", "params": "parameters"}


def _split(counts: dict[str, Any]) -> str:
    speakers = f", {counts['speakers']:,} speakers" if counts["speakers"] else ""
    size = f"{counts['utterances']:,} utterances, {duration(counts['seconds'])}"
    return f"{size}, {counts['words']:,} words{speakers}"


def print_plan(summary: dict[str, Any], console: Console) -> None:
    data, space, placement = summary["data"], summary["space"], summary["placement"]
    size = (
        f"{space['size']:,}" if space["size"] < 10**9 else f"over 1e{len(str(space['size'])) - 1}"
    )
    device = f" and {placement['gpus']:g} GPU" if placement["gpus"] else ""
    left_out = f" ({data['left_out']:,} left out as too short)" if data["left_out"] else ""
    rows = [
        ("Sweep", summary["name"]),
        ("Train", _split(data["train"]) + left_out),
        ("Dev", _split(data["dev"])),
        *(("Test", f"{name}: {_split(counts)}") for name, counts in data["tests"].items()),
        *(("Note", note) for note in data["notes"] if note not in data["cautions"]),
        ("Tokens", f"{data['tokens']:,}, with the blank"),
        (
            "Space",
            "{} architectures, {:.3g} to {:.3g} GFLOPs, {:,} to {:,} parameters".format(
                size, *space["gflops"], *space["params"]
            ),
        ),
        ("Workers", f"{placement['parallel']}, each with {placement['threads']} thread(s){device}"),
    ]
    for label, text in rows:
        console.print(f"{label:<8}{text}")


def compare(point: Point, baseline: Point, results: Results) -> str:
    """Such as `WER 1.2 points lower, at 0.45 times the GFLOPs`."""
    error, cost = results.objectives[:2]
    gap = 100 * (getattr(point, error) - getattr(baseline, error))
    ratio = getattr(point, cost) / getattr(baseline, cost)
    difference = f"{error.upper()} {abs(gap):.1f} points {'higher' if gap > 0 else 'lower'}"
    return f"{difference}, at {ratio:.2f} times the {_COST_NAMES[cost]}"


def points_table(results: Results, points: Sequence[Point], title: str) -> Table:
    grid = table(["Trial", "Architecture", "Mode"], ["WER", "CER", "GFLOPs", "Params"], title)
    front = set(results.front_points)
    for point in points:
        rates = [percent(point.wer), percent(point.cer)]
        if point.wer is None:
            rates[0] = results.status_of(point.entry)
        mark = " *" if point in front and points is not results.front_points else ""
        sizes = f"{point.gflops:#.3g}", f"{point.params:,}"
        grid.add_row(
            f"{point.trial}{mark}", results.title_of(point.entry), point.mode, *rates, *sizes
        )
    return grid


def print_front(results: Results, console: Console) -> None:
    for entry in results.entries:
        if entry.outcome.error:
            console.print(f"Trial {entry.number} failed: {entry.outcome.error}")
    if results.front_points:
        console.print(points_table(results, results.front_points, "Front (dev, one seed each)"))
    if rivals := results.rivals():
        console.print()
        console.print(points_table(results, [baseline for baseline, _ in rivals], "Baselines"))
    for baseline, rival in rivals:
        found = "nothing found costs as little"
        if rival:
            found = f"trial {rival.trial} has {compare(rival, baseline, results)}"
        console.print(f"Against {baseline.baseline}: {found}")


def describe_status(results: Results) -> str:
    statuses = [results.status_of(entry) for entry in results.entries]
    counts = ", ".join(f"{statuses.count(name)} {name}" for name in dict.fromkeys(statuses))
    ending = f"; {results.facts['ending']}" if results.facts["ending"] else ""
    return f"{results.name}: {results.status}, {counts or 'no trials'}{ending}"


def train_command(architecture: Path, folder: Path) -> str:
    config = folder / RESOLVED_CONFIG
    return shlex.join(
        ["branchsweep", "train", str(architecture), "--config", str(config), "--out", "model"]
    )


def print_next_steps(folder: Path, console: Console) -> None:
    quoted = shlex.quote(str(folder))
    console.print("Next, browse the front, take the best architecture, and train it:")
    console.print(f"  branchsweep ui {quoted}")
    console.print(f"  branchsweep best {quoted} -o best.yaml")
    console.print(f"  {train_command(Path('best.yaml'), folder)}")
