"""Figures and tables for a paper."""

import csv
import json
import re
from unittest import mock
from xml.etree import ElementTree

import pytest
from helpers import cli_here, falling_with_size, simulate
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from matplotlib.image import imread

from branchsweep import (
    InputError,
    InputWarning,
    compare_sweeps,
    load_results,
    plot_sweeps,
    results_table,
)
from sweeps.costs.metrics import format_cost, show_gflops

SWEEP = {"space": {"width": [16, 32, 64], "depth": [1, 2, 3], "block": "cgmlp"}}
SWEEP |= {"search": {"strategy": "grid"}, "baselines": ["conformer_proxy"]}
ODD = "$5 & 100% <b>_x$"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    def error(spec, mode):
        return None if spec.width == 8 else falling_with_size(spec, mode)

    home = tmp_path_factory.mktemp("paper")
    simulate(home / "sweep", confirm=True, **SWEEP)
    simulate(home / "few", confirm={"max_models": 1}, objectives=["cer", "gflops"], **SWEEP)
    variants = {ODD: {"width": 16}, "wider": {"width": 64}, "broken": {"width": 8}}
    for name, width in ("ablation", 32), ("headless", 8):
        own = {key: one for key, one in variants.items() if one["width"] != width}
        baseline = {"width": width, "layers": ["cgmlp"]}
        simulate(home / name, error, ablation={"baseline": baseline, "variants": own})
    return home


def drawn(*arguments, **options):
    """Return the axes of the figure that is saved."""
    with mock.patch.object(Figure, "savefig", autospec=True, side_effect=Figure.savefig) as save:
        plot_sweeps(*arguments, **options)
    return save.call_args.args[0].axes


def texts_in(path):
    return [node.text for node in ElementTree.parse(path).iterfind(".//{*}text")]


def test_a_front_is_a_column_wide_with_vector_text_in_each_format(home, tmp_path):
    for suffix in "pdf", "svg", "png":
        cli_here("plot", home / "sweep", "-o", tmp_path / f"front.{suffix}")
    pdf = (tmp_path / "front.pdf").read_bytes()
    assert float(re.search(rb"/MediaBox \[ 0 0 (\S+)", pdf)[1]) == pytest.approx(
        80 / 25.4 * 72, abs=1
    )
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf and b"/Subtype /Image" not in pdf
    assert {"dev WER (%)", "front", "conformer_proxy"} <= set(texts_in(tmp_path / "front.svg"))
    assert imread(tmp_path / "front.png").shape[1] == pytest.approx(80 / 25.4 * 600, abs=6)


@pytest.mark.parametrize("split", ["dev", "test"])
def test_each_cost_has_a_panel_with_the_fronts_figures_and_intervals(home, tmp_path, split):
    costs = ["params", "memory"]
    front = load_results(home / "sweep", costs).front_points
    panels = drawn(home / "sweep", tmp_path / "front.svg", objectives=costs, split=split)
    for axes, cost in zip(panels, costs, strict=True):
        lines = [line.get_xydata().tolist() for line in axes.lines]
        rates = [p.front_row() if split == "dev" else p.tests[split] for p in front]
        places = [point.value(cost) for point in front]
        assert [[x, 100 * own["wer"]] for x, own in zip(places, rates, strict=True)] in lines
        for x, own in zip(places, rates, strict=True):
            assert [[x, 100 * own["wer_low"]], [x, 100 * own["wer_high"]]] in lines


def test_an_overlay_tells_sweeps_apart_without_colour_and_hides_no_model(home, tmp_path):
    folders, left = [home / "sweep", home / "few"], load_results(home / "few").unconfirmed
    with pytest.warns(InputWarning) as warned:
        (axes,) = drawn(folders, tmp_path / "both.svg", labels=["_all", ODD])
        report = compare_sweeps(folders, tmp_path / "both.html")
    assert {"_all", ODD, f"{ODD}, not confirmed"} <= set(texts_in(tmp_path / "both.svg"))
    marked = [line for line in axes.lines if line.get_marker() != "None"]
    assert len({(line.get_marker(), line.get_linestyle()) for line in marked}) == len(marked) == 3
    assert len(marked[-1].get_xdata()) == len(left) == len(report["sweeps"][1]["unconfirmed"]) > 0
    for said in " ".join(str(one.message) for one in warned), " ".join(report["cautions"]):
        assert "chose its models by CER, and is shown in WER" in said and "did not confirm" in said
    with pytest.warns(InputWarning):
        assert "CER" not in cli_here("compare", *folders, "-o", tmp_path / "both.html")


def test_a_forest_plot_has_each_difference_and_names_stay_text(home, tmp_path):
    (axes,) = drawn(home / "ablation", tmp_path / "forest.svg")
    assert {ODD, "wider", "broken", " no result"} <= set(texts_in(tmp_path / "forest.svg"))
    spans = [list(line.get_xdata()) for line in axes.lines]
    for row in load_results(home / "ablation").compared[:2]:
        assert [100 * row.low, 100 * row.high] in spans


@pytest.mark.parametrize(
    ("folder", "options", "message"),
    [
        ("sweep", {"out": "ledger.sqlite"}, "ends in .pdf"),
        ("sweep", {"split": "tset"}, "Did you mean 'test'"),
        ("sweep", {"labels": ["a", "b"]}, "a label for each"),
        ("headless", {}, "The baseline failed under 3 seed.*nothing can be compared"),
    ],
)
def test_what_cannot_be_drawn_is_refused(home, tmp_path, monkeypatch, folder, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        plot_sweeps(home / folder, **options)
    assert list(tmp_path.iterdir()) == []


def test_a_fronts_table_has_the_same_models_in_each_format(home):
    results = load_results(home / "sweep")
    front, best = results.front_points, results.best()
    rows = list(csv.DictReader(cli_here("table", home / "sweep", "--format", "csv").splitlines()))
    assert [float(row["test.test.wer_low"]) for row in rows if row["on_front"] == "True"] == [
        point.tests["test"]["wer_low"] for point in front
    ]
    assert "conformer_proxy" in {row["baseline"] for row in rows}
    html = MarkdownIt("js-default").render(results_table(results))
    assert html.count("<tr>") == len(rows) + 1 and "conformer_proxy (baseline)" in html
    latex = results_table(results, "latex")
    assert [line.count(" & ") for line in latex.splitlines() if line.endswith(r"\\")] == [4] * (
        len(rows) + 1
    )
    assert rf"{100 * best.wer:.1f}\% ({100 * best.wer_low:.1f}--{100 * best.wer_high:.1f})" in latex
    assert json.loads(cli_here("table", home / "sweep", "--json"))["front"] == results.front_rows()


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.5003, "0.5003"),
        (0.500004, "0.5001"),
        (0.1 + 0.2, "0.3"),
        (12345.6, "12,350"),
        (1234567, "1,234,567"),
    ],
)
def test_a_cost_never_reads_as_less_than_it_is(value, text):
    assert format_cost(value) == text


def test_a_tables_cost_has_three_digits_and_no_stray_point_or_exponent():
    assert list(map(show_gflops, [0.004, 14.8, 148.2, 2273.4])) == [
        "0.00400",
        "14.8",
        "148",
        "2,273",
    ]
