"""Whether the proxy ranks architectures as a longer recipe does."""

import math
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from search_space.inputs.errors import InputError
from search_space.specs.architecture import Architecture
from sweeps.config.baselines import Baseline
from sweeps.config.costs import Limits, Prices
from sweeps.config.search import Confirm, Search
from sweeps.config.sweep import SweepConfig
from sweeps.ledger.points import Point
from sweeps.ledger.results import Results
from sweeps.ledger.store import model_key
from sweeps.stats.intervals import Interval, rank_agreement

Run = Callable[[SweepConfig, Path], Results]

_DRAWS = 400  # Random architectures, of which the nearest in cost become the controls.
_FLOPS_ONLY = ("wer", "gflops")


def choose_finalists(results: Results) -> list[Point]:
    """One point for each model that the sweep confirmed, or else for each on its front."""
    points = sorted(results.confirmed or results.front_points, key=results.is_on_front)
    return sorted({point.job: point for point in points}.values(), key=lambda point: point.gflops)


def draw_controls(
    finalists: Sequence[Point], config: SweepConfig, count: int, cost: str
) -> list[Architecture]:
    """For each finalist in turn, `count` random architectures of about its cost."""
    rng, prices = random.Random(f"controls/{config.seed}"), Prices(Limits(), config.audio_seconds)
    head, taken = finalists[0].architecture.head, {point.id for point in finalists}
    assert head
    pool = {}
    for _ in range(_DRAWS * count):
        spec = config.space.sample(lambda name, options: rng.choice(options))
        values = {key: rng.choice(options) for key, options in config.train.options.items()}
        spec = spec.replace(head=config.train.head_for(spec, head.tokens), train=values)
        if spec.id not in taken:
            pool[spec.id] = spec, math.log(prices.of(spec)[cost])
    controls = []
    for point in [*finalists] * count:
        if pool:
            target = math.log(getattr(point, cost))
            controls.append(pool.pop(min(pool, key=lambda key: abs(pool[key][1] - target)))[0])
    return controls


def _fixed_list(config: SweepConfig, named: Sequence[tuple[str, Architecture]]) -> SweepConfig:
    """A sweep that trains these architectures in full, and nothing else."""
    baselines = [Baseline(name=n, architecture=a.replace(mode="full", head=None)) for n, a in named]
    search = Search().model_copy(update={"trials": 0})
    return config.model_copy(
        update={"baselines": tuple(baselines), "search": search, "confirm": Confirm(seeds=0)}
        | {"limits": Limits(), "objectives": _FLOPS_ONLY}
    )


def validate(
    results: Results, proxy: SweepConfig, full: SweepConfig, folder: Path, count: int, run: Run
) -> dict[str, Any]:
    """Train the controls under the proxy's recipe, and then everything under the full one."""
    if results.status != "finished" or not results.scored:
        raise InputError(f"{results.folder}: has no finished front to validate. Run it first.")
    for key in sorted(full.train.options.keys() - proxy.train.options.keys()):
        raise InputError(f"train.{key}: the longer recipe needs one value")
    error = results.objectives[0]
    cost = next((name for name in results.objectives[1:] if name != "rtf"), "gflops")
    finalists = choose_finalists(results)
    controls = [("control", spec) for spec in draw_controls(finalists, proxy, count, cost)]
    short = run(_fixed_list(proxy, controls), folder / "proxy") if controls else None
    if short and short.facts["fingerprint"] != results.facts["fingerprint"]:
        raise InputError(f"{results.folder}: its data has changed, so controls would not compare")
    named = [*(("finalist", point.architecture) for point in finalists), *controls]
    # With the same space, the same utterances are long enough to train on.
    full = full.model_copy(update={"space": proxy.space})
    long = run(_fixed_list(full, named), folder / "full")

    def find(source: Results | None, spec: Architecture, mode: str) -> Point:
        key = model_key(spec.id, dict(spec.train))
        points = source.points if source else ()
        return next(p for p in points if (p.entry.model, p.mode) == (key, mode))

    before = [*finalists, *(find(short, spec, "full") for _, spec in controls)]
    rows: list[dict[str, Any]] = []
    for (role, spec), point in zip(named, before, strict=True):
        after = find(long, spec, point.mode)
        rows.append(
            {"role": role, "id": point.id, "name": point.name, "mode": point.mode}
            | {cost: getattr(point, cost), "proxy": getattr(point, error)}
            | {"full": getattr(after, error)}
        )
    whole = [row for row in rows if None not in (row["proxy"], row["full"])]
    truth = [row["full"] for row in whole]
    return {
        "metric": error,
        "cost": cost,
        "models": rows,
        "proxy_agreement": _report(rank_agreement([row["proxy"] for row in whole], truth)),
        "cost_agreement": _report(rank_agreement([-row[cost] for row in whole], truth)),
    }


def _report(interval: Interval | None) -> dict[str, float] | None:
    return interval and {"tau": interval.value, "low": interval.low, "high": interval.high}
