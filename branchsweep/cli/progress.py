"""Training progress, on standard error."""

import statistics
from collections.abc import Sequence
from typing import Self

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar

from branchsweep.cli.output import duration, err, percent
from branchsweep.cli.views import points_table
from search_space.specs.architecture import Mode
from sweeps.ledger.points import points_of
from sweeps.ledger.results import Results
from sweeps.ledger.store import Entry
from trainers.training.job import Epoch


def print_epoch(curve: Sequence[Epoch], mode: Mode, epochs: int) -> None:
    last, done = curve[-1], len(curve)
    left = f", about {duration(last.seconds / done * (epochs - done))} left" * (done < epochs)
    wer = percent(last.dev[mode].wer)
    err.print(f"Epoch {done}/{epochs}: loss {last.loss:.3f}, dev WER {wer}{left}")


def planned_trials(results: Results) -> int:
    asked = min(results.facts["config"]["search"]["trials"], results.facts["space"]["size"])
    return max(asked + len(results.facts["baselines"]), len(results.entries))


def seconds_left(results: Results) -> float | None:
    """A running trial keeps its own pace, and those to come take the mean pace so far."""
    paces = {e.id: c[-1].seconds / len(c) for e in results.entries if (c := e.outcome.curve)}
    if not paces:
        return None
    mean, epochs = statistics.mean(paces.values()), results.facts["config"]["train"]["epochs"]
    running = [
        paces.get(entry.id, mean) * (epochs - len(entry.outcome.curve))
        for entry in results.entries
        if entry.status == "running"
    ]
    to_come = (planned_trials(results) - len(results.entries)) * epochs * mean
    return max([(to_come + sum(running)) / results.facts["placement"]["parallel"], *running])


class SweepProgress:
    """An observer that prints a line per ended trial and, on a terminal, keeps a live panel."""

    def __init__(self) -> None:
        self._live = Live(console=err, transient=True, auto_refresh=False, redirect_stdout=False)
        self._ended: set[str] | None = None

    def __enter__(self) -> Self:
        if err.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._live.stop()

    def __call__(self, results: Results) -> None:
        ended = [entry for entry in results.entries if entry.status != "running"]
        if self._ended is None:
            self._ended = {entry.id for entry in ended}
            resumed = f", where {len(ended)} trial(s) have ended" if results.entries else ""
            err.print(f"{'Folder':<8}{results.folder}{resumed}\n")
        left = seconds_left(results)
        status = f"{len(ended)}/{planned_trials(results)} trials"
        status += f", about {duration(left)} left" if left else ""
        for entry in ended:
            if entry.id not in self._ended:
                self._ended.add(entry.id)
                err.print(_describe(entry, results))
                if not err.is_terminal:
                    err.print(f"  {status}{_front_in_brief(results)}")
        if err.is_terminal:
            self._live.update(_panel(results, status, len(ended)), refresh=True)


def _describe(entry: Entry, results: Results) -> str:
    label = f"Trial {entry.number}, {results.title_of(entry)}"
    if entry.outcome.error:
        return f"{label}: failed: {entry.outcome.error}"
    error = results.objectives[0]
    scores = [
        f"{'' if point.mode == 'full' else point.mode + ' '}{error.upper()} "
        f"{percent(getattr(point, error))} at {point.gflops:#.3g} GFLOPs"
        for point in points_of(entry)
    ]
    return f"{label}: {'; '.join(scores)}"


def _front_in_brief(results: Results) -> str:
    error, cost = results.objectives[:2]
    pairs = [
        f"{percent(getattr(point, error))} at {getattr(point, cost):.3g}"
        for point in results.front_points
    ]
    return f"; front: {', '.join(pairs)} {cost}" if pairs else ""


def _panel(results: Results, status: str, ended: int) -> RenderableType:
    lines: list[RenderableType] = [""]
    if results.front_points:
        lines += [points_table(results, results.front_points, "Front so far"), ""]
    for entry in results.entries:
        if entry.status == "running":
            curve = entry.outcome.curve
            state = f"epoch {len(curve)}/{entry.job['epochs']}" if curve else "starting"
            wer = f", dev WER {percent(curve[-1].dev['full'].wer)}" if curve else ""
            lines.append(f"Trial {entry.number}, {results.title_of(entry)}: {state}{wer}")
    return Group(*lines, ProgressBar(planned_trials(results), ended, width=40), f"  {status}")
