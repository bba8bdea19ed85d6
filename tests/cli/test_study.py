"""The LibriSpeech study's record gives the figures that the manual states."""

import json
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT

STUDY = ROOT / "examples" / "librispeech_study"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Return the lines that the study prints from its record, with no corpus to train on."""
    folder = tmp_path_factory.mktemp("study")
    shutil.copytree(STUDY / "record", folder / "record")
    command = [sys.executable, STUDY / "run.py", "no-corpus", "out", "--record", "record"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.slow
def test_the_manual_has_the_reports_table(report):
    table = [line for line in report if line.startswith("|")]
    assert len(table) == 12
    assert "\n".join(table) in (ROOT / "docs" / "benchmarks.md").read_text()


@pytest.mark.slow
def test_the_winners_rates_are_its_recorded_errors_over_their_lengths(report):
    seeds = json.loads((STUDY / "record" / "long_0.json").read_text())[0]["seeds"]
    cells = next(line for line in report if line.startswith("| `winner` ")).split(" | ")
    columns = [("dev", "character"), ("test/test", "character"), ("test/test", "word")]
    for cell, (split, unit) in zip(cells[3:6], columns, strict=True):
        errors = sum(sum(seed[split][f"{unit}_errors"]) for seed in seeds)
        length = sum(sum(seed[split][f"{unit}s"]) for seed in seeds)
        assert float(cell) == pytest.approx(100 * errors / length, abs=0.05)
