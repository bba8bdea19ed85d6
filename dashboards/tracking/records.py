"""What MLflow is told about a sweep and about each trial."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from mlflow.entities import Metric

from branchsweep_base.document import dump_yaml
from dashboards.cuts import kept_layers
from search_space.spaces.space import STREAMING_KEYS
from sweeps.costs.metrics import COSTS, COUNTED, format_cost
from sweeps.ledger.entries import Entry
from sweeps.results.points import Point
from sweeps.results.results import Results
from trainers.jobs.parent import PARENT

_RATES = ("wer", "wer_low", "wer_high", "cer", "cer_low", "cer_high", "test_wer")


def _flatten(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in data.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def sweep_params(results: Results) -> dict[str, Any]:
    """Return the settings that change seldom or never, since MLflow refuses a changed param."""
    config = results.config.as_stored()
    fixed = ("seed", "objectives", "audio_seconds", "limits", "train")
    parent = results.settings.fingerprint.get(PARENT)
    return dict(_flatten({key: config[key] for key in fixed} | {PARENT: parent}))


def trial_params(entry: Entry, results: Results) -> dict[str, Any]:
    """Return a short summary to filter by, at any depth. The architecture's file has the rest."""
    spec, space = entry.spec, results.config.space
    layers = spec["layers"]
    counts = dict.fromkeys(space.get("block", ()), 0) | Counter(layer["block"] for layer in layers)
    summary = {
        "id": entry.architecture_id,
        "layers": entry.name.split()[0],
        "width": spec["width"],
        "depth": len(layers),
        "stem": spec["stem"],
        **{key: spec[key] for key in STREAMING_KEYS},
        "blocks": counts,
        "max_branch_dropout": max(layer.get("branch_dropout", 0.0) for layer in layers),
        "purpose": entry.purpose,
        "seed": entry.seed,
        "train": entry.recipe,
        "parent_layers": spec.get("parent_layers"),
        "kept": dict(enumerate(kept_layers(entry, results))),
    }
    return dict(_flatten(summary))


def sweep_figures(results: Results) -> dict[str, float]:
    if not results.front_points:
        return {}
    errors, best = {results.error_rate, results.decided_by}, results.best()
    figures = {f"best_{error}": getattr(best, error) for error in errors}
    return figures | {"front_size": len(results.front_points)}


def sweep_tags(results: Results) -> dict[str, str | None]:
    return {
        "learned": str(results.learned).lower(),
        "decided_by": results.decided_by,
        "strategy": results.config.search.strategy,
        "trial_kind": ", ".join(results.settings.trial_kinds) or None,
    }


def trial_tags(
    entry: Entry, results: Results, mode: str, is_on_front: bool
) -> dict[str, str | None]:
    variant, error = results.roster.variant_names.get(entry.model), entry.outcome.error
    return {
        "on_front": str(is_on_front).lower(),
        "mode": mode,
        "rtf_source": results.settings.target,
        "stopped_early": str(entry.status == "stopped").lower(),
        "over_limits": ", ".join(results.over_limits(entry, mode)) or None,
        "variant": variant and variant[:1000],
        "error": error and error[:1000],
    }


def trial_name(entry: Entry, results: Results, mode: str) -> str:
    """Name a run. What sets it apart comes first, since MLflow cuts names short."""
    kind = f"{mode} " * (mode != "full")
    if entry.is_repeat:
        origin = next(e.number for e in results.entries if e.model == entry.model)
        kind = f"repeats {origin:03d} "
    return f"{entry.number:03d} {kind}{results.title_of(entry)[:200]}"


def architecture_file(point: Point, results: Results) -> str:
    cost = f"{format_cost(point.gflops)} GFLOPs on {results.audio_seconds:g} s of audio"
    return f"# Trial {point.trial}: {cost}, with the head.\n{dump_yaml(point.spec)}"


def _modes(entry: Entry, mode: str) -> dict[str, str]:
    """Return the prefix of each mode that a run shows. A trial's own run shows them all."""
    others = {one: f"{one}." for one in entry.costs if one != mode} if mode == "full" else {}
    return {mode: ""} | others


def trial_curves(entry: Entry, mode: str, from_epoch: int) -> list[Metric]:
    """Return a run's curves. Their timestamps are the ledger's, so logging twice is safe."""
    metrics, prefixes = [], _modes(entry, mode)
    for number, epoch in enumerate(entry.outcome.curve[from_epoch:], start=from_epoch + 1):
        values: dict[str, Any] = {"train_loss": epoch.loss, "train_seconds": epoch.seconds}
        for one, score in epoch.dev.items():
            if one in prefixes:
                own = {"wer": score.wer, "cer": score.cer, "loss": epoch.dev_loss.get(one)}
                values |= {f"{prefixes[one]}dev_{name}": value for name, value in own.items()}
        time = milliseconds(entry.started + epoch.seconds)
        metrics += [Metric(k, v, time, number) for k, v in values.items() if v is not None]
    return metrics


def is_figure(metric: str) -> bool:
    """Whether a metric is one that `trial_figures` can give, and not a curve or a user's own."""
    name = metric.removeprefix("cgmlp_only.")
    return name in (*_RATES, *COSTS) or name.startswith(("confirmed.", "seed."))


def trial_figures(entry: Entry, results: Results, mode: str) -> dict[str, float]:
    """Return a run's single figures. Sizes are among them, since a param cannot be compared."""
    spec, prefixes = entry.spec, _modes(entry, mode)
    figures: dict[str, Any] = {"width": spec["width"], "depth": len(spec["layers"])}
    figures |= {"stem.rate": spec["stem"]["rate"], "audio_seconds": results.audio_seconds}
    if screening := entry.outcome.screening:
        figures |= {f"screening.{name}": value for name, value in screening.dev["full"]}
    confirmed = {point.mode: point for point in results.confirmed if point.job == entry.id}
    for point in (point for point in results.points_of(entry) if point.mode in prefixes):
        own = _point_figures(point, confirmed.get(point.mode), results)
        figures |= {prefixes[point.mode] + name: value for name, value in own.items()}
    return {name: value for name, value in figures.items() if value is not None}


def _point_figures(point: Point, confirmed: Point | None, results: Results) -> dict[str, Any]:
    """`wer` and `cer` are those that the dashboard shows, so they rank models and not seeds."""
    # A forecast that a measurement will replace is left out, or the two would be ranked together.
    figures: dict[str, Any] = {
        name: cost.value
        for name, cost in point.costs.items()
        if cost.source == COUNTED or name in results.settings.profiled
    }
    for name, added in results.measurements.costs.items():
        figures[name] = added.values.get(point.id, {}).get(point.mode)
    if point.entry.status != "completed":  # Sorting by `wer` must not mix budgets.
        return figures
    shown = confirmed or (None if point.entry.is_replicate else point)
    if shown is not point:
        figures |= {"seed.wer": point.wer, "seed.cer": point.cer}
    if shown:
        figures |= {name: getattr(shown, name) for name in _RATES}
    if confirmed:
        figures |= {f"confirmed.{name}": getattr(confirmed, name) for name in (*_RATES, "seeds")}
    return figures
