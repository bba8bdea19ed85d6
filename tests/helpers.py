"""Tiny corpora, sweeps without Ray, and the command line as a user runs it."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import yaml

from search_space.spaces.survey import Survey
from sweeps.config.sweep import load_sweep
from sweeps.ledger.store import Ledger
from sweeps.search.coordinator import Coordinator
from trainers.training.job import Epoch, Job, Outcome, Score

ROOT = Path(__file__).resolve().parents[1]
SPEECH = ROOT / "branchsweep" / "demo" / "synthetic_speech"
COMMAND = str(Path(sys.executable).with_name("branchsweep"))


def write_manifest(path, count=40, split="train", extra=()):
    """A few sentences from each of several of the demo's synthetic voices."""
    rows = [json.loads(line) for line in (SPEECH / f"{split}.jsonl").read_text().splitlines()]
    rows = [*rows[::3][:count], *extra]
    rows = [row | {"audio_filepath": str(SPEECH / row["audio_filepath"])} for row in rows]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_sweep(folder, **sections):
    write_manifest(folder / "train.jsonl")
    sweep = {
        "name": "tiny",
        "data": {"train": "train.jsonl"},
        "space": {
            "width": 16,
            "depth": [1, 2],
            "block": ["cgmlp", "parallel_weighted"],
            "kernel": [3, 5],
            "branch_dropout": 0.5,
        },
        "search": {"trials": 4},
        "train": {"epochs": 2},
    }
    (folder / "sweep.yaml").write_text(yaml.safe_dump(sweep | sections))
    return folder / "sweep.yaml"


def cli(*arguments, cwd=None, status=0):
    done = subprocess.run(
        [COMMAND, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == status, done.stderr
    assert "Traceback (most" not in done.stderr
    return done


def cli_json(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)


def survey_of(config):
    return Survey(config.space, partial(config.train.head_for, tokens=30))


def falling_with_size(architecture, mode):
    return 1 / len(architecture.layers) / architecture.width**0.5 + 0.01 * (mode != "full")


def simulate(folder, error=falling_with_size, stop_after=None, observers=(), **sections):
    """Run the real ledger, strategy and coordinator, with a formula in place of training."""
    config, ledger = load_sweep({"data": {"train": "unused"}, **sections}), Ledger(folder)
    with ledger.driving():
        facts = ledger.facts() or {"sweep_id": folder.name, "created": 1.7e9, "data": {}}
        facts["baselines"] = {one.architecture.id: one.name for one in config.baselines}
        ledger.note(facts | {"config": config.model_dump(mode="json"), "ending": None})
        coordinator = Coordinator(config, ledger, survey_of(config), observers)
        trained = []
        while entry := coordinator.next_job():
            if len(trained) == stop_after:
                return trained
            trained.append(Job.model_validate(entry.job))
            outcome_of(trained[-1], error).publish(ledger.job_folder(entry.id))
            coordinator.collect(entry.id, "crashed")
        coordinator.finish()
    return trained


def outcome_of(job, error=falling_with_size):
    spec = job.architecture
    if error(spec, "full") is None:
        return Outcome(error="DivergedError: the loss is nan")

    def epoch(number):
        rates = {mode: error(spec, mode) + 0.1 * (2 - number) for mode in spec.modes}
        dev = {mode: Score(wer=wer, cer=wer / 2) for mode, wer in rates.items()}
        return Epoch(loss=1 / number, dev=dev, seconds=number)

    return Outcome(curve=(epoch(1), epoch(2)))
