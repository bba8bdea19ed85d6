"""A sweep's front, or an ablation's comparisons, as a table for a paper."""

from branchsweep_base.errors import InputError
from dashboards.comparisons import comparison_table
from dashboards.notices import describe_late_tests, describe_over_limits, describe_sources
from dashboards.phrases import (
    describe_basis,
    describe_unconfirmed,
    rate_with_interval,
)
from dashboards.tables import Table, TableFormat, check_format, to_csv, to_text
from sweeps.results.points import Point
from sweeps.results.reports import front_columns
from sweeps.results.results import Results


def results_table(results: Results, format: TableFormat = "markdown") -> str:
    """A sweep's front and baselines, or an ablation's comparisons, as Markdown, CSV or LaTeX.

    CSV has fractions, and LaTeX needs `booktabs`.
    """
    check_format(format)
    if results.is_ablation:
        return comparison_table(results, format)
    if not results.front_points:
        raise InputError(f"{results.folder}: has no front yet")
    beaten = [p for p in results.scored if p.baseline and not results.is_on_front(p)]
    points = [*results.front_points, *beaten]
    if format == "csv":
        return _csv(results, points)
    return to_text(format, results.cautions, [_table(results, points)], front_notes(results))


def front_notes(results: Results) -> list[str]:
    lines = [
        f"Basis: {describe_basis(results.front_points)}. Dev steered the choice.",
        f"Costs are for {results.audio_seconds:g} s of audio, with the head.",
        *describe_sources(results),
        *[f"The sweep is {results.status}."] * (results.status != "finished"),
        describe_unconfirmed(results),
    ]
    return [*filter(None, lines), *describe_over_limits(results), *describe_late_tests(results)]


def _table(results: Results, points: list[Point]) -> Table:
    error, labels = results.decided_by, results.settings.cost_labels
    errors, costs = (
        dict.fromkeys([error, results.error_rate]),
        dict.fromkeys([*results.cost_names, "params"]),
    )
    tests = [name for name in results.settings.data.tests if any(name in p.tests for p in points)]
    header = ["Model", *(labels[name].header for name in costs)]
    header += [f"{split} {one.upper()}" for split in ("Dev", *tests) for one in errors]
    rows = []
    for point in points:
        name = results.title_of(point.entry) + f" ({point.mode})" * (point.mode != "full")
        splits = point.front_row(), *map(point.tests.get, tests)
        rates = [rate_with_interval(own, one) if own else "" for own in splits for one in errors]
        rows.append([name, *(labels[k].show(point.value(k)) for k in costs), *rates])
    return Table(results.name, header, rows, "l" + "r" * (len(header) - 1))


def _csv(results: Results, points: list[Point]) -> str:
    """Write a column for each figure, with those of test sets as `test.NAME.wer`."""
    caveats = " ".join([*results.cautions, *describe_late_tests(results)])
    rows = [
        point.front_row()
        | {f"test.{name}.{k}": v for name, own in point.tests.items() for k, v in own.items()}
        | {"on_front": results.is_on_front(point), "caveats": caveats}
        for point in points
    ]
    columns = [name for name in front_columns(results) if name != "tests"]
    tests = dict.fromkeys(key for row in rows for key in row if key.startswith("test."))
    return to_csv(rows, [*columns, *tests, "on_front", "caveats"])
