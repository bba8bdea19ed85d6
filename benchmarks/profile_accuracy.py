"""How well a profile of a finished sweep's space forecasts the times of that sweep's trials."""

import argparse
import statistics
import tempfile
from itertools import compress
from pathlib import Path

import moocore
import torch
from scipy.stats import kendalltau

import branchsweep
from sweeps.costs.linear import predict
from sweeps.costs.profile import read_profile
from sweeps.plans.profiling import MODELS, draw_models, read_for_profile
from trainers.deployment.timing import real_time_factors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path, help="a sweep's folder")
    parser.add_argument("--unseen", type=int, default=30)
    parser.add_argument("--precision", default="float32")
    given = parser.parse_args()
    results = branchsweep.load_results(given.sweep)
    sweep = results.config.as_sweep() | {"target": {"precision": given.precision}}
    seen = {spec.id for spec in draw_models(read_for_profile(sweep), MODELS)}
    # The front comes first, then the other finished trials, and then those that were stopped.
    listed = [*results.front_points, *results.searched, *results.points]
    points = [*{p.id: p for p in reversed(listed) if p.id not in seen}.values()]
    points = sorted(points, key=listed.index)[: given.unseen]
    with tempfile.TemporaryDirectory() as scratch:
        branchsweep.profile_device(Path(scratch, "device.json"), sweep)
        profile = read_profile(Path(scratch, "device.json"))
    specs, seconds = [point.architecture for point in points], results.audio_seconds
    times = real_time_factors(profile.target, specs, seconds, torch.device("cpu"))
    forecasts = [predict(profile.weights, branchsweep.cost(one, seconds).total) for one in specs]
    errors = [abs(forecast / time - 1) for forecast, time in zip(forecasts, times, strict=True)]
    flops = [point.gflops for point in points]
    print(f"{profile.source}, from {profile.models} models; {len(points)} unseen")
    print(f"Error: median {statistics.median(errors):.1%}, at most {max(errors):.1%}")
    print(f"Kendall's tau: profile {kendalltau(forecasts, times).statistic:.2f}", end=", ")
    print(f"FLOPs {kendalltau(flops, times).statistic:.2f}")
    rows = [row for row in zip(points, times, strict=True) if row[0] in results.searched]
    by_time = moocore.is_nondominated([(p.value(results.decided_by), time) for p, time in rows])
    quick = {point.id for point, _ in compress(rows, by_time)}
    for point, time in sorted(rows, key=lambda row: row[1]):
        fronts = ["FLOPs"] * results.is_on_front(point) + ["time"] * (point.id in quick)
        figures = f"{point.value(results.decided_by):.1%}  {point.gflops:.4f} GFLOPs"
        print(f"{point.name:<28}{figures}  {1000 * time * seconds:5.2f} ms  {', '.join(fronts)}")


if __name__ == "__main__":
    main()
