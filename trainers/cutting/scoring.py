"""Scoring a cut as it is, without training."""

import json
import time
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from pathlib import Path

import torch

from branchsweep_base.storage import write_text
from search_space.specs.architecture import Architecture
from trainers.cutting.prefixes import PrefixCache
from trainers.cutting.source import CutSource
from trainers.cutting.study import load_study
from trainers.data.dataset import Dataset, Example
from trainers.data.splits import take_subset
from trainers.jobs.control import Paused, RunControl
from trainers.jobs.job import SCREENING, Job
from trainers.jobs.outcome import DevScores, Outcome, Screening
from trainers.models.recognizer import Recognizer
from trainers.scoring.decoding import Assessment, assess_all, decode_all, mean_loss, score
from trainers.scoring.hypotheses import HYPOTHESES
from trainers.scoring.splits import score_splits

_SCREENED = "screened.json"  # In a job's folder: what its screening found, for the rest to join.
# A screening hears this share of dev, but no less and no more than these many seconds.
_SHARE, _LEAST_SECONDS, _MOST_SECONDS = 0.2, 60, 600
_BATCH_SECONDS = {"cpu": 12.0, "cuda": 200.0}


def screened_marks(dev: Sequence[Example]) -> list[bool]:
    """Mark the part of dev that every cut is screened on. It is spread over the speakers."""
    worded = [row for row in dev if row.utterance.text]
    seconds = [row.seconds for row in worded]
    wanted = max(min(max(_SHARE * sum(seconds), _LEAST_SECONDS), _MOST_SECONDS), *seconds)
    marks = iter(take_subset([row.utterance for row in worded], seconds, wanted, seed=0))
    return [bool(row.utterance.text) and next(marks) for row in dev]


def load_cut(data: Dataset, cut: Architecture, device: torch.device) -> Recognizer:
    assert data.parent
    model = load_study(data.parent).build(cut, device)
    assert isinstance(model, Recognizer)  # A cut of an encoder without a head is always trained.
    model.normalizes_text, model.text_rules = data.normalize_text, data.text
    return model


@lru_cache(1)
def _cache_of(source: CutSource, device: torch.device) -> PrefixCache:
    return PrefixCache()


def score_cut(
    job: Job, data: Dataset, folder: Path, device: torch.device, control: RunControl
) -> Outcome:
    """Screen a cut, or score it on all of dev. A search's cuts never see test data here."""
    assert data.parent
    started, seconds = time.perf_counter(), _BATCH_SECONDS[device.type]
    model = load_cut(data, job.architecture, device)
    _cache_of(load_study(data.parent), device).attach(model.encoder)

    def stop_if_wanted(encoder: torch.nn.Module, inputs: object) -> None:
        if control.wants_stop():
            raise Paused

    model.encoder.register_forward_pre_hook(stop_if_wanted)
    marks, earlier = screened_marks(data.dev), Outcome.read(folder)
    part, screening = list(compress(data.dev, marks)), earlier and earlier.screening
    if screening and (folder / _SCREENED).is_file():
        first = [Assessment(*row) for row in json.loads((folder / _SCREENED).read_bytes())]
        started -= screening.seconds
    else:
        first = assess_all(model, part, seconds)
        share = sum(row.seconds for row in part) / sum(row.seconds for row in data.dev)
        taken = time.perf_counter() - started
        screening = Screening(
            **dict(_scores(part, first, model.scores_mixed)), share=share, seconds=taken
        )
    if job.epochs == SCREENING:
        write_text(folder / _SCREENED, json.dumps(first))
        return Outcome(screening=screening)

    others = [row for row, mark in zip(data.dev, marks, strict=True) if not mark]
    parts = {True: iter(first), False: iter(assess_all(model, others, seconds) if others else ())}
    assessed = [next(parts[mark]) for mark in marks]

    def decode(rows: Sequence[Example], mode: str) -> list[str]:
        is_dev = rows is data.dev
        return [one.hypothesis for one in assessed] if is_dev else decode_all(model, rows, seconds)

    tests = data.tests if job.purpose in ("confirmation", "ablation") else {}
    splits = {"dev": data.dev} | {f"test/{name}": rows for name, rows in tests.items()}
    found = score_splits(splits, ["full"], decode, model.scores_mixed)
    write_text(folder / HYPOTHESES, found.hypotheses)
    return Outcome(
        final=_scores(data.dev, assessed, model.scores_mixed),
        screening=screening,
        scoring_seconds=time.perf_counter() - started,
        tests={name: found.scores[f"test/{name}"]["full"] for name in tests},
        counts=found.counts,
    )


def _scores(rows: Sequence[Example], assessed: Sequence[Assessment], mixed: bool) -> DevScores:
    rates = score([row.utterance.text for row in rows], [one.hypothesis for one in assessed], mixed)
    loss = mean_loss(assessed)
    return DevScores(dev={"full": rates}, dev_loss={} if loss is None else {"full": loss})
