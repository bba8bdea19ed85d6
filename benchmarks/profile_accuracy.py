"""How well a profile of a space forecasts the times of architectures that it has not seen."""

import argparse
import statistics
import tempfile
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import moocore
import torch
from scipy.stats import kendalltau

import branchsweep
from branchsweep import Architecture, Results
from sweeps.costs.linear import predict
from sweeps.costs.profile import read_profile
from sweeps.plans.profiling import MODELS, draw_models, read_for_profile
from trainers.deployment.timing import real_time_factors


def print_fronts(results: Results, specs: Sequence[Architecture], times: Sequence[float]) -> None:
    points = {point.id: point for point in results.searched}
    rows = [(points[s.id], time) for s, time in zip(specs, times, strict=True) if s.id in points]
    by_time = moocore.is_nondominated([(p.value(results.decided_by), time) for p, time in rows])
    quick = {point.id for point, _ in compress(rows, by_time)}
    for point, time in sorted(rows, key=lambda row: row[1]):
        fronts = ["FLOPs"] * results.is_on_front(point) + ["time"] * (point.id in quick)
        figures = f"{point.value(results.decided_by):.1%}  {point.gflops:.4f} GFLOPs"
        milliseconds = 1000 * time * results.audio_seconds
        print(f"{point.name:<28}{figures}  {milliseconds:5.2f} ms  {', '.join(fronts)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path, help="a file, for random draws, or a folder of trials")
    parser.add_argument("--unseen", type=int, default=30)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    results = branchsweep.load_results(given.sweep) if given.sweep.is_dir() else None
    sweep = results.config.as_sweep() if results else given.sweep
    config = read_for_profile(sweep, given.set)
    if results:  # The front comes first, then the other finished trials, then the stopped ones.
        listed = [
            p.architecture for p in (*results.front_points, *results.searched, *results.points)
        ]
    else:
        listed = draw_models(config, MODELS + 2 * given.unseen)
    seen = {spec.id for spec in draw_models(config, MODELS)}
    specs = [*{one.id: one for one in listed if one.id not in seen}.values()][: given.unseen]
    with tempfile.TemporaryDirectory() as scratch:
        branchsweep.profile_device(Path(scratch, "device.json"), sweep, overrides=given.set)
        profile = read_profile(Path(scratch, "device.json"))
    times = real_time_factors(profile.target, specs, config.audio_seconds, torch.device("cpu"))
    totals = [branchsweep.cost(spec, config.audio_seconds).total for spec in specs]
    forecasts = [predict(profile.weights, total) for total in totals]
    errors = [abs(forecast / time - 1) for forecast, time in zip(forecasts, times, strict=True)]
    print(f"{profile.source}, from {profile.models} models")
    print(f"{len(specs)} unseen, with an rtf of {min(times):.3g} to {max(times):.3g}")
    print(f"Error: median {statistics.median(errors):.1%}, at most {max(errors):.1%}")
    print(f"Kendall's tau: profile {kendalltau(forecasts, times).statistic:.2f}", end=", ")
    print(f"FLOPs {kendalltau([total.flops for total in totals], times).statistic:.2f}")
    if results:
        print_fronts(results, specs, times)


if __name__ == "__main__":
    main()
