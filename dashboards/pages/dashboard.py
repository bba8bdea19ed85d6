"""The page of one sweep or ablation."""

import uuid
from collections import Counter
from pathlib import Path

from branchsweep_base.storage import digest, write_text
from dashboards import comparisons, notices
from dashboards.figures.differences import difference_figures
from dashboards.figures.factors import factor_figures
from dashboards.figures.front import STANDINGS, front_figures, key_of, shown_points
from dashboards.figures.search import hypervolume_figures, rung_figures
from dashboards.pages.failures import failure_groups
from dashboards.pages.models import model_panel, paired_gaps
from dashboards.pages.render import render
from dashboards.pages.strips import key_to
from sweeps.results.results import Results

DASHBOARD = "dashboard.html"
# Only a page that this process drew is kept. One in someone else's folder could hold any script.
_OUR_MARK = uuid.uuid4().hex


def state_of(results: Results) -> str:
    """Return a hash that changes when the page would, and not with each epoch of a trial."""
    ended = [(e.id, e.status, e.budget) for e in results.entries if e.status != "running"]
    records = [results.config.as_stored(), results.state.ending, results.roster.baseline_models]
    measured = results.measurements.model_dump(include={"costs", "tested"})
    return digest([results.status, str(results.folder.resolve()), ended, records, measured])


def write_dashboard(results: Results) -> Path:
    """Bring the page in the sweep's folder up to date."""
    path, stamp = results.folder / DASHBOARD, f"<!-- {state_of(results)} {_OUR_MARK} -->\n"
    if not path.is_file() or not path.read_bytes().endswith(stamp.encode()):
        write_text(path, dashboard_page(results) + stamp)
    return path


def dashboard_page(results: Results, experiment: str | None = None) -> str:
    """Draw the page. With its MLflow `experiment`, it is for `ui`'s server, and is kept current."""
    points = shown_points(results)
    models = {key_of(point): model_panel(point, results) for point in points}
    pick = results.best() if results.front_points else None
    splits, labels = comparisons.splits_of(results), results.settings.cost_labels
    standings = Counter(model["standing"] for model in models.values())
    explorer = {
        "models": models,
        "first": key_of(pick) if pick else next(iter(models), None),
        "figures": front_figures(results),
        "gaps": paired_gaps(results),
        "standings": list(reversed(STANDINGS)),
        "columns": [
            f"Dev {results.decided_by.upper()}",
            *(labels[k].header for k in results.cost_names),
        ],
    }
    return render(
        "dashboard.html",
        title=results.name,
        results=results,
        notices=notices,
        served=experiment and {"experiment": experiment, "state": state_of(results)},
        pick=pick,
        explorer=explorer,
        standings={name: standings[name] for name in reversed(STANDINGS) if standings[name]},
        key=key_to(points),
        differences=difference_figures(results) if splits else [],
        tables={split: comparisons.cells(results, split) for split in splits},
        notes=comparisons.notes(results) if splits else [],
        factors=[] if results.config.parent else factor_figures(results),
        search=[*hypervolume_figures({results.name: results}), *rung_figures(results)],
        failures=failure_groups(results),
    )
