"""Scoring a trained model on a corpus."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from branchsweep_base.document import Document
from branchsweep_base.errors import InputError
from trainers.corpora.audio import read_blocks
from trainers.corpora.source import CorpusSource
from trainers.corpora.utterance import RowError, Utterance, counted
from trainers.data.clips import Clip, describe_audio
from trainers.data.parallel import Progress
from trainers.data.scored import check_part, extract_part, own_part, read_part, refuse_bad_rows
from trainers.data.selection import Findings
from trainers.data.splits import speaker_of
from trainers.data.text import as_words
from trainers.data.text_notes import describe_text
from trainers.data.vocabulary import check_classes
from trainers.machine.devices import choose_device, describe_device
from trainers.machine.threads import default_threads, using_threads
from trainers.models.exported import is_export, open_recognizer
from trainers.models.recognizer import Recognizer
from trainers.models.transcriber import Transcriber
from trainers.scoring.decoding import count_errors, decode_all, score
from trainers.scoring.hypotheses import check_transcripts, write_transcripts
from trainers.scoring.tuning import Heard, hear, tune
from trainers.words.search import BEAM, WordOptions, WordSearch

_BATCH_SECONDS = 60.0
TUNING_HOURS = 0.5

PathLike = str | os.PathLike[str]
CorpusLike = PathLike | Mapping[str, Any]


def choose_scoring(
    model: Transcriber, normalize_text: bool | None, text: Mapping[str, Any] | None
) -> None:
    """Set how a model's text is scored. Rules that are given turn normalisation on."""
    has_rules = any(value is not None for value in (text or {}).values())
    if has_rules and normalize_text is False:
        raise InputError("a normalizer, language or tags are for normalised text. Keep one.")
    model.text_rules = model.text_rules.changed(**text or {})
    if has_rules or normalize_text is not None:
        model.normalizes_text = has_rules or bool(normalize_text)


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """How a model is scored. `branchsweep.evaluate` describes each field."""

    corpus: CorpusLike
    beam: int
    window_seconds: float | None
    split: str | None
    max_hours: float | None
    allow_commands: bool
    skip_bad_rows: bool
    normalize_text: bool | None
    text: Mapping[str, Any] | None
    words: WordOptions
    tune_on: CorpusLike | None
    device: str | torch.device
    progress: Progress


class Scored(NamedTuple):
    """A model's report, and each utterance's reference, hypothesis and counts of errors."""

    report: dict[str, Any]
    rows: dict[Utterance, dict[str, Any]]


def _source(corpus: CorpusLike) -> CorpusSource:
    keys = dict(corpus) if isinstance(corpus, Mapping) else {"path": Path(corpus)}
    return Document("corpus", keys).validate(CorpusSource)


def _tune(
    model: Transcriber, search: WordSearch, how: Evaluation, scored: list[Clip], findings: Findings
) -> dict[str, Any]:
    """Tune a search on the dev part of `tune_on`, or on all of it if it has no parts."""
    assert how.tune_on
    source, own = _source(how.tune_on), Findings()
    listed = read_part(source, own_part(source, "dev", how.allow_commands), how.allow_commands, own)
    skip = how.skip_bad_rows

    def place(row: Utterance) -> object:
        return replace(row, id="", text="", origin="", speaker=None)

    if shared := {place(row) for row in listed.utterances} & {place(c.utterance) for c in scored}:
        raise InputError(
            f"--tune-on: {counted(len(shared), 'utterance')} of {source.path} would be scored too. "
            "Tune on dev, and score other speech."
        )
    clips = check_part(
        listed,
        model.as_scored,
        own,
        how.progress,
        max_hours=TUNING_HOURS,
        skip_bad_rows=skip,
        longest=math.inf,
    )
    window, heard = model.check_decoding(how.beam, how.window_seconds), list[Heard]()
    for clip in clips:
        how.progress(len(heard), len(clips))
        try:
            heard.append(hear(model, clip.utterance, window))
        except RowError as error:
            own.problems.append(error.at(clip.utterance.origin))
    refuse_bad_rows(own, skip, usable=bool(heard))
    own.count_skipped()
    if not any(one.utterance.text for one in heard):
        raise InputError(f"{source.path}: every transcript is empty, so it cannot tune")
    findings.notes += own.notes
    return {"tuned_on": str(source.path), "dev_wer": tune(model, search, heard, how.beam)}


def _decode(
    model: Transcriber, clips: list[Clip], how: Evaluation, findings: Findings
) -> dict[Utterance, str]:
    """Decode short clips in batches, and the others in windows. An export takes one at a time."""
    frontend, window = (
        model.architecture.frontend,
        model.check_decoding(how.beam, how.window_seconds),
    )
    hypotheses: dict[Utterance, str] = {}
    alone = [clip.utterance for clip in clips]
    if isinstance(model, Recognizer):
        short = [clip for clip in clips if clip.seconds <= window]
        examples = extract_part(short, [frontend], findings, how.progress)
        alone = [clip.utterance for clip in clips if clip.seconds > window]
        refuse_bad_rows(findings, how.skip_bad_rows, usable=bool(examples or alone))
        seconds = _BATCH_SECONDS / (1 if model.word_search else how.beam)
        decoded = decode_all(model, examples, seconds, how.beam) if examples else []
        hypotheses = dict(zip((example.utterance for example in examples), decoded, strict=True))
    for done, row in enumerate(alone):
        how.progress(done, len(alone))
        try:
            blocks = read_blocks(row, frontend.sample_rate)
            hypotheses[row] = model.as_scored(model.transcribe_blocks(blocks, how.beam, window))
        except RowError as error:
            findings.problems.append(error.at(row.origin))
    refuse_bad_rows(findings, how.skip_bad_rows, usable=bool(hypotheses))
    findings.count_skipped()
    if long := sum(clip.seconds > window for clip in clips):
        findings.notes.append(f"Decoded {counted(long, 'utterance')} in {window:g} s windows.")
    return hypotheses


def _by_speaker(rows: Mapping[Utterance, dict[str, Any]]) -> list[dict[str, Any]]:
    groups: dict[str | None, Counter[str]] = defaultdict(Counter)
    for utterance, row in rows.items():
        groups[speaker_of(utterance)].update(row["counts"], utterances=1)
    return [{"speaker": name, **groups[name]} for name in sorted(groups, key=lambda one: one or "")]


def score_model(
    model: PathLike, how: Evaluation, out: Path | None = None, *, force: bool = False
) -> Scored:
    """Score a model folder or an exported file, and write its transcripts to `out`."""
    source, findings = _source(how.corpus), Findings()
    if how.tune_on and not how.words:
        raise InputError("--tune-on has no effect without --lexicon, --lm or --favor")
    device = choose_device("cpu" if how.device == "auto" and is_export(model) else how.device)
    with using_threads(default_threads(device)):
        recognizer = open_recognizer(model, device)
        choose_scoring(recognizer, how.normalize_text, how.text)
        if out:
            check_transcripts(out, force=force, inputs=[source.path])
        search = recognizer.word_search = WordSearch(recognizer, how.words) if how.words else None
        clips = _read_clips(recognizer, source, how, findings)
        if out:
            out.mkdir(parents=True, exist_ok=True)
        tuned = _tune(recognizer, search, how, clips, findings) if search and how.tune_on else {}
        hypotheses, device_info = _decode(recognizer, clips, how, findings), describe_device(device)
    spec, mixed = recognizer.architecture, recognizer.scores_mixed
    rows: dict[Utterance, dict[str, Any]] = {}
    for row, hypothesis in hypotheses.items():
        texts = {"reference": as_words(row.text, mixed), "hypothesis": as_words(hypothesis, mixed)}
        counts = count_errors(**texts, mixed=mixed)
        rows[row] = {"id": row.id, "speaker": row.speaker, **texts, "counts": counts}
    references, found = ([row[key] for row in rows.values()] for key in ("reference", "hypothesis"))
    if not any(references):
        raise InputError(f"{source.path}: every transcript is empty. Use `transcribe`.")
    errors: Counter[str] = Counter()
    for one in rows.values():
        errors.update(one["counts"])
    if out:
        write_transcripts(list(rows.values()), out)
    seconds = sum(clip.seconds for clip in clips if clip.utterance in hypotheses)
    beam = BEAM if search and how.beam == 1 else how.beam
    notes = [note for note in findings.notes if note not in findings.cautions]
    report = {
        **{"id": spec.id, "mode": spec.mode, "head": recognizer.head.spec.kind, "beam": beam},
        **dict(score(references, found, mixed)),
        **{"utterances": len(hypotheses), "seconds": round(seconds, 2), **errors},
        "speakers": _by_speaker(rows),
        "word_search": search and search.describe() | tuned,
        "normalize_text": recognizer.normalizes_text,
        "text": recognizer.text_rules.model_dump(),
        "notes": notes + (search.notes if search else []),
        **device_info,
    }
    return Scored(report, rows)


def _read_clips(
    model: Transcriber, source: CorpusSource, how: Evaluation, findings: Findings
) -> list[Clip]:
    window = model.check_decoding(how.beam, how.window_seconds)
    classifies = model.head.spec.kind == "classifier"
    listed = read_part(source, how.split, how.allow_commands, findings)
    if model.normalizes_text:
        written = [row.text for row in listed.utterances]
        findings.notes += describe_text(written, model.text_rules, model.tokens.whole)
    clips = check_part(
        listed,
        model.as_scored,
        findings,
        how.progress,
        max_hours=how.max_hours,
        skip_bad_rows=how.skip_bad_rows,
        longest=window if classifies else math.inf,
    )
    findings.notes += describe_audio(clips, {model.architecture.frontend.sample_rate})
    if classifies:
        check_classes([clip.utterance for clip in clips])
    return clips
