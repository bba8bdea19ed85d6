"""Segments and their aligner, frequency warping and the intermediate CTC loss."""

import itertools
import json

import numpy as np
import pytest
import soundfile
import torch
from helpers import job_and_data, sweep_for

from branchsweep import InputError, InputWarning, load_architecture, load_model
from sweeps.config.sweep import load_sweep
from trainers.training import aligner
from trainers.training.aligner import prepare_training_data
from trainers.training.augment import warp
from trainers.training.oversight import Oversight, Paused
from trainers.training.run import run_job
from trainers.training.trainer import Trainer

CPU = torch.device("cpu")
SPEC = load_architecture({"width": 16, "layers": ["cgmlp", "cgmlp"]})
TONES = {"a": 400, "b": 900, "c": 1700, "d": 3000}


def write_tones(folder, count=24):
    """Each letter is a tone of 0.15 s. Return where the pauses between words are, by text."""
    rng, pauses, rows = np.random.default_rng(0), {}, []
    for number in range(count):
        words = ["".join(rng.permutation([*TONES])[: rng.integers(1, 4)]) for _ in range(7)]
        samples, spans = [np.zeros(1600)], []
        for word in words:
            samples += [np.sin(np.arange(2400) * 2 * np.pi * TONES[one] / 16_000) for one in word]
            start = sum(map(len, samples)) / 16_000
            samples.append(np.zeros(rng.integers(1600, 4000)))
            spans.append((start, sum(map(len, samples)) / 16_000))
        audio = np.concatenate(samples) / 2
        soundfile.write(folder / f"{number}.wav", audio + rng.normal(0, 0.01, len(audio)), 16_000)
        pauses[text := " ".join(words)] = spans[:-1]
        rows.append({"audio_filepath": f"{number}.wav", "text": text, "speaker": str(number)})
    (folder / "tones.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return pauses


def prepare(manifest, spec=SPEC, **train):
    recipe = {"segment_seconds": 1, "epochs": 2, "batch_seconds": 20} | train
    config = load_sweep({"data": {"train": manifest}, "train": recipe})
    data = prepare_training_data(config.data, config.train, [(spec.frontend, spec.stem)])
    spec = spec.replace(head=config.train.head_for(spec, len(data.tokens)))
    return config.job(spec, "search"), data


@pytest.fixture(scope="module")
def tones(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tones")
    pauses = write_tones(folder)
    return folder / "tones.jsonl", pauses, *prepare(folder / "tones.jsonl")


def test_the_aligner_finds_the_pauses_once(tones, monkeypatch):
    manifest, pauses, _, data = tones
    misses = [
        max(start - place * row.seconds, place * row.seconds - end, 0)
        for row, gaps in zip(data.train, data.gaps, strict=True)
        for place, (start, end) in zip(gaps, pauses[row.utterance.text], strict=True)
    ]
    assert np.percentile(misses, 95) < 0.05
    monkeypatch.setattr(aligner, "_train", None)
    assert prepare(manifest)[1].gaps == data.gaps


def test_an_epochs_segments_are_its_utterances_cut_anew_and_alike_for_every_model(tones):
    manifest, _, job, data = tones
    other = load_architecture({"width": 8, "layers": ["attention"], "stem": {"rate": 8}})

    def segments(job, epoch):
        trainer = Trainer(job, data, CPU)
        batches = trainer.draw_batches(epoch, np.random.default_rng(epoch))
        assert sorted(itertools.chain(*batches)) == list(range(len(trainer.examples)))
        return trainer.examples

    first = segments(job, 0)
    assert 0.8 < np.mean([row.seconds for row in first]) < 1.4
    for whole in (lambda rows: " ".join(row.utterance.text for row in rows), _features):
        assert whole(first) == whole(data.train)
    assert first != segments(job, 1) and first == segments(prepare(manifest, other)[0], 0)


@pytest.mark.parametrize("normalization", ["global", "utterance", "utterance_unbiased"])
def test_a_segment_is_normalised_as_its_whole_utterance_is(tones, normalization):
    spec = SPEC.replace(frontend=SPEC.frontend.model_copy(update={"normalization": normalization}))
    job, data = prepare(tones[0], spec, stretch=0, spec_augment={"time_masks": 0})
    trainer, seen = Trainer(job, data, CPU), []
    whole = trainer.model.normalizer(*trainer.feed([0]))[0]
    trainer.draw_batches(0, np.random.default_rng(0))
    trainer.model.encoder.register_forward_pre_hook(lambda encoder, given: seen.append(given[0][0]))
    for segment in 0, 1:
        trainer.step([segment], lr=0.0)
    found = torch.cat(seen)
    assert len(found) < len(whole)
    torch.testing.assert_close(found, whole[: len(found)], atol=1e-4, rtol=0)


def _features(rows):
    return b"".join(row.features[SPEC.frontend].load().tobytes() for row in rows)


def test_a_training_with_all_three_resumes_exactly(tones, tmp_path):
    job, data = prepare(tones[0], warp=0.1, intermediate_ctc=0.3, speed_perturbation=[1, 1.1])
    whole = run_job(job, data, tmp_path / "whole", CPU, lambda curve: None)
    calls = itertools.count()
    with pytest.raises(Paused):
        stopping = Oversight(wants_stop=lambda: next(calls) == 7)
        run_job(job, data, tmp_path / "resumed", CPU, lambda curve: None, stopping)
    run_job(job, data, tmp_path / "resumed", CPU, lambda curve: None)
    weights = (load_model(tmp_path / name).state_dict() for name in ("whole", "resumed"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert whole.curve[1].loss < whole.curve[0].loss


def test_where_no_gaps_are_found_a_warning_says_so(tmp_path, monkeypatch):
    write_tones(tmp_path, 5)
    monkeypatch.setattr(aligner, "_MOST_EPOCHS", 1)
    with pytest.warns(InputWarning, match="segment_seconds has no effect"):
        job, data = prepare(tmp_path / "tones.jsonl")
    trainer = Trainer(job, data, CPU)
    trainer.draw_batches(0, np.random.default_rng(0))
    assert trainer.examples == data.train


def test_what_cannot_be_cut_is_refused(tones):
    with pytest.raises(InputError, match="attention head needs whole utterances"):
        prepare(tones[0], head="attention")
    waveform = load_architecture({"width": 16, "layers": ["cgmlp"], "stem": {"kind": "wav2vec2"}})
    with pytest.raises(InputError, match="need a spectrogram"):
        prepare(tones[0], waveform)


def test_warping_is_linear_interpolation_along_the_bins():
    features, factors = torch.randn(3, 2, 80), torch.tensor([0.85, 1, 1.15])
    for row, found, factor in zip(features, warp(features, factors), factors, strict=True):
        expected = np.interp(np.arange(80) * float(factor), np.arange(80), row[1])
        np.testing.assert_allclose(found[1], expected, atol=1e-4)


def test_the_intermediate_loss_is_that_of_the_first_half_of_the_layers(tmp_path):
    plain = {"dropout": 0, "stretch": 0, "spec_augment": {"time_masks": 0}, "branch_init_scale": 1}
    job, data = job_and_data(sweep_for(tmp_path, **plain), {"width": 16, "layers": ["cgmlp"] * 4})

    def loss(weight, layers=4):
        recipe = job.recipe.model_copy(update={"intermediate_ctc": weight})
        trainer = Trainer(job.model_copy(update={"recipe": recipe}), data, CPU)
        for block in trainer.model.encoder.blocks[layers:]:
            block.forward = lambda frames, context: frames
        return trainer.step([0, 1], lr=0.0)[0].item()

    assert abs(loss(0) - loss(0, layers=2)) > 0.1
    assert loss(0.25) == pytest.approx(0.75 * loss(0) + 0.25 * loss(0, layers=2), rel=1e-5)
