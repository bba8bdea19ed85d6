"""Choosing analyses and running them, on a model folder or inside a training job."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, partial
from itertools import compress
from pathlib import Path
from typing import Any

import torch

from branchsweep_base.document import Document
from branchsweep_base.errors import InputError, unknown
from branchsweep_base.records import Record
from trainers.analysis.branch_weights import measure_branch_weights
from trainers.analysis.diagonality import measure_diagonality
from trainers.analysis.errors import measure_errors
from trainers.analysis.recording import BATCH_SECONDS, NotApplicable, real_frames
from trainers.analysis.removal import Layers, measure_removal, removed_in, without_attention
from trainers.analysis.report import NAMES, NOT_ASKED, Analysis, Name, Sample
from trainers.analysis.speed import LENGTHS_SECONDS, check_lengths, measure_speed
from trainers.corpora.source import CorpusSource
from trainers.corpora.utterance import counted
from trainers.data.clips import describe_audio
from trainers.data.dataset import Example
from trainers.data.parallel import Progress
from trainers.data.scored import check_part, extract_part, read_part, refuse_bad_rows
from trainers.data.selection import Findings
from trainers.data.splits import take_subset
from trainers.data.text import tidy_spaces
from trainers.machine.devices import choose_device, describe_device
from trainers.machine.threads import default_threads, using_threads
from trainers.models.backbone import Backbone
from trainers.models.folder import load_all_branches
from trainers.models.recognizer import Recognizer
from trainers.scoring.decoding import decode_all
from trainers.scoring.evaluation import choose_scoring

FINALIST_SECONDS = 600.0

PathLike = str | os.PathLike[str]
# For each analysis, the function that runs it or the reason why it is left out.
Plan = dict[Name, Callable[[], Record] | str]


def analyze(
    model: PathLike,
    corpus: PathLike | Mapping[str, Any],
    alignments: PathLike | None = None,
    *,
    only: Collection[str] = (),
    tier: str | None = None,
    seconds: Sequence[float] = (),
    split: str | None = None,
    max_hours: float | None = None,
    allow_commands: bool = False,
    skip_bad_rows: bool = False,
    normalize_text: bool | None = None,
    text: Mapping[str, Any] | None = None,
    device: str | torch.device = "auto",
    progress: Progress = lambda done, total: None,
) -> Analysis:
    """Analyse the model in a folder on a corpus, which is a path or a mapping as in a sweep file.

    `only` names the analyses to run; by default, all that apply. The probe needs `alignments`, and
    `seconds` are the lengths of audio to time. `progress` counts features, then analyses.
    `normalize_text` and `text` are as for `evaluate`.
    """
    chosen = _choose([only] if isinstance(only, str) else only, alignments, tier, seconds)
    keys = dict(corpus) if isinstance(corpus, Mapping) else {"path": Path(corpus)}
    source, findings = Document("corpus", keys).validate(CorpusSource), Findings()
    whole = load_all_branches(Path(model)).to(choose_device(device))
    spec, lengths = whole.architecture, seconds or LENGTHS_SECONDS
    if "speed" in chosen:
        check_lengths(whole, lengths)
    frontends = [spec.frontend]
    if alignments:
        # Imported here, since scikit-learn takes a second and a finalist's job does not need it.
        from trainers.analysis.alignments import Alignments
        from trainers.analysis.probe import BASELINE, choose_targets, measure_probe

        files, frontends = Alignments(Path(alignments), tier), [*frontends, BASELINE]
    if isinstance(whole, Recognizer):
        choose_scoring(whole, normalize_text, text)
    elif any(value is not None for value in (normalize_text, *(text or {}).values())):
        raise InputError(f"normalize_text: {model} has no head, so no text is scored")
    as_scored = whole.as_scored if isinstance(whole, Recognizer) else tidy_spaces
    listed = read_part(source, split, allow_commands, findings)
    clips = check_part(
        listed, as_scored, findings, progress, max_hours=max_hours, skip_bad_rows=skip_bad_rows
    )
    examples = extract_part(clips, list(dict.fromkeys(frontends)), findings, progress)
    refuse_bad_rows(findings, skip_bad_rows, usable=bool(examples))
    findings.count_skipped()
    findings.notes += describe_audio(clips, {spec.frontend.sample_rate})
    plan = _plan(whole, examples)
    plan["speed"] = partial(measure_speed, whole, lengths)
    if alignments:
        targets = choose_targets(spec, files.match(examples, findings), findings)
        as_run = without_attention(whole, removed_in(spec, spec.mode))
        plan["probe"] = partial(measure_probe, as_run, targets, findings)
    plan |= {name: NOT_ASKED for name in NAMES if name not in chosen}
    with using_threads(default_threads(whole.device)):
        analysis = _run(plan, whole, examples, len(listed.utterances), findings, progress)
        return analysis.model_copy(update=describe_device(whole.device))


def analyze_finalist(
    model: Recognizer, dev: Sequence[Example], max_seconds: float = FINALIST_SECONDS
) -> Analysis:
    """Run the analyses that need no timing and no alignments, on at most `max_seconds` of dev.

    `model` has all its branches, as in training. It and torch's random state are left as they are.
    The sample is balanced over speakers, and the same for all models that pad audio alike.
    """
    seconds = [model.architecture.frontend.input_seconds(example.seconds) for example in dev]
    budget = max(max_seconds, *seconds)
    marks = take_subset([example.utterance for example in dev], seconds, budget, seed=0)
    whole, examples = without_attention(model, ()).eval(), list(compress(dev, marks))
    return _run(_plan(whole, examples), whole, examples, len(dev), Findings(), lambda *_: None)


def _choose(
    only: Collection[str], alignments: PathLike | None, tier: str | None, seconds: Sequence[float]
) -> Collection[str]:
    for name in only:
        if name not in NAMES:
            raise InputError(unknown("analysis", name, NAMES))
    if not alignments and (tier or "probe" in only):
        raise InputError(f"{'--tier' if tier else 'the probe'} needs --alignments")
    for name, option, given in (
        ("probe", "--alignments", alignments),
        ("speed", "--seconds", seconds),
    ):
        if given and only and name not in only:
            raise InputError(f"{option} has no effect unless --only names {name} too")
    return only or NAMES


def _plan(model: Backbone, examples: Sequence[Example]) -> Plan:
    spec, rows = model.architecture, [example.utterance for example in examples]
    plan: Plan = {
        "branch_weights": partial(measure_branch_weights, model, examples),
        "diagonality": partial(measure_diagonality, model, examples),
        "speed": "not timed during a sweep, whose other jobs would disturb it",
        "probe": "needs phone alignments (--alignments)",
    }
    scored: list[Name] = ["attention_removal", "errors"]
    if not isinstance(model, Recognizer):
        return plan | dict.fromkeys(scored, "the encoder has no head, so it cannot transcribe")
    if not any(row.text for row in rows):
        return plan | dict.fromkeys(scored, "every transcript is empty")

    @cache
    def decode(removed: Layers) -> list[str]:
        return decode_all(without_attention(model, removed), examples, BATCH_SECONDS)

    texts, mixed = [row.text for row in rows], model.scores_mixed
    plan["attention_removal"] = partial(measure_removal, spec, texts, decode, mixed)
    plan["errors"] = lambda: measure_errors(rows, decode(removed_in(spec, spec.mode)), mixed)
    return plan


def _run(
    plan: Plan,
    model: Backbone,
    examples: Sequence[Example],
    available: int,
    findings: Findings,
    progress: Progress,
) -> Analysis:
    spec = model.architecture
    found: dict[str, Any] = {}
    left_out: dict[Name, str] = {}
    for done, name in enumerate(NAMES):
        progress(done, len(NAMES))
        try:
            if isinstance(step := plan[name], str):
                raise NotApplicable(step)
            found[name] = step()
        except NotApplicable as reason:
            left_out[name] = str(reason)
    if short := sum(real_frames(spec, example) < 2 for example in examples):
        findings.notes.append(
            f"Too short for diagonality, with under 2 frames: {counted(short, 'utterance')}. "
            "Branch weights need 1 frame, and error rates count every utterance."
        )
    if isinstance(model, Recognizer) and found.keys() & {"attention_removal", "errors"}:
        words = Counter(word for example in examples for word in example.utterance.text.split())
        if unseen := [word for word in words if not model.tokens.can_spell(model.as_spelled(word))]:
            findings.notes.append(
                f"The tokens cannot spell {sum(words[word] for word in unseen):,} of the "
                f"{words.total():,} words (first: '{unseen[0]}'), which count as errors."
            )
    seconds = round(sum(example.seconds for example in examples), 2)
    return Analysis(
        id=spec.id,
        name=spec.name,
        mode=spec.mode,
        blocks=tuple(layer.block for layer in spec.layers),
        data=Sample(utterances=len(examples), available=available, seconds=seconds),
        left_out=left_out,
        notes=tuple(findings.notes),
        **found,
    )
