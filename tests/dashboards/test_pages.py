"""The pages, in a real browser, and the figures behind them."""

import math
import shlex
from itertools import combinations

import numpy as np
import plotly.graph_objects as go
import pytest
import torch
import yaml
from helpers import cli, cli_json, job_and_data, outcome_of, simulate, sweep_for
from playwright.sync_api import expect

from branchsweep import InputError, analysis_page, analyze, compare_sweeps, cost, load_results
from dashboards.figures.analysis import analysis_figures
from dashboards.figures.factors import factor_figures
from dashboards.figures.front import STANDINGS, front_figures, key_of, shown_points
from dashboards.figures.search import hypervolume_figures, rung_figures
from dashboards.pages.dashboard import write_dashboard
from dashboards.phrases import compare
from sweeps.stats.effects import effect_at_equal_cost, share_explained
from sweeps.stats.fronts import hypervolumes
from trainers.jobs.outcome import Outcome
from trainers.trials.runner import run_job

HOSTILE = "</script><img src=x onerror=\"document.title='run'\"> & 'so'"
SPACE = {"width": [32, 48, 64], "depth": 3, "kernel": [7, 15], "branch_dropout": [0, 0.5]}


def planted(job):
    """Size helps, and so does a Conformer at the bottom. Nothing else matters."""
    spec, rng = job.architecture, np.random.default_rng(int(job.id, 16))
    if spec.name.startswith(("AA", "MM")):
        return Outcome(error=HOSTILE)
    gain = 0.7 if spec.layers[0].block == "conformer" else 1
    rate = 0.3 * gain * (cost(spec).total_flops / 1e8) ** -0.2 * rng.lognormal(0, 0.03)
    return outcome_of(job, lambda spec, mode: rate + 0.02 * (mode != "full"))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my sweep")
    search = {"strategy": "random", "trials": 60, "rungs": [1]}
    simulate(folder, outcome=planted, space=SPACE, search=search, confirm=True)
    failed = (entry.id for entry in load_results(folder).entries if entry.failure)
    (folder / "jobs" / next(failed) / "traceback.txt").write_text("In our code")
    (folder / "other.txt").write_text("secret")
    (folder / "jobs" / next(failed) / "traceback.txt").symlink_to(folder / "other.txt")
    return load_results(folder)


@pytest.fixture
def opened(new_page):
    faults, pages = [], {}

    def open_page(path, width=1280):
        pages[page := new_page(width)] = width
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url.startswith("http") and faults.append(sent))
        page.goto(path.as_uri())
        page.set_default_timeout(30_000)
        return page

    yield open_page
    assert faults == []
    for page, width in pages.items():
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def markers(page, name):
    """Return the centre of each marker that plotly has drawn for a trace of the first front."""
    script = """(plot, name) => [...plot.querySelectorAll(".scatterlayer .trace")]
        .filter((trace) => trace.__data__[0].trace.name === name)
        .flatMap((trace) => [...trace.querySelectorAll(".point")])
        .map((point) => point.getBoundingClientRect())
        .map((box) => [box.x + box.width / 2, box.y + box.height / 2])"""
    return page.locator("#fronts .js-plotly-plot").first.evaluate(script, name)


@pytest.mark.slow
def test_the_first_screen_answers_and_a_chosen_model_can_be_extracted(
    results, opened, tmp_path, monkeypatch
):
    monkeypatch.chdir(results.folder.parent)
    page = opened(write_dashboard(load_results(results.folder.name)).resolve())
    best, cheapest = results.best(), results.front_points[0]
    answer = page.locator("#answer").inner_text()
    assert f"trial {best.trial}," in answer and f"{100 * best.wer_high:.1f})" in answer
    box = page.locator("#fronts .js-plotly-plot").bounding_box()
    assert box["y"] + box["height"] < 720
    assert page.locator("#models tr", has_text="front").count() == len(results.front_points)
    key = {tuple(text.split()) for text in page.locator("#key > span").all_text_contents()}
    assert {("C", "conformer"), ("M", "cgmlp")} <= key

    page.locator(f"[data-key='{key_of(cheapest)}']").click()
    expect(page.locator("#model h3").first).to_be_in_viewport()
    command, shown = page.locator("#model pre").all_text_contents()
    cli(*shlex.split(command)[1:], cwd=tmp_path)
    assert yaml.safe_load((tmp_path / "model.yaml").read_text()) == yaml.safe_load(shown)
    assert yaml.safe_load(shown) == cheapest.spec
    parts = page.locator(".parts span", has_text="MFLOPs").all_text_contents()
    assert sum(float(part.split()[0]) for part in parts) == pytest.approx(
        1e3 * cheapest.gflops, abs=0.3
    )
    assert page.locator("#model .js-line").count() == 3

    failed = [entry for entry in results.entries if entry.failure]
    (group,) = page.locator("#failed > details").all()
    assert f"{len(failed)} training(s): {HOSTILE}" in group.inner_text() and len(failed) > 1
    tracebacks = group.locator("pre").all_text_contents()
    assert tracebacks[0] == "In our code" and "secret" not in tracebacks[1]


@pytest.mark.slow
def test_every_front_marker_of_a_crowded_plot_chooses_its_own_model(results, opened):
    page, front = opened(write_dashboard(results)), results.front_points
    page.get_by_label("stopped early").check()
    centres, others = markers(page, "front"), markers(page, "one seed") + markers(page, "beaten")
    assert sum(any(math.dist(one, other) < 8 for other in others) for one in centres) >= 3
    chosen = []
    for x, y in centres:
        page.mouse.move(x, y)
        hovered = page.locator("#hover").inner_text()
        page.mouse.click(x, y)
        assert math.dist(markers(page, "chosen")[0], (x, y)) < 1
        chosen.append(page.locator("#model h3").first.text_content())
        assert f"trial {chosen[-1].split()[1][:-1]}," in hovered
    by_cost = [title for _, title in sorted(zip(centres, chosen, strict=True))]
    assert by_cost == [f"Trial {p.trial}: {p.name}, {p.mode}" for p in front]
    labels = [one.bounding_box() for one in page.locator("#fronts .annotation-text").all()]
    assert len(labels) > len(front) / 2
    for a, b in combinations(labels, 2):
        assert any(
            a[at] + a[size] <= b[at] or b[at] + b[size] <= a[at]
            for at, size in (("x", "width"), ("y", "height"))
        )


@pytest.mark.slow
def test_models_are_filtered_and_set_side_by_side_and_a_figure_is_saved(results, opened):
    page, (first, *_, last) = opened(write_dashboard(results)), results.front_points
    page.locator("#pin").click()
    page.locator(f"[data-key='{key_of(first)}']").click()
    assert compare(first, last, results) in page.locator("#model").inner_text()
    row = page.locator(".beside tr", has_text="Params").locator("td").all_text_contents()
    assert row == [f"{first.params:,}", f"{last.params:,}"]

    assert markers(page, "stopped early") == []
    limit = last.gflops / 2
    page.get_by_label("GFLOPs up to").fill(str(limit))
    page.get_by_label("Blocks").select_option("without attention")
    page.get_by_label("stopped early").check()
    page.get_by_label("beaten").uncheck()
    passing = [
        point
        for point in shown_points(results)
        if point.gflops <= limit and "A" not in point.name
        if not point.repeats or results.is_on_front(point)
    ]
    assert page.locator("#count").inner_text().startswith(f"{len(passing)} of ")
    drawn = sum(len(markers(page, name)) for name in STANDINGS)
    assert drawn == len(passing) > 3

    plot = page.locator("#fronts .js-plotly-plot")
    for ends in (0.0611, 0.0617), (0.001, 100):
        plot.evaluate(
            "(plot, ends) => Plotly.relayout(plot, {'xaxis.range': ends.map(Math.log10)})", ends
        )
        expect(plot.locator(".xtick").nth(2)).to_be_attached()
        expect(plot.locator(".xtick").nth(11)).not_to_be_attached()
    plot.dblclick(position={"x": 400, "y": 80})
    page.wait_for_function(
        "document.querySelector('#fronts .js-plotly-plot').layout.xaxis.range[1] < 1"
    )
    for form, start in ("SVG", b"<svg"), ("PNG", b"\x89PNG"):
        with page.expect_download() as saved:
            page.locator("#fronts").get_by_text(f"Save {form}").click()
        assert saved.value.path().read_bytes().startswith(start)


@pytest.mark.slow
def test_deep_models_and_three_objectives_fit_a_phone_whose_swipes_scroll(tmp_path, opened):
    space, objectives = {"width": [32, 48], "depth": 24}, ["wer", "gflops", "memory"]
    simulate(
        tmp_path, space=space, search={"strategy": "random", "trials": 9}, objectives=objectives
    )
    path = write_dashboard(results := load_results(tmp_path))
    laptop = opened(path)
    assert "MB of memory" in laptop.locator("#fronts .xtitle").nth(1).text_content()
    laptop.mouse.move(*markers(laptop, "front")[0])
    assert "MB of memory" in laptop.locator("#hover").inner_text()
    assert laptop.locator("#hover").bounding_box()["height"] < 150

    phone = opened(path, 400)
    phone.locator("#fronts .js-plotly-plot").first.scroll_into_view_if_needed()
    x, y = markers(phone, "one seed")[0]
    phone.touchscreen.tap(x, y)
    expect(phone.locator("#model h3").first).not_to_contain_text(f"Trial {results.best().trial}:")
    before, session = phone.evaluate("scrollY"), phone.context.new_cdp_session(phone)
    for kind, rise in ("touchStart", 0), *(("touchMove", step) for step in range(20, 160, 20)):
        touch = {"type": kind, "touchPoints": [{"x": 200, "y": y - rise}]}
        session.send("Input.dispatchTouchEvent", touch)
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    phone.wait_for_function(f"scrollY > {before} + 50", timeout=10_000)
    phone.locator("[data-key]").last.click()
    expect(phone.locator("#model h3").first).to_be_in_viewport()


@pytest.mark.slow
def test_figures_are_valid_and_find_the_planted_effect(results):
    shares, factors, blocks = factor_figures(results)
    rest = [*front_figures(results), *hypervolume_figures({"": results}), *rung_figures(results)]
    for figure in shares, blocks, factors, *rest:
        go.Figure(figure.data, figure.layout)
    assert shares.data[0]["y"][0] == "block of layer 0"
    assert {"kernel: 7 to 15", "width: 32 to 64"} <= set(factors.layout["yaxis"]["ticktext"])
    assert {"stopped early", "front"} <= {trace.get("name") for trace in rest[0].data}
    assert len(rest) == 3


@pytest.mark.parametrize(
    ("space", "places"),
    [
        ({"depth": 6}, ("layer 0", "layer 1")),
        ({"stages": [{"depth": 1}, {"depth": [2, 3]}]}, ("stage 0", "stage 1")),
    ],
)
def test_a_block_that_helps_in_one_place_and_harms_in_the_next_is_shown_so(tmp_path, space, places):
    def error(spec, mode):
        first, second = (layer.block == "cgmlp" for layer in spec.layers[:2])
        return 0.3 * 0.8**first * 1.3**second * (1 + int(spec.id, 16) % 10 / 500)

    space |= {"width": [16, 24, 32, 48, 64], "block": ["cgmlp", "attention"]}
    simulate(tmp_path, error, space=space, search={"strategy": "random", "trials": 32})
    (grid,) = factor_figures(load_results(tmp_path))[-1].data
    helps, harms = (grid["z"][grid["y"].index(one)][grid["x"].index("cgmlp")] for one in places)
    assert helps < -10 and harms > 10


def test_a_factors_share_is_what_it_explains_and_nothing_for_noise():
    rng = np.random.default_rng(0)
    factor, costs, noise = rng.normal(size=(3, 4000))
    errors = 0.3 * np.exp(0.1 * (factor + noise - 2 * costs))
    assert share_explained(errors, np.exp(costs), [factor]) == pytest.approx(0.5, abs=0.03)
    shares = [
        share_explained(errors[:24], np.exp(costs[:24]), rng.normal(size=(4, 24)))
        for _ in range(300)
    ]
    assert abs(np.mean(shares)) < 0.03
    assert share_explained(errors, np.exp(costs), [costs]) is None


def test_a_factor_that_only_costs_more_has_no_effect():
    rng, intervals = np.random.default_rng(0), []
    for _ in range(500):
        factor = rng.integers(0, 2, 24)
        costs = np.exp(factor + rng.normal(0, 0.5, 24))
        errors = 0.3 * costs**-0.3 * rng.lognormal(0, 0.05 + 0.1 * factor)
        intervals.append(effect_at_equal_cost(errors, costs, factor))
    assert 0.93 <= np.mean([one.low <= 0 <= one.high for one in intervals]) <= 0.98
    assert effect_at_equal_cost(errors, costs, [1] * 24) is None
    assert effect_at_equal_cost(errors, costs, [1] + [0] * 23) is None


def test_hypervolume_is_the_area_under_the_front_in_logs():
    rows = [[math.e, 1], [math.e, math.e], [1, math.e]]
    assert hypervolumes(rows, rows) == pytest.approx([0.24 / 0.44, 0.24 / 0.44, 1])


@pytest.mark.slow
def test_an_ablation_has_a_forest_plot_whose_names_stay_text(tmp_path, opened):
    variants = {HOSTILE: {"width": 16}, "wider": {"width": 64}}
    baseline = {"width": 32, "layers": ["cgmlp"]}
    simulate(tmp_path, ablation={"baseline": baseline, "variants": variants, "margin": 0.01})
    page = opened(write_dashboard(load_results(tmp_path)), 400)
    assert page.locator("#answer dt").all_text_contents() == ["Better", "Worse"]
    assert page.locator("#answer li").all_text_contents() == ["wider", HOSTILE]
    assert page.locator("figure").first.locator(".ytick").all_text_contents() == [HOSTILE, "wider"]
    assert page.title() == "sweep"


@pytest.mark.slow
def test_an_analysis_is_drawn(tmp_path, opened):
    layers = [{"block": "parallel_weighted", "branch_dropout": 0.5}, "attention"]
    job, data = job_and_data(sweep_for(tmp_path, epochs=1), {"width": 16, "layers": layers})
    run_job(job, data, tmp_path / "model", torch.device("cpu"), print)
    analysis = analyze(tmp_path / "model", tmp_path / "train.jsonl", seconds=[1, 2])
    (tmp_path / "page.html").write_text(analysis_page(analysis))
    page = opened(tmp_path / "page.html")
    titles = "Branch weights,Diagonality,Removing attention,Time,Real-time factor,Memory,Errors"
    assert page.locator("h3").all_text_contents() == titles.split(",")
    assert page.locator(".boxlayer path.box").count() == 1 + 2
    deep = analysis.model_copy(update={"blocks": analysis.blocks * 12})
    assert [trace["x"] for trace in list(analysis_figures(deep))[1].data] == [["0"], ["1"]]
    assert page.locator(".pair").count() == sum(len(one.alignment) for one in analysis.errors.worst)


@pytest.mark.slow
def test_sweeps_are_overlaid_if_they_compare(results, tmp_path, opened):
    simulate(tmp_path / "other", search={"strategy": "random", "trials": 4})
    report = cli_json("compare", results.folder, "other", cwd=tmp_path)
    points = opened(tmp_path / report["page"]).locator("figure").first.locator(".point")
    assert points.count() == sum(len(sweep["front"]) for sweep in report["sweeps"])
    simulate(tmp_path / "longer", search={"strategy": "random", "trials": 1}, audio_seconds=30)
    with pytest.raises(InputError, match="other audio_seconds"):
        compare_sweeps([results.folder, tmp_path / "longer"], tmp_path / "refused.html")


def test_streaming_is_among_the_factors(tmp_path):
    space = {"width": [32, 48, 64], "depth": [1, 2], "block": "cgmlp"}
    space |= {"chunk_frames": [2, 16, None]}
    simulate(tmp_path, space=space, search={"strategy": "grid"})
    labels = factor_figures(load_results(tmp_path))[1].layout["yaxis"]["ticktext"]
    assert {"chunk_frames: 2 to 16", "streams: True"} <= set(labels)
