"""The AN4 study's table, gaps and plot.

python examples/an4_study/report.py runs/study study.png
"""

import argparse
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

import branchsweep
from branchsweep import Point

WINNER = "baseline"  # The ablation compares every other model with it.
COLORS = {WINNER: "#0072B2", "conformer": "#CC79A7", "branchformer": "#009E73"}
KINDS = {"1x": "", "2x": ", twice the FLOPs", "1x_usual_stem": ", usual stem"}

Estimate = tuple[float, float, float]  # A value, and the ends of its 95% interval.


def label(point: Point) -> str:
    family, _, kind = point.variant.partition("_")
    return "Winner" if family == WINNER else family.capitalize() + KINDS[kind]


def on_test(point: Point) -> Estimate:
    (rates,) = point.tests.values()
    return 100 * rates["wer"], 100 * rates["wer_low"], 100 * rates["wer_high"]


def gap(one: Point, other: Point) -> Estimate:
    """One's test WER less the other's, paired by seed and speaker."""
    (name,) = one.tests
    value, low, high = one.minus(other, "wer", f"test/{name}").interval
    return 100 * value, 100 * low, 100 * high


def describe_gap(one: Point, other: Point) -> str:
    return "{:+.2f} ({:+.2f} to {:+.2f})".format(*gap(one, other))


def print_table(points: dict[str, Point]) -> None:
    winner = points[WINNER]
    print("| Model | Architecture | GFLOPs | Parameters | Dev | Test | Winner less this, on test |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: |")
    for point in points.values():
        cells = [label(point), point.name, f"{point.gflops:.3f}", f"{point.params:,}"]
        cells += [f"{100 * point.wer:.1f}", "{:.2f} ({:.1f}-{:.1f})".format(*on_test(point))]
        cells += ["" if point is winner else describe_gap(winner, point)]
        print("|", " | ".join(cells), "|")


def print_gaps(points: dict[str, Point]) -> None:
    def best_on_dev(suffix: str) -> Point:
        return min((p for name, p in points.items() if name.endswith(suffix)), key=lambda p: p.wer)

    winner, rival, usual = points[WINNER], best_on_dev("_2x"), best_on_dev("_usual_stem")
    chosen = points[usual.variant.removesuffix("_usual_stem")]
    print(f"\nAgainst {label(rival)}: {describe_gap(winner, rival)}")
    print(f"Over the usual stem: {describe_gap(winner, usual)}")
    print(f"  from the baseline's choice of stem: {describe_gap(chosen, usual)}")
    print(f"  from the rest of the search: {describe_gap(winner, chosen)}")


def draw(axes: Axes, row: int, point: Point, estimate: Estimate) -> None:
    value, low, high = estimate
    color = COLORS[point.variant.split("_")[0]]
    axes.errorbar(value, row, xerr=[[value - low], [high - value]], fmt="o", color=color, capsize=3)


def plot(points: dict[str, Point], path: Path) -> None:
    figure = Figure(figsize=(9, 3.4), dpi=120, layout="constrained")
    rates, gaps = figure.subplots(ncols=2, sharey=True)
    for row, point in enumerate(points.values()):
        draw(rates, row, point, on_test(point))
        if point.variant != WINNER:
            draw(gaps, row, point, gap(points[WINNER], point))
    names = [f"{label(point)}\n{point.gflops:.3f} GFLOPs" for point in points.values()]
    rates.set_yticks(range(len(names)), names, fontsize=9)
    rates.set(xlabel="Test WER, %", xlim=(0, None), ylim=(len(names) - 0.5, -0.7))
    gaps.set(xlabel="Winner less this model, in points, paired")
    gaps.axvline(0, color="lightgrey", zorder=0)
    for axes in rates, gaps:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path, help="the folder that run.py wrote")
    parser.add_argument("plot", type=Path)
    arguments = parser.parse_args()
    results = branchsweep.load_results(arguments.study / "long")
    points = {point.variant: point for point in results.confirmed}
    print_table(points)
    print_gaps(points)
    plot(points, arguments.plot)


if __name__ == "__main__":
    main()
