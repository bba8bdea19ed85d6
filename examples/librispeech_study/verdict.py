"""The study's report, from the errors that each model made by seed and speaker."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from sweeps.stats.intervals import Interval, paired_difference, rate_interval
from trainers.jobs.outcome import Counts

Row = Mapping[str, Any]
MARGIN = 0.01
DEV, TEST = "dev", "test/test"


def counts(row: Row, split: str, metric: str) -> tuple[list[Any], Any]:
    """Return the errors by seed and speaker, and the lengths by speaker."""
    found = [Counts.model_validate(seed[split]).of(metric) for seed in row["seeds"]]
    return [errors for errors, _ in found], found[0][1]


def error_rate(row: Row, split: str, metric: str = "cer") -> float:
    return rate_interval(*counts(row, split, metric)).value


def gap(one: Row, other: Row, metric: str = "cer") -> Interval:
    """Return one model's error rate on test less another's."""
    (errors, lengths), (others, _) = counts(one, TEST, metric), counts(other, TEST, metric)
    return paired_difference(errors, others, lengths).interval


def signed(interval: Interval) -> str:
    return "{:+.2f} ({:+.2f} to {:+.2f})".format(*(100 * one for one in interval))


def print_table(results: Mapping[str, Row]) -> None:
    print(
        "| Model | Architecture | GFLOPs | Dev CER, % | Test CER, % | Test WER, % "
        "| Winner's test CER less this, points |"
    )
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: |")
    winner = results["winner"]
    for name, row in results.items():
        if row == winner and name != "winner":
            continue
        cells = [f"`{name}`", f"{row['name']} lr={row['lr']}", f"{row['gflops']:.3f}"]
        for split, metric in (DEV, "cer"), (TEST, "cer"), (TEST, "wer"):
            cells.append(f"{100 * error_rate(row, split, metric):.1f}")
        cells.append("" if row == winner else signed(gap(winner, row)))
        print("|", " | ".join(cells), "|")


def print_verdict(results: Mapping[str, Row]) -> None:
    winner, bounds = results["winner"], []
    for cost in "_2x", "_1x":
        names = [name for name in results if name.endswith(cost)]
        rival = min(names, key=lambda name: error_rate(results[name], DEV))
        cer, wer = (gap(winner, results[rival], metric) for metric in ("cer", "wer"))
        print(f"The winner less {rival}: CER {signed(cer)}, WER {signed(wer)}")
        bounds.append(cer.high)
    has_parity = bounds[0] <= MARGIN and bounds[1] < 0
    print(f"Parity at half the FLOPs is {'shown' if has_parity else 'not shown'}.")


def print_gains(results: Mapping[str, Row]) -> None:
    usual = next(name for name in results if name.endswith("_usual_stem"))
    names = usual, usual.removesuffix("_usual_stem"), "winner_flat", "winner"
    steps = pairwise(results[name] for name in names)
    for part, (before, after) in zip(("stem", "blocks", "frame rates"), steps, strict=True):
        change = "none, as it is one model" if after == before else signed(gap(after, before))
        print(f"Change in CER from the {part}: {change}")


def print_searches(search: Row, rivals: Mapping[str, Row]) -> None:
    for name, found in ("The search", [search]), ("The rivals", list(rivals.values())):
        trials, seconds = (sum(one[key] for one in found) for key in ("trials", "seconds"))
        print(f"{name}: {trials} trials, {seconds / 60:.0f} min of training")
    for name, key in ("the proxy", "proxy_agreement"), ("FLOPs alone", "cost_agreement"):
        tau = "{tau:.2f} ({low:.2f} to {high:.2f})".format(**search["validation"][key])
        print(f"Kendall's tau of {name} with the longer training: {tau}")


def print_report(results: Mapping[str, Row], search: Row, rivals: Mapping[str, Row]) -> None:
    print_table(results)
    print()
    print_verdict(results)
    print()
    print_gains(results)
    print()
    print_searches(search, rivals)
