"""The Python API of `evaluate`, which scores a model or compares two."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from branchsweep_base.errors import InputError
from sweeps.stats.intervals import paired_difference
from trainers.data.parallel import Progress
from trainers.data.splits import speaker_of
from trainers.scoring.evaluation import CorpusLike, Evaluation, PathLike, Scored, score_model
from trainers.words.search import WordOptions

_COUNTS = {
    "wer": (("substitutions", "deletions", "insertions"), "words"),
    "cer": (("character_errors",), "characters"),
}


def evaluate(
    model: PathLike,
    corpus: PathLike | Mapping[str, Any],
    out: PathLike | None = None,
    *,
    beam: int = 1,
    window_seconds: float | None = None,
    split: str | None = None,
    max_hours: float | None = None,
    allow_commands: bool = False,
    skip_bad_rows: bool = False,
    normalize_text: bool | None = None,
    text: Mapping[str, Any] | None = None,
    against: PathLike | None = None,
    lexicon: PathLike | None = None,
    lm: PathLike | None = None,
    favor: Sequence[str] = (),
    lm_weight: float | None = None,
    word_score: float | None = None,
    favor_score: float | None = None,
    tune_on: CorpusLike | None = None,
    force: bool = False,
    device: str | torch.device = "auto",
    progress: Progress = lambda done, total: None,
) -> dict[str, Any]:
    """Score a model folder or an exported file on a corpus: a path, or a sweep file's mapping.

    Utterances longer than a window are decoded in windows. `out` is a folder for the references
    and hypotheses, in Kaldi's and sclite's formats. `normalize_text` says whether references and
    hypotheses are normalised. By default they are, unless the model was trained on text as written.
    `text` has keys of `data.text`, such as `normalizer`, that replace the model's own.

    `against` is another model to score in the same way, for the paired difference. With a
    `lexicon`, an `lm` or words to `favor`, only listed words are spelled. Their weights are chosen
    on the corpus `tune_on`, unless they are given.
    """
    how = Evaluation(
        corpus=corpus,
        beam=beam,
        window_seconds=window_seconds,
        split=split,
        max_hours=max_hours,
        allow_commands=allow_commands,
        skip_bad_rows=skip_bad_rows,
        normalize_text=normalize_text,
        text=text,
        words=WordOptions(lexicon, lm, favor, lm_weight, word_score, favor_score),
        tune_on=tune_on,
        device=device,
        progress=progress,
    )
    other = score_model(against, how) if against else None
    own = score_model(model, how, Path(out) if out else None, force=force)
    if not other:
        return own.report
    return own.report | {"against": other.report, "difference": _difference(own, other)}


def _difference(own: Scored, other: Scored) -> dict[str, Any]:
    """Return one model's error rates less another's, with 95% intervals over the speakers.

    With one speaker, or none named, the utterances are the units.
    """
    if {row: one["reference"] for row, one in own.rows.items()} != {
        row: one["reference"] for row, one in other.rows.items()
    }:
        raise InputError(
            "--against: the two models score different references, so their errors do not pair. "
            "Give both the same rules with --normalizer, or --no-normalize-text."
        )
    several = len(set(map(speaker_of, own.rows))) > 1
    groups = defaultdict(list)
    for row in own.rows:
        groups[speaker_of(row) if several and row.speaker else row].append(row)

    def summed(scored: Scored, *keys: str) -> np.ndarray:
        counts = ([scored.rows[row]["counts"] for row in rows] for rows in groups.values())
        return np.array([[sum(one[key] for one in group for key in keys) for group in counts]])

    found: dict[str, Any] = {"over": "speakers" if several else "utterances", "units": len(groups)}
    for metric, (errors, length) in _COUNTS.items():
        mine, theirs = summed(own, *errors), summed(other, *errors)
        value, *ends = paired_difference(mine, theirs, summed(own, length)[0]).interval
        low, high = ends if len(groups) > 1 else (None, None)
        found |= {metric: value, f"{metric}_low": low, f"{metric}_high": high}
    return found
