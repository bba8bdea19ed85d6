"""The Markdown that MLflow shows above an experiment and a run."""

from urllib.parse import urlencode

from dashboards import phrases
from dashboards.figures.front import key_of
from dashboards.notices import ablation_faults, describe_late_tests
from dashboards.tables import escape_markdown
from dashboards.tracking.links import page_path, runs_path
from sweeps.results.points import Point
from sweeps.results.results import Results

_MOST_CHARACTERS = 4000  # Some stores cut a tag at 5,000.


def describe_sweep(results: Results, experiment: str, parent: str) -> str:
    """Give links, the answer and any cautions. MLflow shows only the first line unasked."""
    links = f"[Dashboard](./{page_path(experiment, parent)}) · [Runs]({runs_path(experiment)}) · "
    lines = [*_answer(results), *results.cautions, *describe_late_tests(results)]
    if results.learning.learned_nothing:
        lines = results.cautions
    return (links + "\n\n".join(map(escape_markdown, lines)))[:_MOST_CHARACTERS]


def _answer(results: Results) -> list[str]:
    if results.is_ablation:
        verdicts = phrases.group_verdicts(results).items()
        listed = (f"{verdict.title()}: {'; '.join(names)}." for verdict, names in verdicts)
        return [*ablation_faults(results), phrases.describe_verdicts(results), *listed]
    if not results.front_points:
        return ["No trial within the limits has run every epoch yet."]
    pick, so_far = results.best(), " so far" * (results.status != "finished")
    name = f"trial {pick.trial}, {results.title_of(pick.entry)}, {pick.mode}"
    figures = phrases.describe_point(pick, results)
    return [
        f"Lowest {results.decided_by.upper()}{so_far}: {name}. {figures}.",
        phrases.describe_certainty(pick, results),
    ]


def describe_trial(point: Point, experiment: str, parent: str) -> str:
    query = urlencode({"model": key_of(point)})
    return f"[See it on the dashboard](./?{query}{page_path(experiment, parent)})."
