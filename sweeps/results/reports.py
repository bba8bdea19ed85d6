"""A sweep's results as rows, JSON and data frames."""

from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any

from sweeps.results.comparisons import Comparison, caveats
from sweeps.results.points import CONFIRMED_FIELDS, POINT_FIELDS, Point

if TYPE_CHECKING:
    import pandas as pd

    from sweeps.results.results import Results

COMPARISON_COLUMNS = [column.name for column in fields(Comparison)]
_TRIAL_FIELDS = ["purpose", "seed", "status", "epochs", "train_seconds", "on_front", "error"]
_TRIAL_FIELDS += ["architecture", "failure"]


def trial_columns(results: "Results") -> list[str]:
    return [*POINT_FIELDS, *_TRIAL_FIELDS, *_own_columns(results), "over_limits"]


def front_columns(results: "Results") -> list[str]:
    return [*POINT_FIELDS, "seeds", *CONFIRMED_FIELDS, *_own_columns(results)]


def _own_columns(results: "Results") -> list[str]:
    """List the columns that only some sweeps have. They come last, and move no other."""
    sources = (f"{name}_source" for name in results.settings.measured_costs)
    return [*results.settings.plugin_costs, *sources]


def trial_row(point: Point, results: "Results") -> dict[str, Any]:
    entry = point.entry
    return point.fields() | {
        "purpose": entry.purpose,
        "seed": entry.seed,
        "status": results.status_of(entry),
        "epochs": len(entry.outcome.curve),
        "train_seconds": round(entry.outcome.seconds, 2),
        "on_front": results.is_on_front(point),
        "error": entry.outcome.error,
        "architecture": point.spec,
        "failure": entry.failure,
        "over_limits": results.over_limits(entry, point.mode),
    }


def report(results: "Results") -> dict[str, Any]:
    settings, state = results.settings, results.state
    head: dict[str, Any] = {"name": results.name, "status": results.status, "ending": state.ending}
    head |= {"learned": results.learned, "cautions": results.cautions}
    if results.learning.binding:
        head |= {"decided_by": results.decided_by, "chance_cer": results.learning.chance.cer}
    if settings.trial_kinds:
        head |= {"strategy": results.config.search.strategy, "trial_kinds": settings.trial_kinds}
    rows = {"trials": results.trial_rows(), "front": results.front_rows()}
    rows["baselines"] = [
        baseline.front_row() | {"rival": rival and rival.front_row()}
        for baseline, rival in results.rivals()
    ]
    rows["finalists"] = [point.front_row() for point in results.confirmed]
    if results.is_ablation:
        rows["comparisons"] = list(map(asdict, results.compared))
        head["caveats"] = caveats(results.roster)
    head |= {"confirmed": results.is_confirmed, "audio_seconds": results.audio_seconds}
    head["data"] = settings.data.as_stored()
    head["incidents"] = [incident.model_dump(exclude_unset=True) for incident in state.incidents]
    head |= {"objectives": results.objectives, "late_tests": results.late_tests}
    head["changes"] = [change.model_dump() for change in results.history.changes]
    return head | {"provenance": provenance(results)} | rows


def provenance(results: "Results") -> dict[str, Any]:
    return {
        "config": results.config.as_stored(),
        "fingerprint": {**results.settings.fingerprint, "tests": results.settings.tests},
        "seeds": sorted({entry.seed for entry in results.entries}),
        "runs": results.state.runs,
    }


def frame(rows: list[dict[str, Any]], columns: list[str]) -> "pd.DataFrame":
    import pandas as pd  # Slow to import, and the command line has no need of it.

    return pd.DataFrame(rows, columns=columns)
