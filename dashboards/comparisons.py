"""An ablation's comparisons as a table for people, in Markdown, CSV or LaTeX."""

from dataclasses import asdict

from branchsweep_base.errors import InputError
from dashboards.notices import ablation_faults, describe_late_tests
from dashboards.tables import Table, TableFormat, check_format, to_csv, to_text
from sweeps.costs.metrics import show_gflops
from sweeps.results.comparisons import Comparison, caveats
from sweeps.results.reports import COMPARISON_COLUMNS
from sweeps.results.results import Results


def label_of(row: Comparison) -> str:
    return row.variant + f" ({row.mode})" * (row.mode != "full")


def advice(row: Comparison) -> str:
    """Say what an unclear result could have shown, and what would settle it."""
    if row.delta is None:
        return "too few trainings finished"
    if row.detectable is None:
        return "neither model has learned" * (row.verdict == "unclear" and not row.learned)
    cure = f"needs about {row.seeds_needed} seeds" if row.seeds_needed else "seeds alone won't do"
    if row.seeds == 1:
        cure = "needs more speakers"
    return f"could detect {100 * row.detectable:.1f}; {cure}"


def cells(results: Results, split: str) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows for one split, with the baseline first."""
    metric, rows = results.decided_by, []
    header = ["Variant", "GFLOPs", "Seeds", metric.upper(), "Difference (95%)", "Verdict"]
    for point in (point for point in results.confirmed if point.baseline):
        name = f"{point.variant}" + f" ({point.mode})" * (point.mode != "full")
        rates = point.front_row() if split == "dev" else point.tests.get(_test_name(split))
        rate = f"{rates[metric]:.1%}" if rates else ""
        rows.append([name, show_gflops(point.gflops), str(point.seeds), rate, "", ""])
    for row in (row for row in results.compared if row.split == split):
        figures = [""] * 4
        if row.gflops and row.delta is not None and row.low is not None and row.high is not None:
            gap = f"{100 * row.delta:+.1f} ({100 * row.low:+.1f} to {100 * row.high:+.1f})"
            figures = [show_gflops(row.gflops), str(row.seeds), f"{row.value:.1%}", gap]
        rows.append([label_of(row), *figures, ": ".join(filter(None, [row.verdict, advice(row)]))])
    return header, rows


def _test_name(split: str) -> str:
    return "dev" if split == "test/dev" else split


def splits_of(results: Results) -> list[str]:
    return list(dict.fromkeys(row.split for row in results.compared))


def notes(results: Results) -> list[str]:
    margin = results.config.margin
    lines = [
        "Differences are in points, paired by seed and speaker. Verdicts have Holm's correction."
    ]
    if margin:
        lines.append(f"Equivalent means within {100 * margin:g} points.")
    return [
        *lines,
        *ablation_faults(results),
        *caveats(results.roster),
        *describe_late_tests(results),
    ]


def comparison_table(results: Results, format: TableFormat = "markdown") -> str:
    """A finished ablation's results. CSV has fractions, and LaTeX needs `booktabs`."""
    check_format(format)
    if not results.compared:
        state = f"is {results.status}" if results.is_ablation else "is a sweep"
        raise InputError(f"{results.folder}: {state}. Comparisons are of finished ablations.")
    if format == "csv":
        warnings = {
            "caveats": " ".join(
                [*results.cautions, *caveats(results.roster), *describe_late_tests(results)]
            )
        }
        rows = [asdict(row) | warnings for row in results.compared]
        return to_csv(rows, [*COMPARISON_COLUMNS, "caveats"])
    metric, tables = results.decided_by.upper(), []
    for split in splits_of(results):
        header, body = cells(results, split)
        title = f"{split} {metric}"
        if format == "latex":  # It has no title of its own.
            header[3] = title
        tables.append(Table(title, header, body, "lrrrrl"))
    return to_text(format, results.cautions, tables, notes(results))
