"""Training progress, on standard error."""

from collections.abc import Sequence
from typing import Self

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar

from branchsweep.cli.output import duration, err, percent
from branchsweep.cli.views import points_table
from dashboards.notices import describe_restart
from dashboards.phrases import describe_stop
from search_space.specs.architecture import Mode
from sweeps.costs.metrics import show_gflops
from sweeps.ledger.entries import Entry
from sweeps.results.results import Results
from sweeps.schedules.outlook import planned_trials, seconds_left
from trainers.jobs.outcome import Epoch
from trainers.jobs.pretraining import Pretraining, PretrainingEpoch


def _time_left(seconds: float, done: int, epochs: int) -> str:
    return f", about {duration(seconds / done * (epochs - done))} left" * (done < epochs)


def print_epoch(curve: Sequence[Epoch], mode: Mode, epochs: int) -> None:
    last, done = curve[-1], len(curve)
    rates = f"dev WER {percent(last.dev[mode].wer)}, CER {percent(last.dev[mode].cer)}"
    left = _time_left(last.seconds, done, epochs)
    err.print(f"Epoch {done}/{epochs}: loss {last.loss:.3f}, {rates}{left}")


def print_pilot_epoch(curve: Sequence[Epoch]) -> None:
    err.print(f"The pilot has ended epoch {len(curve)}, after {duration(curve[-1].seconds)}")


def print_pretraining_epoch(curve: Sequence[PretrainingEpoch], settings: Pretraining) -> None:
    last, done = curve[-1], len(curve)
    used = f"{sum(last.entries_used)} of {settings.groups * settings.entries} entries"
    err.print(
        f"Epoch {done}/{settings.epochs}: loss {last.contrastive_loss:.3f}, accuracy "
        f"{percent(last.accuracy)}, {used}, perplexity {sum(last.perplexity):.1f}"
        + _time_left(last.seconds, done, settings.epochs)
    )


def _describe_progress(results: Results) -> tuple[str, float, float]:
    """Return a line of text, and the seconds spent and left."""
    trials = [entry for entry in results.entries if not entry.is_repeat]
    # A promoted trial runs again, but was counted at its first rung.
    first = results.settings.budgets[0]
    ended = sum(
        entry.status != "running" or (entry.is_searched and entry.budget > first)
        for entry in trials
    )
    planned = planned_trials(results)
    text = f"{ended}/{planned} trials" if planned else f"{ended} trials"
    if repeats := sum(e.is_repeat and e.status != "running" for e in results.entries):
        text += f", {repeats} retrained"
    left = seconds_left(results)
    return text + f", about {duration(left)} left" * (left > 0), results.state.seconds, left


class SweepProgress:
    """An observer that prints a line per ended trial and, on a terminal, keeps a live panel."""

    def __init__(self) -> None:
        self._live = Live(console=err, transient=True, auto_refresh=False, redirect_stdout=False)
        self._begun, self._tested = False, 0
        self._since_summary, self._since_redraw = 0, 0

    def __enter__(self) -> Self:
        if err.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._live.stop()

    def __call__(self, results: Results) -> None:
        if not self._begun:
            self._begun, ended = True, sum(entry.status != "running" for entry in results.entries)
            resumed = f", where {ended} training(s) have ended" if results.entries else ""
            self._tested = len(results.measurements.tested)
            err.print(f"{'Folder':<8}{results.folder}{resumed}")
            for index, line in enumerate(describe_restart(results)):
                err.print(f"{'Changed' * (not index):<8}{line}")
            err.print()
        # A summary goes through every trial, so in a large sweep they come less often.
        gap = len(results.entries) // 50
        if results.config.parent and (tested := len(results.measurements.tested)) > self._tested:
            self._tested = tested
            err.print(f"Scored {tested} model(s) on test")
        if (entry := results.changed) and entry.status != "running":
            err.print(_describe(entry, results))
            self._since_summary += 1
            if not err.is_terminal and self._since_summary > gap:
                self._since_summary = 0
                err.print(f"  {_describe_progress(results)[0]}{_front_in_brief(results)}")
        self._since_redraw += 1
        if err.is_terminal and self._since_redraw > gap:
            self._since_redraw = 0
            self._live.update(_panel(results), refresh=True)


def _label(entry: Entry, results: Results) -> str:
    seed = f", retrained with seed {entry.seed}" * entry.is_repeat
    seed += f", seed {entry.seed}" * (entry.purpose == "ablation" and not entry.is_untrained_cut)
    return f"Trial {entry.number}, {results.title_of(entry)}{seed}"


def _describe(entry: Entry, results: Results) -> str:
    label = _label(entry, results)
    if entry.outcome.error:
        return f"{label}: failed: {entry.outcome.error}"
    error = results.decided_by
    scores = [
        f"{'' if point.mode == 'full' else point.mode + ' '}{error.upper()} "
        f"{percent(getattr(point, error))} at {show_gflops(point.gflops)} GFLOPs"
        for point in results.points_of(entry)
    ]
    rung = f", {describe_stop(entry)}" * (entry.status == "stopped")
    return f"{label}{rung}: {'; '.join(scores)}"


def _front_in_brief(results: Results) -> str:
    error, cost = results.decided_by, results.main_cost
    pairs = [
        f"{percent(getattr(point, error))} at {point.value(cost):.3g}"
        for point in results.front_points
    ]
    return f"; front: {', '.join(pairs)} {cost}" if pairs else ""


def _panel(results: Results) -> RenderableType:
    lines: list[RenderableType] = [""]
    if results.front_points:
        lines += [points_table(results, results.front_points, "Front so far"), ""]
    for entry in results.entries:
        if entry.status == "running":
            curve = entry.outcome.curve
            state = f"epoch {len(curve)}/{entry.budget}" if curve else "starting"
            if entry.budget <= 0:
                state = "scoring on dev" if entry.budget == 0 else "screening on a part of dev"
            if curve:
                rate = curve[-1].measure(results.decided_by)["full"]
                state += f", dev {results.decided_by.upper()} {percent(rate)}"
            lines.append(f"{_label(entry, results)}: {state}")
    status, spent, left = _describe_progress(results)
    return Group(*lines, ProgressBar(spent + left, spent * (left > 0), width=40), f"  {status}")
