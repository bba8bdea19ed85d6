"""How plans and results look in a terminal."""

import math
import shlex
from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from branchsweep.cli.output import duration, percent, table
from dashboards import comparisons
from dashboards.cuts import kept_layers
from dashboards.notices import (
    describe_late_tests,
    describe_over_limits,
    describe_sources,
    failures_by_cause,
)
from dashboards.phrases import (
    compare,
    compare_on_test,
    describe_basis,
    describe_unconfirmed,
    describe_verdicts,
    rate_with_interval,
)
from search_space.cuts.names import LEGEND
from sweeps.costs.metrics import COSTS, FORECAST, CostLabel, show_gflops
from sweeps.ledger.store import RESOLVED_CONFIG
from sweeps.results.points import Point
from sweeps.results.results import Results
from sweeps.results.scaled import Scaled
from sweeps.results.weights import SavedModel
from trainers.jobs.job import SCREENING


def _split(counts: dict[str, Any]) -> str:
    speakers = f", {counts['speakers']:,} speakers" if counts["speakers"] else ""
    size = f"{counts['utterances']:,} utterances, {duration(counts['seconds'])}"
    return f"{size}, {counts['words']:,} words{speakers}"


def _gpu_share(one: dict[str, Any]) -> str:
    free = f"{one['free_bytes'] / 2**30:.1f} GiB free"
    return f"{one['device']} ({one['gpu']}): {one['trials']} trial(s) at a time, in {free}"


def _teacher_cost(teacher: dict[str, Any]) -> str:
    whole = "{name} up to layer {layers}, {gflops:,.0f} GFLOPs once".format(**teacher)
    if not (audio := teacher["uncached_audio_seconds"]):
        return f"{whole}; all cached"
    return (
        f"{whole}; roughly {duration(teacher['estimated_seconds'])} for {duration(audio)} of audio"
    )


def _describe_parent(parent: dict[str, Any]) -> str:
    work = "its cuts are healed" if parent["heals"] else "its cuts are scored without training"
    if not parent["has_head"]:
        work = "it has no head, so it and each cut are trained for one"
    return f"{parent['name']}, {show_gflops(parent['gflops'])} GFLOPs; {work}"


def print_plan(summary: dict[str, Any], console: Console) -> None:
    data, space, placement = summary["data"], summary["space"], summary["placement"]
    size = (
        f"{space['size']:,}" if space["size"] < 10**9 else f"over 1e{len(str(space['size'])) - 1}"
    )
    device = f" and {placement['gpus']:g} GPU" if placement["gpus"] else ", on the CPU"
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
        *(("GPU", _gpu_share(one)) for one in placement["devices"]),
    ]
    if summary.get("target") or summary["rtf_device"]:
        rows.append(("RTF", summary.get("target") or f"timed on {summary['rtf_device']}"))
    ablation = summary.get("ablation")
    if ablation or not space["size"]:  # Nothing is drawn.
        rows = [row for row in rows if row[0] != "Space"]
    if ablation:
        rows.append(("Seeds", str(ablation["seeds"])))
        line = "{name}: {summary}, {0} GFLOPs, {params:,} parameters"
        rows += [
            ("Model", line.format(show_gflops(one["gflops"]), **one))
            for one in ablation["variants"]
        ]
    if teacher := summary.get("teacher"):
        rows.append(("Teacher", _teacher_cost(teacher)))
    if parent := summary.get("parent"):
        rows.append(("Parent", _describe_parent(parent)))
    if rungs := summary["budgets"][:-1]:
        epochs = " or ".join(str(rung) for rung in rungs if rung != SCREENING)
        stops = ["its screening on a part of dev"] * (SCREENING in rungs)
        stops += [f"epoch {epochs}"] * bool(epochs)
        rows.append(("Rungs", f"a trial may stop after {', or '.join(stops)}"))
    if most := summary.get("max_trial_seconds"):
        rows.append(("Draws", f"to suit search.max_time, of models that train in {duration(most)}"))
    for label, text in rows:
        console.print(f"{label:<8}{text}")


def print_estimate(report: dict[str, Any], console: Console) -> None:
    trials, fitting = report["trials"], report["trials_that_fit"]
    count = (
        f"about {fitting:,}" if fitting is not None and fitting < (trials or math.inf) else trials
    )
    work = f"{count} trial(s)" + f" of up to {report['epochs']} epoch(s)" * bool(report["epochs"])
    work += ", with confirmation" * bool(report["confirmation_seeds"])
    console.print(f"{'Time':<8}roughly {duration(report['estimated_seconds'])} for {work}")


def print_pilot(pilot: dict[str, Any], console: Console) -> None:
    title = "Pilot: {name}, {0} GFLOPs, with {share:.0%} of a trial's training"
    headers = ["Epoch", "Train loss", "Dev loss", "Dev WER", "Dev CER", "Seconds"]
    grid = table([], headers, title.format(show_gflops(pilot["gflops"]), **pilot))
    for row in pilot["curve"]:
        losses = (f"{row[key]:.3f}" if row[key] else "" for key in ("train_loss", "dev_loss"))
        rates = percent(row["wer"]), percent(row["cer"])
        grid.add_row(str(row["epoch"]), *losses, *rates, f"{row['seconds']:.0f}")
    console.print()
    console.print(grid)
    speed = pilot["audio_seconds_per_second"]
    console.print(f"A worker trains on {speed:,.0f} s of audio a second, with its scoring.")
    console.print(pilot["verdict"])


def _cost_cell(point: Point, name: str, label: CostLabel) -> str:
    """Write a cost, with a tilde if it is a forecast."""
    if name not in point.costs:
        return ""
    value, source = point.costs[name]
    return "~" * (source == FORECAST) + label.show(value)


def points_table(
    results: Results, points: Sequence[Point], title: str, *, listing: bool = False
) -> Table:
    """Make a table of points. Confirmed ones have intervals, on dev and the first test set."""
    error = results.decided_by
    confirmed = not listing and all(point.wer_low is not None for point in points)
    shown = results.cost_names if confirmed else ["gflops", "params", *results.cost_names]
    costs = {name: results.settings.cost_labels[name] for name in shown}
    tested = [] if listing else _tests_of(results, points)[:1]
    headers = ["Epochs"] * listing + ["WER", "CER"]
    if confirmed := confirmed and bool(points):
        headers = [f"Dev {error.upper()}"]
    headers += [f"Test {error.upper()}"] * len(tested)
    # An objective that did not decide is still reported.
    reported = [name for name in [results.error_rate] if confirmed and name != error]
    headers += [f"Dev {name.upper()}" for name in reported]
    headers += [label.header for label in costs.values()]
    grid = table(["Trial", "Architecture", "Mode"], headers, title)
    origins = {entry.model: entry.number for entry in results.entries if not entry.is_repeat}
    for point in points:
        entry = point.entry
        rates = [percent(point.wer) or results.status_of(entry), percent(point.cer)]
        if confirmed:
            rates = [rate_with_interval(point.front_row(), error)]
        rates += [
            rate_with_interval(point.tests[k], error) if k in point.tests else "" for k in tested
        ]
        rates += [percent(getattr(point, name)) for name in reported]
        mark = " *" * (listing and results.is_on_front(point))
        mark += " !" * (listing and not results.is_within_limits(point))
        name = f"repeats {origins[entry.model]}" if entry.is_repeat else results.title_of(entry)
        epochs = [
            "screened" if entry.budget == SCREENING else str(len(entry.outcome.curve))
        ] * listing
        sizes = [_cost_cell(point, name, label) for name, label in costs.items()]
        grid.add_row(f"{point.trial}{mark}", name, point.mode, *epochs, *rates, *sizes)
    return grid


def _tests_of(results: Results, points: Sequence[Point]) -> list[str]:
    return [name for name in results.settings.data.tests if any(name in p.tests for p in points)]


def _tests_table(results: Results, points: Sequence[Point]) -> Table:
    error, names = results.decided_by, _tests_of(results, points)
    grid = table(["Trial", "Mode"], names, f"{error.upper()} on each test set")
    for point in points:
        rates = (
            rate_with_interval(point.tests[k], error) if k in point.tests else "" for k in names
        )
        grid.add_row(str(point.trial), point.mode, *rates)
    return grid


def print_points(results: Results, points: Sequence[Point], title: str, console: Console) -> None:
    """Print a table of points, and say how far its figures can be trusted."""
    console.print(points_table(results, points, f"{title} ({describe_basis(points)})"))
    if len(_tests_of(results, points)) > 1:
        console.print(_tests_table(results, points))
    test = " Test did not." * bool(points[0].tests)
    error = results.decided_by.upper()
    console.print(f"Dev steered the choice, by {error}, so its figures may be too kind.{test}")
    for sentence in *describe_late_tests(results), *describe_sources(results):
        console.print(sentence)


def print_pick(
    results: Results, point: Point, baselines: Sequence[Point], noun: str, console: Console
) -> None:
    print_points(results, [point], f"{noun} {point.id}", console)
    if kept := kept_layers(point.entry, results):
        console.print("It keeps of the parent's layers:")
        console.print(*(f"{index:>4}  {text}" for index, text in enumerate(kept)), sep="\n")
    for tie in results.ties(point):
        name = f"trial {tie.trial} ({results.title_of(tie.entry)}, {tie.mode})"
        gap = compare(tie, point, results)
        console.print(f"Cheaper, and not shown to be worse: {name}\n  {gap}")
    for baseline in baselines:
        console.print(f"Against {baseline.baseline}: {compare(point, baseline, results)}")
        for line in compare_on_test(point, baseline, results):
            console.print(f"  {line}")


def print_scaled(scaled: Scaled, console: Console) -> None:
    report = scaled.report()
    grid = table(["", "Architecture"], ["Layers", "Stem channels", "GFLOPs", "Params"])
    for label, spec, row in (
        ("Proxy", scaled.proxy.architecture, report["scaled_from"]),
        ("Scaled", scaled.architecture, report),
    ):
        shape = str(len(spec.layers)), str(spec.stem.channels or spec.width)
        grid.add_row(label, spec.name, *shape, show_gflops(row["gflops"]), f"{row['params']:,}")
    console.print()
    console.print(grid)
    console.print(f"That is {abs(report['off_target']):.1%} off the target, with the head counted.")
    console.print(scaled.note + " The error rates above are the proxy's." * scaled.untested)


def print_unconfirmed(results: Results, console: Console) -> None:
    if sentence := describe_unconfirmed(results):
        console.print(sentence)


def _print_comparisons(results: Results, console: Console) -> None:
    for split in comparisons.splits_of(results):
        header, rows = comparisons.cells(results, split)
        grid = table(header[:1], header[1:], f"Against the baseline, on {split}")
        for *texts, verdict in rows:
            grid.add_row(*texts, verdict.partition(":")[0])
        console.print(grid)
        for row in results.compared:
            if row.split == split and (advice := comparisons.advice(row)):
                console.print(f"{comparisons.label_of(row)}: {advice}")
        console.print()
    for variant in results.roster.variants:
        if variant.own_architecture:
            console.print(f"{variant.name} is given whole: {variant.changes}")
    pending = [describe_verdicts(results)]
    console.print(*(comparisons.notes(results) if results.compared else pending), sep="\n")


def print_cautions(results: Results, console: Console) -> None:
    if results.cautions:
        console.print(*results.cautions, sep="\n", end="\n\n", style="yellow")


def print_findings(results: Results, console: Console) -> None:
    for group in failures_by_cause(results):
        trials = ", ".join(str(entry.number) for entry in group)
        console.print(f"Trial{'s' * (len(group) > 1)} {trials} failed: {group[0].outcome.error}")
    if to_retry := sum(entry.failure == "machine" for entry in results.entries):
        console.print(
            f"The machine failed {to_retry} trial(s), so the next `run` tries them again."
        )
    if results.is_ablation:
        _print_comparisons(results, console)
    elif results.front_points:
        print_points(results, results.front_points, "Front", console)
        if results.config.parent:
            console.print(LEGEND)
    print_unconfirmed(results, console)
    for sentence in describe_over_limits(results):
        console.print(sentence)
    if rivals := results.rivals():
        console.print()
        console.print(points_table(results, [baseline for baseline, _ in rivals], "Baselines"))
    for baseline, rival in rivals:
        found = "nothing found costs as little"
        if rival:
            found = f"trial {rival.trial} has {compare(rival, baseline, results)}"
        console.print(f"Against {baseline.baseline}: {found}")


def print_validation(report: dict[str, Any], console: Console) -> None:
    error, label = report["metric"].upper(), COSTS[report["cost"]].label
    header = label.header
    grid = table(["Role", "Architecture", "Mode"], [header, f"Proxy {error}", f"Full {error}"])
    for row in sorted(report["models"], key=lambda row: row[report["cost"]]):
        rates = (percent(row[key]) or "failed" for key in ("proxy", "full"))
        grid.add_row(row["role"], row["name"], row["mode"], label.show(row[report["cost"]]), *rates)
    console.print(grid)
    console.print("\nRank agreement with the longer recipe (Kendall's tau, 95% interval):")
    for source, key in ("the proxy", "proxy_agreement"), (f"{header} alone", "cost_agreement"):
        text = "{tau:.2f} ({low:.2f} to {high:.2f})".format(**report[key]) if report[key] else ""
        console.print(f"  {source:<14}{text or 'undefined, since one side does not vary'}")


def train_command(architecture: Path, folder: Path) -> str:
    """Return a `train` command to paste, which names a model folder that is not taken."""
    names = chain(["model"], (f"model-{number}" for number in count(2)))
    out, config = next(name for name in names if not Path(name).exists()), folder / RESOLVED_CONFIG
    return shlex.join(
        ["branchsweep", "train", str(architecture), "--config", str(config), "--out", out]
    )


def print_written(
    sweep: Path, path: Path | None, saved: SavedModel | None, console: Console
) -> None:
    if saved:
        command = shlex.join(["branchsweep", "transcribe", saved.folder, "AUDIO"])
        console.print(f"\n{saved}\nWrote {saved.folder}. Use it:\n  {command}")
    if path:
        console.print(f"\nWrote {path}. Train it:\n  {train_command(path, sweep)}")
    elif not saved:
        console.print(
            "\nAdd -o best.yaml to write its architecture file, or --model DIR its weights."
        )


def print_next_steps(results: Results, console: Console) -> None:
    folder, quoted = results.folder, shlex.quote(str(results.folder))
    if results.learning.is_noise:
        console.print("Next, look at the curves, or try a changed sweep file briefly:")
        console.print(f"  branchsweep ui {quoted}\n  branchsweep check SWEEP.yaml --pilot")
        return
    if results.is_ablation:
        console.print("Next, browse the results, or take a table for a paper:")
        console.print(f"  branchsweep ui {quoted}\n  branchsweep table {quoted} --format latex")
        return
    if results.config.parent:
        console.print("Next, browse the front, and take the cheapest cut that is nearly as good:")
        console.print(f"  branchsweep ui {quoted}")
        console.print(f"  branchsweep best {quoted} --within 5% --model model")
        return
    console.print("Next, browse the front, take the best architecture, and train it:")
    console.print(f"  branchsweep ui {quoted}")
    console.print(f"  branchsweep best {quoted} -o best.yaml")
    console.print(f"  {train_command(Path('best.yaml'), folder)}")
