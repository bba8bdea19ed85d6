"""Describing a corpus, without training on it or caching any of it."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from branchsweep_base.document import Document
from branchsweep_base.errors import InputError, unknown
from search_space.specs.frontend import LogMel
from search_space.specs.stems import Conv1dStem
from trainers.corpora.formats import Corpus, scan_corpus
from trainers.corpora.layout import SPLITS, find_parts
from trainers.corpora.source import CorpusSource
from trainers.corpora.utterance import CURES, by_kind
from trainers.data.clips import Clip, check_clips, check_samples, describe_audio
from trainers.data.config import DataConfig
from trainers.data.parallel import Progress
from trainers.data.splits import speaker_of
from trainers.data.text import TextRules, as_words
from trainers.data.text_notes import count_tags, describe_text
from trainers.data.tokens import outputs_needed
from trainers.jobs.recipe import Recipe

_RATES = (2, 4, 6, 8)


def inspect_corpus(
    path: str | os.PathLike[str],
    split: str | None = None,
    *,
    format: str | None = None,
    root: str | os.PathLike[str] | None = None,
    channel: int | None = None,
    columns: Mapping[str, str | None] | None = None,
    allow_commands: bool = False,
    normalize_text: bool = True,
    text: Mapping[str, Any] | None = None,
    decode: bool = True,
    progress: Progress = lambda done, total: None,
) -> dict[str, Any]:
    """Describe one split of a corpus, or by default all of it. Figures leave out the bad rows.

    Without `decode`, only the audio's headers are checked. `text` has the keys of `data.text`.
    """
    if split not in (None, *SPLITS):
        raise InputError(unknown("split", split, SPLITS))
    given = {"path": Path(path), "root": root and Path(root), "columns": columns}
    source = Document("", given | {"format": format, "channel": channel}).validate(CorpusSource)
    rules = TextRules().changed(**text or {})
    config = DataConfig(train=(source,), normalize_text=normalize_text, text=rules)
    clips, problems, parts, notes = [], [], [], []
    for name, corpus in _scan_parts(source, split, allow_commands):
        good, bad = check_clips(corpus.utterances, None, progress)
        good, undecodable = check_samples(good, progress) if decode else (good, [])
        clips += good
        problems += [*corpus.problems, *bad, *undecodable]
        notes += corpus.notes
        part = {"split": name, "path": str(corpus.path), "format": corpus.format}
        parts.append(part | {"utterances": len(good), "seconds": _seconds(good)})

    written = [clip.utterance.text for clip in clips]
    texts = list(map(config.clean_text, written))
    words = Counter(word for one in texts for word in as_words(one, rules.is_mixed).split())
    notes += describe_text(written, rules) if normalize_text else []
    rates = Counter(clip.header.rate for clip in clips)
    channels = Counter(clip.header.channels for clip in clips)
    problems = list(dict.fromkeys(problems)) if len(parts) > 1 else problems
    return {
        "format": ", ".join(dict.fromkeys(str(part["format"]) for part in parts)),
        "utterances": len(clips),
        "seconds": _seconds(clips),
        "words": words.total(),
        "speakers": len({speaker_of(clip.utterance) for clip in clips} - {None}),
        "durations": _durations(clips),
        "sample_rates": {str(rate): rates[rate] for rate in sorted(rates)},
        "channels": {str(count): channels[count] for count in sorted(channels)},
        "vocabulary": len(words),
        "characters": "".join(sorted(set("".join(words)))),
        "empty_transcripts": texts.count(""),
        "tags": dict(count_tags(written).most_common()),
        "too_short": _too_short(clips, texts),
        "parts": parts,
        "notes": [*dict.fromkeys(notes), *describe_audio(clips, [LogMel().sample_rate])],
        "problems": [str(problem) for problem in problems],
        "problem_kinds": {
            kind: {"rows": len(found), "cure": CURES[kind]}
            for kind, found in by_kind(problems).items()
        },
    }


def _scan_parts(
    source: CorpusSource, split: str | None, allow_commands: bool
) -> list[tuple[str | None, Corpus]]:
    parts = find_parts(source.path, source.format) if split is None and source.path.is_dir() else {}
    if parts and None not in parts:
        return [
            (name, scan_corpus(source.model_copy(update={"path": path}), name, allow_commands))
            for name, paths in parts.items()
            for path in paths
        ]
    whole = scan_corpus(source, split, allow_commands)
    if split or not whole.splits:
        return [(split, whole)]
    names = [name for name in SPLITS if name in whole.splits]
    return [(name, scan_corpus(source, name, allow_commands)) for name in names]


def _seconds(clips: Sequence[Clip]) -> float:
    return round(sum(clip.seconds for clip in clips), 2)


def _durations(clips: Sequence[Clip]) -> dict[str, float]:
    if not clips:
        return {}
    values = np.percentile([clip.seconds for clip in clips], [0, 50, 95, 100]).round(2).tolist()
    return dict(zip(["min", "median", "p95", "max"], values, strict=True))


def _too_short(clips: Sequence[Clip], texts: Sequence[str]) -> list[dict[str, int]]:
    """Count, for each subsampling rate, the utterances too short for CTC on their characters.

    They are counted at one output a frame, and at the default number of outputs.
    """
    per_second = LogMel().steps_per_second
    steps = [1 + int(round(clip.seconds * per_second, 6)) for clip in clips]
    needed, rows = np.array([outputs_needed(text) for text in texts]), []
    for stem in (Conv1dStem.model_validate({"rate": rate}) for rate in _RATES):
        by_steps = {length: stem.output_length(length) for length in set(steps)}
        frames = np.array([by_steps[length] for length in steps])
        outputs = Recipe().outputs_per_frame(LogMel().steps_per_second / stem.stride)
        rows.append(
            {
                "rate": stem.rate,
                "at_one_output": int((frames < needed).sum()),
                "outputs_per_frame": outputs,
                "left_out": int((frames * outputs < needed).sum()),
            }
        )
    return rows
