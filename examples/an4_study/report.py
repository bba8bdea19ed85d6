"""The headline study's table, verdicts and plot.

python examples/an4_study/report.py runs/study docs/study.png
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

import branchsweep

TARGET_WER, PARITY_MARGIN = 0.10, 0.02
STYLES = {
    "baseline": ("searched", "#0072B2", "*"),
    "conformer": ("Conformer", "#CC79A7", "s"),
    "branchformer": ("Branchformer", "#009E73", "o"),
}


def on_test(point: branchsweep.Point) -> tuple[float, float, float]:
    (rates,) = point.tests.values()
    return 100 * rates["wer"], 100 * rates["wer_low"], 100 * rates["wer_high"]


def report(results: branchsweep.Results) -> None:
    points = {point.variant: point for point in results.confirmed}
    split, winner = f"test/{next(iter(points['baseline'].tests))}", points["baseline"]

    def gap(one: branchsweep.Point, other: branchsweep.Point) -> str:
        interval = one.minus(other, "wer", split).interval
        return "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * value for value in interval))

    def best_on_dev(suffix: str) -> branchsweep.Point:
        return min((p for name, p in points.items() if name.endswith(suffix)), key=lambda p: p.wer)

    print("| Model | Architecture | lr | GFLOPs | Dev | Test | Winner less this, on test |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: |")
    for name, point in points.items():
        cells = ["winner" if point is winner else name, point.name, point.spec["train"]["lr"]]
        cells += [f"{point.gflops:.3f}", f"{100 * point.wer:.1f}"]
        cells += ["{:.1f} ({:.1f}-{:.1f})".format(*on_test(point))]
        cells += ["" if point is winner else gap(winner, point)]
        print("|", " | ".join(map(str, cells)), "|")

    rival, usual = best_on_dev("_2x"), best_on_dev("_usual_stem")
    chosen = points[usual.variant.removesuffix("_usual_stem")]
    has_parity = winner.minus(rival, "wer", split).interval.high <= PARITY_MARGIN
    print(f"\nTest WER of at most {TARGET_WER:.0%}: {winner.test_wer <= TARGET_WER}")
    print(f"Parity with {rival.variant}: {has_parity}, at {gap(winner, rival)}")
    print(f"Over the usual stem: {gap(winner, usual)}")
    print(f"  from the choice of stem: {gap(chosen, usual)}")
    print(f"  from the layers: {gap(winner, chosen)}")


def plot(results: branchsweep.Results, path: Path) -> None:
    figure = Figure(figsize=(7, 3.8), dpi=120, layout="constrained")
    axes = figure.subplots()
    for index, point in enumerate(results.confirmed):
        label, color, marker = STYLES[point.variant.split("_")[0]]
        is_usual, (wer, low, high) = point.variant.endswith("_usual_stem"), on_test(point)
        axes.errorbar(
            point.gflops * (1 + 0.012 * (index - 2.5)),  # Apart, so that the bars can be read.
            wer,
            [[wer - low], [high - wer]],
            fmt=marker,
            color=color,
            markerfacecolor="white" if is_usual else color,
            markersize=14 if marker == "*" else 7,
            capsize=3,
            label=label + ", usual stem" * is_usual,
        )
    axes.axhline(100 * TARGET_WER, color="grey", linestyle=":", label="target")
    axes.set(xlabel="GFLOPs on 10 s of audio", ylabel="Test WER, %, with its 95% interval")
    axes.set_ylim(bottom=0)
    axes.spines[["top", "right"]].set_visible(False)
    labelled = dict(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
    figure.legend(labelled.values(), labelled, loc="outside right upper", frameon=False)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path, help="the folder that run.py wrote")
    parser.add_argument("plot", type=Path)
    arguments = parser.parse_args()
    results = branchsweep.load_results(arguments.study / "long")
    report(results)
    plot(results, arguments.plot)


if __name__ == "__main__":
    main()
