"""Whether models learned, which measure decides, and which steers."""

import json
import random

import jiwer
import pytest
from helpers import (
    SPEECH,
    cli_here,
    outcome_of,
    run_without_ray,
    simulate,
    write_manifest,
    write_sweep,
)

from branchsweep import InputError, InputWarning, cost, evaluate, load_results
from dashboards.comparisons import comparison_table
from dashboards.pages.dashboard import dashboard_page
from dashboards.tracking.experiments import MlflowClient
from dashboards.tracking.mirror import Mirror
from sweeps.stats.chance import Chance, find_chance, find_class_chance
from trainers.jobs.outcome import Counts, Epoch, Outcome, Score
from trainers.training.trainer import Trainer

JUDGED = {"chance": Chance(0.7, 0.665)}
SPACE = {"width": [16, 32, 64], "depth": [1, 2, 3], "block": "cgmlp", "kernel": [3, 5]}
ABLATION = {"baseline": {"width": 16, "layers": ["cgmlp"]}, "grid": {"width": [32, 64]}}
ABLATION |= {"seeds": 3, "margin": 0.05}


def command(*arguments):
    return " ".join(cli_here(*arguments).split())


def with_rates(rates):
    """Outcomes whose WER and CER are `rates(job)` at every epoch."""

    def outcome(job):
        wer, cer = rates(job)
        epoch = Epoch(loss=1, dev={"full": Score(wer=wer, cer=cer)}, seconds=1)
        errors = {"word_errors": [round(1e4 * wer)] * 4, "character_errors": [round(1e4 * cer)] * 4}
        counts = {"full": Counts(words=[10_000] * 4, characters=[10_000] * 4, **errors)}
        return Outcome(curve=(epoch,) * job.epochs, counts={"dev": counts, "test/test": counts})

    return outcome


def luck(job):
    return random.Random(f"{job.architecture.id}{job.seed}").uniform(-1, 1)


def deaf(job):
    return 1 + 0.002 * luck(job), 0.8 + 0.002 * luck(job)


def weak(job):
    """CER falls with cost, and WER is noise."""
    return 0.97 + 0.03 * luck(job), 2.2 * cost(job.architecture).total_flops ** -0.085


def test_chance_is_no_worse_than_any_constant_transcript_by_jiwer():
    rows = [json.loads(line) for line in (SPEECH / "dev.jsonl").read_text().splitlines()]
    texts = [row["text"] for row in rows]
    chance = find_chance(texts)
    constants = [*texts, " ".join(["e"] * 12), " ".join(["the"] * 6)]
    assert 0.6 < chance.cer <= min(jiwer.cer(texts, [one] * len(texts)) for one in constants)
    assert chance.bar < 0.95 * chance.cer + 1e-9


def test_chance_finds_the_commonest_class_and_uses_durations():
    words = ["yes"] * 300 + ["no"] * 100
    assert find_chance(words).cer == pytest.approx(jiwer.cer(words, ["yes"] * 400))
    counts = [1 + number % 9 for number in range(90)]
    texts = [" ".join(["la"] * count) for count in counts]
    assert find_chance(texts, counts).cer < 0.1 and find_chance(texts).cer > 0.4


def test_classes_are_judged_by_accuracy_and_not_by_their_spelling(tmp_path):
    chance = find_class_chance([f"speaker{letter}" for letter in "abcdefghij"] * 20)
    sections = {"space": SPACE, "search": {"trials": 1}, "train": {"head": "classifier"}}
    simulate(
        tmp_path, outcome=with_rates(lambda job: (0.8, 0.1)), machine={"chance": chance}, **sections
    )
    results = load_results(tmp_path)
    assert chance.cer == pytest.approx(0.9) and results.learned and results.decided_by == "wer"


@pytest.mark.filterwarnings("ignore:so far")
@pytest.mark.parametrize("rates", [(1.0, 1.0), (0.0, 0.0)])
def test_equal_results_do_not_send_every_trial_to_the_end(tmp_path, rates):
    search = {"strategy": "grid", "trials": 18, "rungs": [1]}
    outcome = with_rates(lambda job: rates)
    simulate(tmp_path, outcome=outcome, machine=JUDGED, space=SPACE, search=search)
    assert len(load_results(tmp_path).searched) <= 8


def test_a_few_references_need_a_wider_margin():
    few, many = (find_chance(["one two", "three", "four five"] * n) for n in (2, 200))
    assert few.cer == many.cer and few.bar < many.bar - 0.2


def test_a_sweep_that_learned_nothing_says_so_first_and_confirms_nothing(tmp_path):
    sections = {"space": SPACE, "search": {"strategy": "random", "trials": 6}, "confirm": True}
    with pytest.warns(InputWarning, match="so far: No model has learned") as said:
        jobs = simulate(tmp_path, outcome=with_rates(deaf), machine=JUDGED, **sections)
    assert len(said) == 1 and {job.purpose for job in jobs} == {"search"}
    results = load_results(tmp_path)
    report = results.report()
    assert (report["learned"], report["confirmed"], report["finalists"]) == (False, False, [])
    assert report["front"] and "more epochs" in report["cautions"][1]
    for name in "show", "best":
        assert command(name, tmp_path).startswith("No model has learned")
    page = dashboard_page(results)
    assert page.index("No model has learned") < page.index("Lowest WER")
    uri = f"sqlite:///{tmp_path}/store.db"
    mirror = Mirror(uri, results)
    mirror.sync(results)
    (parent,) = MlflowClient(uri).search_runs([mirror.experiment_id], "tags.learned = 'false'")
    described = parent.data.tags["mlflow.note.content"].replace("\\", "")  # Markdown's escapes.
    assert all(one in described for one in report["cautions"])


@pytest.mark.filterwarnings("error::branchsweep_base.errors.InputWarning")
def test_weak_models_have_learned_and_cer_decides_among_them(tmp_path):
    sections = {"space": SPACE, "search": {"strategy": "grid", "trials": 18}, "confirm": True}
    simulate(tmp_path / "wer", outcome=with_rates(weak), machine=JUDGED, **sections)
    sections["objectives"] = ["cer", "gflops"]
    simulate(tmp_path / "cer", outcome=with_rates(weak), machine=JUDGED, **sections)
    asked_wer, asked_cer = (load_results(tmp_path / name) for name in ("wer", "cer"))
    report = asked_wer.report()
    assert (report["learned"], report["confirmed"], report["decided_by"]) == (True, True, "cer")
    assert report["front"] == asked_cer.report()["front"] and len(report["front"]) > 10
    assert asked_wer.best().gflops == max(point.gflops for point in asked_wer.points)
    assert asked_wer.objectives == ["wer", "gflops"] and not asked_cer.cautions
    shown = command("best", tmp_path / "wer")
    assert shown.startswith("WER is saturated") and "Dev CER Test CER Dev WER" in shown


def test_wer_decides_where_it_has_signal_and_a_deaf_point_of_the_front_is_named(tmp_path):
    def rates(job):
        return deaf(job) if cost(job.architecture).total_flops < 7e6 else (0.5 + luck(job) / 9, 0.3)

    sections = {"space": SPACE | {"kernel": 3}, "search": {"strategy": "grid"}}
    with pytest.warns(InputWarning, match="so far"):
        simulate(tmp_path, outcome=with_rates(rates), machine=JUDGED, **sections)
    results = load_results(tmp_path)
    assert results.learned and results.best().wer == min(point.wer for point in results.points)
    (caution,) = results.cautions
    assert caution.startswith(f"Trial(s) {results.front_points[0].trial}")


@pytest.mark.filterwarnings("ignore:so far")
def test_an_ablation_has_verdicts_only_between_models_that_learned(tmp_path):
    def verdicts(name, rates, machine=JUDGED):
        simulate(tmp_path / name, outcome=with_rates(rates), machine=machine, ablation=ABLATION)
        results = load_results(tmp_path / name)
        return results, [row.verdict for row in results.compared if row.split == "dev"]

    results, found = verdicts("deaf", deaf)
    assert found == ["unclear"] * 2 and not results.learned and not results.report()["confirmed"]
    assert comparison_table(results).startswith("No model has learned")
    assert "There is no verdict" in dashboard_page(results)
    assert verdicts("stored", deaf, None)[1] == ["equivalent"] * 2
    mixed = verdicts("mixed", lambda job: (weak if job.architecture.width == 64 else deaf)(job))
    assert mixed[1] == ["unclear", "better"]
    results, found = verdicts("weak", weak)
    assert results.learned and found[1] == "better" and results.compared[0].metric == "cer"


@pytest.mark.filterwarnings("ignore:so far")
def test_a_real_front_that_learned_nothing_is_scored_on_test_with_its_own_weights(tmp_path):
    test = write_manifest(tmp_path / "test.jsonl", 6, "test")
    sections = {"data": {"train": "train.jsonl", "test": "test.jsonl"}, "confirm": True}
    sweep = write_sweep(tmp_path, train={"epochs": 1, "lr": 1e-9}, search={"trials": 2}, **sections)
    run_without_ray(sweep, tmp_path / "out")
    results = load_results(tmp_path / "out")
    assert len(results.entries) == 2 and not results.learned
    for number, point in enumerate(results.front_points):
        point.save_model(tmp_path / str(number), sweep=results.folder)
        scored = evaluate(tmp_path / str(number), test)
        assert point.tests == {"test": {"wer": scored["wer"], "cer": scored["cer"]}}
    assert all(row["test_wer"] and row["wer_low"] is None for row in results.report()["front"])
    assert "Test WER" in command("show", results.folder)


MEASURES = ["wer", "cer", "dev_loss", "train_loss"]


@pytest.mark.parametrize(
    ("steer_by", "wer", "used"),
    [*((name, 0.4, name) for name in MEASURES), ("auto", 0.4, "wer"), ("auto", 1.2, "dev_loss")],
)
def test_the_named_measure_decides_who_passes_a_rung(tmp_path, steer_by, wer, used):
    """The four models cost the same, and each leads in one measure."""
    dropouts = [0.0, 0.1, 0.2, 0.3]

    def outcome(job):
        own = MEASURES[dropouts.index(job.recipe.dropout)]
        at = {name: 0.2 if name == own else 0.4 for name in MEASURES}
        dev = {"full": Score(wer=at["wer"] + wer - 0.4, cer=at["cer"])}
        epoch = Epoch(loss=at["train_loss"], dev=dev, dev_loss={"full": at["dev_loss"]}, seconds=1)
        return Outcome(curve=(epoch,) * job.epochs)

    search = {"strategy": "grid", "rungs": [2], "steer_by": steer_by}
    sections = {"space": {"width": 16, "depth": 1, "block": "cgmlp"}, "search": search}
    sections |= {"train": {"epochs": 4, "dropout": dropouts}, "resources": {"parallel": 4}}
    jobs = simulate(tmp_path, outcome=outcome, machine=JUDGED, **sections)
    finished = {MEASURES[dropouts.index(job.recipe.dropout)] for job in jobs if job.epochs == 4}
    assert used in finished and len(finished) <= 2


def test_dev_loss_cannot_steer_a_sweep_that_never_recorded_it(tmp_path, monkeypatch):
    sweep = write_sweep(tmp_path, train={"epochs": 1}, search={"trials": 1}, space=SPACE)
    monkeypatch.setattr(Trainer, "score_dev", lambda self: ({"full": Score(wer=1, cer=1)}, {}))
    with pytest.warns(InputWarning, match="so far"):
        run_without_ray(sweep, tmp_path / "out")
    with pytest.raises(InputError, match="dev loss was not recorded"):
        run_without_ray(sweep, tmp_path / "out", "search.steer_by=dev_loss")


def test_slow_starters_reach_the_front(tmp_path):
    """At the rung, a model is up to a fifth better or worse than at its end."""

    def final(spec, mode):
        scatter = random.Random(spec.id).lognormvariate(0, 0.1)
        return 30 * cost(spec).total_flops ** -0.25 * scatter

    def outcome(job):
        early = outcome_of(job, lambda *model: final(*model) * (1 + luck(job) / 5)).curve
        return Outcome(curve=early[:2] + outcome_of(job, final).curve[2:])

    def front(name, rungs, machine=JUDGED):
        search = {"strategy": "grid", "trials": 45, "rungs": rungs, "early_stopping": bool(rungs)}
        space = SPACE | {"width": [16, 24, 32, 48, 64], "depth": [1, 2], "kernel": [3, 5, 7]}
        simulate(
            tmp_path / name,
            outcome=outcome,
            space=space,
            search=search,
            train={"epochs": 3},
            machine=machine,
        )
        return {point.id for point in load_results(tmp_path / name).front_points}

    whole, mended = front("whole", []), front("mended", [2])
    stored = front("stored", [2], None)
    assert len(whole & mended) > len(whole & stored)
    assert front("stored", [2], None) == stored
