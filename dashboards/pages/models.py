"""What the page shows of the model that is clicked."""

import json
import shlex
from functools import lru_cache
from itertools import permutations
from typing import Any

from branchsweep_base.document import dump_yaml
from branchsweep_base.errors import InputError
from dashboards.cuts import kept_layers
from dashboards.figures.analysis import analysis_figures
from dashboards.figures.front import hover_lines, key_of, standing_of
from dashboards.figures.style import LIGHT, block_color
from dashboards.pages.strips import strip_of
from dashboards.phrases import compare, describe_layer, describe_point, rate_with_interval
from search_space.cost import cost
from sweeps.costs.metrics import format_cost
from sweeps.ledger.store import Ledger
from sweeps.results.points import Point
from sweeps.results.results import Results
from trainers.analysis.report import ANALYSIS, Analysis, load_analysis

_MOST_PAIRED = 24


def analysis_panel(analysis: Analysis) -> dict[str, Any]:
    worst = [row.model_dump() for row in analysis.errors.worst] if analysis.errors else []
    left_out = (f"No {name.replace('_', ' ')}: {why}." for name, why in analysis.left_out.items())
    sample = f"From {analysis.data.utterances:,} of {analysis.data.available:,} utterances."
    notes = [sample, *left_out, *analysis.notes]
    return {"figures": list(analysis_figures(analysis)), "worst": worst, "notes": " ".join(notes)}


@lru_cache(maxsize=16_384)
def _parts_and_yaml(spec_json: str, seconds: float) -> dict[str, Any]:
    """Return a model's parts and YAML. It is cached, as the page is rewritten after each trial."""
    spec = json.loads(spec_json)
    stem, layers = "{kind} stem, rate {rate}".format(**spec["stem"]), spec["layers"]
    labels = [stem, *(f"{i}: {describe_layer(one)}" for i, one in enumerate(layers)), "head"]
    colors = [LIGHT, *(block_color(layer["block"]) for layer in layers), LIGHT]
    try:
        counted = cost(spec, seconds)
        parts = counted.stem + counted.other, *counted.layers, counted.head
        flops = [part and part.flops for part in parts]
    except InputError:  # A user's block, in a process that has not loaded its plugin.
        flops = [None] * len(labels)
    return {"parts": list(zip(labels, colors, flops, strict=True)), "yaml": dump_yaml(spec)}


def _parts_of_cut(parts: list[Any], point: Point, kept: list[str]) -> list[Any]:
    """Return the parts with a row for each of the parent's layers, whether it stays or not."""
    stem, *layers, head = parts
    own = dict(zip(point.spec["parent_layers"], layers, strict=True))
    rows = ((f"{i}: {text}", *own.get(i, ("", LIGHT, 0))[1:]) for i, text in enumerate(kept))
    return [stem, *rows, head]


def _facts(point: Point, results: Results) -> dict[str, str]:
    """Return the rows that set two models side by side. The first are the table's columns."""
    error, labels, row = results.decided_by, results.settings.cost_labels, point.front_row()
    facts = {f"Dev {error.upper()}": rate_with_interval(row, error)}
    for name in *results.cost_names, "gflops", "params":
        facts[labels[name].header] = format_cost(point.value(name)) if name in point.costs else ""
    for name, rates in point.tests.items():
        facts[f"{error.upper()} on {name}"] = rate_with_interval(rates, error)
    facts |= {"Seeds": str(point.seeds), "Epochs": str(len(point.entry.outcome.curve))}
    recipe = {f"train.{key}": str(value) for key, value in point.spec["train"].items()}
    return facts | {"Mode": point.mode, "Width": str(point.spec["width"])} | recipe


def paired_gaps(results: Results) -> dict[str, str]:
    """Describe the differences among the models that have intervals, by their two keys."""
    points = [point for point in results.scored if point.wer_low is not None]
    points.sort(key=lambda point: not (results.is_on_front(point) or point.baseline))
    return {
        f"{key_of(one)}|{key_of(other)}": compare(one, other, results)
        for one, other in permutations(points[:_MOST_PAIRED], 2)
        if results.main_cost in one.costs and results.main_cost in other.costs
    }


def model_panel(point: Point, results: Results) -> dict[str, Any]:
    command = ["branchsweep", "best", str(results.folder.resolve()), "--trial", str(point.trial)]
    command += ["--mode", point.mode] * (point.mode != "full")
    error = results.decided_by
    curves = {
        f"seed {entry.seed}": [
            round(getattr(scores, error), 4)
            for epoch in entry.outcome.curve
            for mode, scores in epoch.dev.items()
            if mode == point.mode
        ]
        for entry in point.repeats or [point.entry]
    }
    files = (Ledger(results.folder).job_folder(entry.id) / ANALYSIS for entry in point.repeats)
    file = next((file for file in files if file.is_file()), None)
    described = _parts_and_yaml(json.dumps(point.spec), results.audio_seconds)
    if kept := kept_layers(point.entry, results):
        described = described | {"parts": _parts_of_cut(described["parts"], point, kept)}
    is_shipped = point.entry.is_cut and point.entry.status == "completed"
    command += ["--model", "model"] if is_shipped else ["-o", "model.yaml"]
    return described | {
        "title": f"Trial {point.trial}: {results.title_of(point.entry)}, {point.mode}",
        "summary": describe_point(point, results),
        "trial": point.trial,
        "run": f"{point.job}/{point.mode}",
        "label": point.baseline or point.variant or str(point.trial),
        "standing": standing_of(point, results),
        "error": getattr(point, error),
        "costs": {name: point.value(name) for name in results.cost_names if name in point.costs},
        "blocks": sorted({layer["block"] for layer in point.spec["layers"]}),
        "strip": strip_of(point, results),
        "details": point.name.partition(" ")[2] + f", {point.mode}" * (point.mode != "full"),
        "hover": hover_lines(point, results),
        "facts": _facts(point, results),
        "command": shlex.join(command),
        "metric": f"Dev {error.upper()}",
        "curves": curves,
        "analysis": file and analysis_panel(load_analysis(file)),
    }
