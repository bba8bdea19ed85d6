"""Scoring a trained model on a corpus."""

import math
import os
from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

from branchsweep_base.document import Document
from branchsweep_base.errors import InputError
from trainers.corpora.audio import read_blocks
from trainers.corpora.source import CorpusSource
from trainers.corpora.utterance import RowError, counted
from trainers.data.clips import describe_audio
from trainers.data.parallel import Progress
from trainers.data.scored import check_part, extract_part, read_part, refuse_bad_rows
from trainers.data.selection import Findings
from trainers.data.text import as_words
from trainers.data.text_notes import describe_text
from trainers.data.vocabulary import check_classes
from trainers.machine.devices import choose_device, describe_device
from trainers.machine.threads import default_threads, using_threads
from trainers.models.folder import load_model
from trainers.models.recognizer import Recognizer
from trainers.scoring.decoding import count_errors, decode_all, score
from trainers.scoring.hypotheses import check_transcripts, write_transcripts

_BATCH_SECONDS = 60.0

PathLike = str | os.PathLike[str]


def choose_scoring(
    model: Recognizer, normalize_text: bool | None, text: Mapping[str, Any] | None
) -> None:
    """Set how a model's text is scored. Rules that are given turn normalisation on."""
    has_rules = any(value is not None for value in (text or {}).values())
    if has_rules and normalize_text is False:
        raise InputError("a normalizer, language or tags are for normalised text. Keep one.")
    model.text_rules = model.text_rules.changed(**text or {})
    if has_rules or normalize_text is not None:
        model.normalizes_text = has_rules or bool(normalize_text)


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
    force: bool = False,
    device: str | torch.device = "auto",
    progress: Progress = lambda done, total: None,
) -> dict[str, Any]:
    """Score the model in a folder on a corpus, which is a path or a mapping as in a sweep file.

    Utterances longer than a window are decoded in windows. `out` is a folder for the references
    and hypotheses, in Kaldi's and sclite's formats. `normalize_text` says whether references and
    hypotheses are normalised. By default they are, unless the model was trained on text as written.
    `text` has keys of `data.text`, such as `normalizer`, that replace the model's own.
    """
    keys = dict(corpus) if isinstance(corpus, Mapping) else {"path": Path(corpus)}
    source, findings = Document("corpus", keys).validate(CorpusSource), Findings()
    recognizer = load_model(model).to(choose_device(device))
    choose_scoring(recognizer, normalize_text, text)
    if out:
        check_transcripts(Path(out), force=force, inputs=[source.path])
    spec, window = recognizer.architecture, recognizer.check_decoding(beam, window_seconds)
    classifies = recognizer.head.spec.kind == "classifier"
    listed, mixed = read_part(source, split, allow_commands, findings), recognizer.scores_mixed
    if recognizer.normalizes_text:
        written = [row.text for row in listed.utterances]
        findings.notes += describe_text(written, recognizer.text_rules, recognizer.tokens.whole)
    clips = check_part(
        listed,
        recognizer.as_scored,
        findings,
        progress,
        max_hours=max_hours,
        skip_bad_rows=skip_bad_rows,
        longest=window if classifies else math.inf,
    )
    findings.notes += describe_audio(clips, {spec.frontend.sample_rate})
    if classifies:
        check_classes([clip.utterance for clip in clips])
    if out:
        Path(out).mkdir(parents=True, exist_ok=True)

    short = [clip for clip in clips if clip.seconds <= window]
    examples = extract_part(short, [spec.frontend], findings, progress)
    refuse_bad_rows(findings, skip_bad_rows, usable=bool(examples) or len(short) < len(clips))
    long = [clip.utterance for clip in clips if clip.seconds > window]
    with using_threads(default_threads(recognizer.device)):
        device_info = describe_device(recognizer.device)
        decoded = decode_all(recognizer, examples, _BATCH_SECONDS / beam, beam) if examples else []
        hypotheses = dict(zip((example.utterance for example in examples), decoded, strict=True))
        for done, row in enumerate(long):
            progress(done, len(long))
            try:
                blocks = read_blocks(row, spec.frontend.sample_rate)
                decoded_text = recognizer.transcribe_blocks(blocks, beam, window)
                hypotheses[row] = recognizer.as_scored(decoded_text)
            except RowError as error:
                findings.problems.append(error.at(row.origin))
    refuse_bad_rows(findings, skip_bad_rows, usable=bool(hypotheses))
    findings.count_skipped()
    if long:
        findings.notes.append(f"Decoded {counted(len(long), 'utterance')} in {window:g} s windows.")

    references = [as_words(row.text, mixed) for row in hypotheses]
    hypotheses = {row: as_words(words, mixed) for row, words in hypotheses.items()}
    if not any(references):
        raise InputError(f"{source.path}: every transcript is empty. Use `transcribe`.")
    errors: Counter[str] = Counter()
    for counts in map(partial(count_errors, mixed=mixed), references, hypotheses.values()):
        errors.update(counts)
    if out:
        rows = [
            {"id": row.id, "speaker": row.speaker, "reference": reference, "hypothesis": words}
            for (row, words), reference in zip(hypotheses.items(), references, strict=True)
        ]
        write_transcripts(rows, Path(out))
    seconds = sum(clip.seconds for clip in clips if clip.utterance in hypotheses)
    return {
        **{"id": spec.id, "mode": spec.mode, "head": recognizer.head.spec.kind, "beam": beam},
        **dict(score(references, list(hypotheses.values()), mixed)),
        **{"utterances": len(hypotheses), "seconds": round(seconds, 2), **errors},
        "normalize_text": recognizer.normalizes_text,
        "text": recognizer.text_rules.model_dump(),
        "notes": [note for note in findings.notes if note not in findings.cautions],
        **device_info,
    }
