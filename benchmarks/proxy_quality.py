"""How noisy the default recipe is on AN4, and how well short runs rank architectures.

    python benchmarks/proxy_quality.py AN4_FOLDER [--studies noise ranking] [--set KEY=VALUE]

Results are kept in --out, so a second run trains only what is missing. Exits with 1 if a target
is missed.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path
from typing import Any

from measuring import proxy, train_all
from scipy.stats import kendalltau

from search_space.cost import cost
from sweeps.config.sweep import load_sweep

SEEDS = range(1, 6)  # The recipe was tuned on seeds from 100 up.
NOISE = [proxy("MMM"), proxy("APM"), proxy("CCC"), proxy("MWMAMM")]
# Depth is crossed with block and width, so that neither it nor cost alone sets the order.
RANKING = [
    *(proxy(layers, 64) for layers in ("M", "MMM", "MMMMMM", "AA", "AAAA", "C", "CCC", "PP")),
    proxy("AMAMAM", 48),
    proxy("WWWW", 32),
    proxy("MC", 96, rate=8),
    proxy("MM", 48, kind="conv2d", channels=16),
]
STUCK = 0.6  # A run that is still on the blank plateau has a WER near 1.


def noise(sweep: dict[str, Any], options: argparse.Namespace) -> dict[str, Any]:
    wers: dict[str, list[float]] = {}
    configs = [load_sweep(sweep | {"seed": seed}, options.set) for seed in SEEDS]
    for job, curve in train_all([(c, spec) for c in configs for spec in NOISE], options.out):
        wers.setdefault(job.architecture.name, []).append(curve[-1].dev["full"].wer)
    every = [wer for runs in wers.values() for wer in runs]
    pooled = statistics.fmean(map(statistics.variance, wers.values())) ** 0.5
    mean, stuck = statistics.fmean(every), sum(wer > STUCK for wer in every)
    met = pooled <= 0.012 and mean <= 0.23 and not stuck
    return {"wer": wers, "mean": mean, "pooled_sd": pooled, "stuck": stuck, "met": met}


def ranking(sweep: dict[str, Any], options: argparse.Namespace) -> dict[str, Any]:
    """Short and long runs have different seeds, so they share no luck."""
    configs = [
        load_sweep(sweep | {"seed": seed}, [*options.set, f"train.epochs={epochs}"])
        for seed, epochs in ((1, 4), (2, 24))
    ]
    runs = train_all([(config, spec) for config in configs for spec in RANKING], options.out)
    wers = [curve[-1].dev["full"].wer for _, curve in runs]
    short, long = wers[: len(RANKING)], wers[len(RANKING) :]
    gflops = [cost(job.architecture).total_flops / 1e9 for job, _ in runs[: len(RANKING)]]
    depths = [len(spec.layers) for spec in RANKING]
    # Positive if deep models lose more by being cut short than shallow ones do.
    penalty = kendalltau(depths, [a / b for a, b in zip(short, long, strict=True)])
    return {
        "wer": {s.name: row for s, *row in zip(RANKING, short, long, strict=True)},
        "tau_of_4_epochs": kendalltau(short, long).statistic,
        "tau_of_flops": -kendalltau(gflops, long).statistic,
        "depth_penalty_tau": penalty.statistic,
        "depth_penalty_p": penalty.pvalue,
        "met": bool(penalty.statistic <= 0 or penalty.pvalue > 0.05),
    }


def main() -> None:
    studies = {"noise": noise, "ranking": ranking}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("an4", type=Path)
    parser.add_argument("--studies", nargs="+", choices=studies, default=list(studies))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--out", type=Path, default=Path("runs/proxy_quality"))
    options = parser.parse_args()
    sweep = {"data": {"train": options.an4}}
    report = {name: studies[name](sweep, options) for name in options.studies}
    print(json.dumps(report, indent=2))
    sys.exit(not all(study["met"] for study in report.values()))


if __name__ == "__main__":
    main()
