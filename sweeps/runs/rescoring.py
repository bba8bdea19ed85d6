"""Scoring a finished sweep's front with a lexicon and a language model."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import torch

from branchsweep_base.errors import InputError
from branchsweep_base.plugins import load_plugin
from sweeps.ledger.entries import Entry
from sweeps.plans.earlier import inputs_so_far, stored_config
from sweeps.results.points import Point
from sweeps.results.results import Results, load_results
from sweeps.results.weights import copy_model
from sweeps.stats.intervals import rate_interval
from trainers.data.dataset import Dataset, Example
from trainers.data.parallel import Progress
from trainers.data.splits import take_subset
from trainers.data.text import as_words
from trainers.jobs.outcome import Counts
from trainers.machine.devices import running_on
from trainers.models.folder import load_model
from trainers.models.recognizer import Recognizer
from trainers.scoring.decoding import count_by_speaker, count_errors, decode_all
from trainers.scoring.evaluation import TUNING_HOURS
from trainers.scoring.tuning import hear, search_all, tune
from trainers.trials.preparation import prepare_training_data
from trainers.words.files import write_words
from trainers.words.search import WordOptions, WordSearch, require_decoder

PathLike = str | os.PathLike[str]
_BATCH_SECONDS = 60.0


def _read_data(results: Results, allow_commands: bool, progress: Progress) -> Dataset:
    config = stored_config(results)
    if config.train.head == "classifier":
        raise InputError("a classifier picks one class, so it takes no word list")
    own = config.data.model_copy(update={"allow_commands": allow_commands, "cache_dir": None})
    inputs = inputs_so_far(config, results)
    data = prepare_training_data(own, config.train, inputs, progress, config.parent)
    known = results.settings
    if (data.fingerprint, data.test_fingerprint) != (known.fingerprint, known.tests):
        raise InputError(f"{results.folder}: its corpora have changed since it ran")
    return data


def _load(sweep: Path, entry: Entry, mode: str) -> Recognizer:
    with tempfile.TemporaryDirectory() as scratch:
        copy_model(sweep, [entry], mode, Path(scratch))
        return load_model(scratch)


def _count(model: Recognizer, examples: Sequence[Example], hypotheses: Sequence[str]) -> Counts:
    references, mixed = (row.utterance.text for row in examples), model.scores_mixed
    errors = list(map(partial(count_errors, mixed=mixed), references, hypotheses))
    return count_by_speaker(examples, errors)


def _rates(seeds: Sequence[Counts]) -> dict[str, float]:
    found: dict[str, float] = {}
    for metric in "wer", "cer":
        interval = rate_interval([one.of(metric)[0] for one in seeds], seeds[0].of(metric)[1])
        found |= zip((metric, f"{metric}_low", f"{metric}_high"), interval, strict=True)
    return found


def _rows_of(
    point: Point,
    models: Iterator[Recognizer],
    data: Dataset,
    decodings: Mapping[str, WordOptions],
    notes: list[str],
) -> Iterator[dict[str, Any]]:
    """Yield a row for each decoding. The first seed's dev chooses the weights for all seeds."""
    splits = {"dev": data.dev} | {f"test/{name}": rows for name, rows in data.tests.items()}
    counts: dict[str, dict[str, list[Counts]]] = defaultdict(lambda: defaultdict(list))
    searches: dict[str, WordSearch] = {}
    for model in models:
        window = model.check_decoding(1, None)
        for split, rows in splits.items():
            counts["greedy"][split].append(
                _count(model, rows, decode_all(model, rows, _BATCH_SECONDS))
            )
            heard = [hear(model, row.utterance, max(window, row.seconds + 1)) for row in rows]
            for name, options in decodings.items():
                if name not in searches:
                    searches[name] = WordSearch(model, options)
                    sizes = [row.utterance for row in rows], [row.seconds for row in rows]
                    kept = take_subset(*sizes, TUNING_HOURS * 3600, seed=0)
                    tune(model, searches[name], list(compress(heard, kept)), 1)
                    notes += searches[name].notes
                found = search_all(model, searches[name], heard, 1)
                counts[name][split].append(_count(model, rows, found))
    for name, by_split in counts.items():
        used = searches[name].describe() if name in searches else {}
        rates = {split: _rates(seeds) for split, seeds in by_split.items()}
        yield {
            **{key: getattr(point, key) for key in ("id", "mode", "name", "trial", "seeds")},
            **{"decoding": name, **{key: used.get(key) for key in ("lm_weight", "word_score")}},
            **rates.pop("dev"),
            "tests": {split.removeprefix("test/"): own for split, own in rates.items()},
        }


def rescore_sweep(
    folder: PathLike,
    *,
    lexicon: PathLike | None = None,
    lm: PathLike | None = None,
    trials: Sequence[int] = (),
    plugins: Sequence[PathLike] = (),
    allow_commands: bool = False,
    device: str | torch.device = "auto",
    progress: Progress = lambda done, total: None,
) -> dict[str, Any]:
    """Score a sweep's front greedily, with a lexicon, and with a language model too.

    Without files, both are made of the training text alone. The weights are chosen on dev.
    `trials` picks some of the front. The sweep's folder is not changed.
    """
    require_decoder()
    for plugin in plugins:
        load_plugin(Path(plugin))
    results = load_results(folder)
    if not (points := results.front_points):
        raise InputError(f"{folder}: has no results yet")
    if unknown := set(trials) - (on_front := {point.trial for point in points}):
        listed = ", ".join(map(str, sorted(on_front)))
        raise InputError(f"--trial {min(unknown)}: not on the front, whose trials are {listed}")
    points = [point for point in points if not trials or point.trial in trials]
    data, notes = _read_data(results, allow_commands, progress), list[str]()
    rows: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as scratch, running_on(device) as chosen:
        if not (lexicon or lm):
            words, arpa = Path(scratch, "lexicon.txt"), Path(scratch, "lm.arpa")
            mixed = stored_config(results).data.text.is_mixed
            own = (row.utterance for row in data.train if row.utterance.speed == 1)
            write_words((as_words(row.text, mixed) for row in own), words, arpa)
        listed_in, model_in = (lexicon, lm) if lexicon or lm else (words, arpa)
        decodings = {"lexicon": WordOptions(listed_in)} if listed_in else {}
        decodings |= {"lm": WordOptions(listed_in, model_in)} if model_in else {}
        for done, point in enumerate(points):
            progress(done, len(points))
            entries = point.repeats or [point.entry]
            models = (_load(results.folder, one, point.mode).to(chosen) for one in entries)
            rows += _rows_of(point, models, data, decodings, notes)
    files = {"lexicon": lexicon and str(lexicon), "lm": lm and str(lm)}
    return {"name": results.config.name, **files, "rows": rows, "notes": list(dict.fromkeys(notes))}
