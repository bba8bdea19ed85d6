"""The prepared data that every job of a sweep shares."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations, islice
from pathlib import Path
from typing import Any

from branchsweep_base.errors import InputError
from branchsweep_base.storage import digest
from search_space.specs.frontend import Frontend
from search_space.specs.stems import Stem
from trainers.corpora.utterance import Problem, Utterance, counted
from trainers.data.cache import CachedArray, cache_features
from trainers.data.clips import Clip, describe_audio
from trainers.data.config import DataConfig
from trainers.data.parallel import Progress
from trainers.data.selection import Findings, read_clips, select_clips
from trainers.data.splits import Span, find_shared, speaker_of
from trainers.data.store import default_cache_dir
from trainers.data.text import TextRules, as_words
from trainers.data.tokens import Tokens, outputs_needed
from trainers.data.vocabulary import check_classes, make_tokens
from trainers.jobs.recipe import Recipe


@dataclass(frozen=True, slots=True)
class Example:
    """An utterance with its text as it is trained on and scored, and its features."""

    utterance: Utterance
    features: Mapping[Frontend, CachedArray]
    # For training: its copies at other speeds, of those at which its text fits.
    perturbed: Mapping[float, "Example"] = field(default_factory=dict)
    # A teacher's frames or a parent's outputs, which span the whole audio.
    teacher_frames: CachedArray | None = None
    # Healing also takes audio whose text is missing or cannot be used.
    is_transcribed: bool = True

    @property
    def seconds(self) -> float:
        return next(iter(self.features.values())).seconds

    @property
    def content(self) -> list[object]:
        """The audio's checksum, the excerpt, the text and the speaker. It includes no path."""
        row, checksum = self.utterance, next(iter(self.features.values())).checksum
        return [checksum, *row.excerpt, row.text, row.speaker]

    @property
    def span(self) -> Span:
        """The span of audio that it covers. The audio is identified by checksum, not by name."""
        row, checksum = self.utterance, next(iter(self.features.values())).checksum
        start = row.offset_seconds
        return (checksum, row.channel or 0), start, start + self.seconds * row.speed


@dataclass(frozen=True)
class Dataset:
    train: Sequence[Example]
    dev: Sequence[Example]
    tests: Mapping[str, Sequence[Example]]
    left_out: Sequence[Example]  # Training utterances with too few frames for their tokens.
    tokens: Tokens
    normalize_text: bool
    skipped: Sequence[Problem] = ()
    notes: Sequence[str] = ()
    cautions: Sequence[str] = ()
    # For a recipe with segments: the word gaps in each of `train`, as fractions of its duration.
    gaps: Sequence[Sequence[float]] | None = None
    # What the kinds of trial add to the fingerprint, such as a teacher's checksum.
    identities: Mapping[str, str] = field(default_factory=dict)
    parent: Path | None = None  # For cuts: the folder of the parent and its study, once made.
    text: TextRules = field(default_factory=TextRules)

    def count_words(self, examples: Sequence[Example]) -> int:
        texts = (as_words(row.utterance.text, self.text.is_mixed) for row in examples)
        return sum(len(text.split()) for text in texts)

    def summary(self) -> dict[str, Any]:
        return {
            "train": self._describe(self.train),
            "dev": self._describe(self.dev),
            "tests": {name: self._describe(examples) for name, examples in self.tests.items()},
            "left_out": len(self.left_out),
            "tokens": len(self.tokens),
            "skipped": len(self.skipped),
            "notes": list(self.notes),
            "cautions": list(self.cautions),
        }

    def _describe(self, examples: Sequence[Example]) -> dict[str, Any]:
        return {
            "utterances": len(examples),
            "seconds": round(sum(example.seconds for example in examples), 2),
            "words": self.count_words(examples),
            "speakers": len({speaker_of(example.utterance) for example in examples} - {None}),
        }

    @property
    def test_fingerprint(self) -> dict[str, str]:
        return {name: fingerprint_of(examples) for name, examples in self.tests.items()}

    @property
    def fingerprint(self) -> dict[str, str]:
        """Hashes of the training data, dev data and tokens. Moving files does not change them."""
        splits = {"train": self.train, "dev": self.dev}
        by_split = {name: fingerprint_of(examples) for name, examples in splits.items()}
        if any(speeds := [sorted(example.perturbed) for example in self.train]):
            by_split["speeds"] = f"{sum(map(len, speeds))} copies ({digest(speeds)})"
        return {**by_split, **self.identities, "tokens": self.tokens.fingerprint}


def fingerprint_of(examples: Sequence[Example]) -> str:
    return f"{len(examples)} utterances ({digest([row.content for row in examples])})"


def prepare_data(
    config: DataConfig,
    recipe: Recipe,
    inputs: Collection[tuple[Frontend, Stem]],
    progress: Progress = lambda done, total: None,
    given_tokens: Tokens | None = None,
) -> Dataset:
    """Read, split and cache the data for every front end and stem in `inputs`.

    An utterance that is too short for CTC under any of them is left out of training for all, so
    that they stay comparable. Dev and test lose nothing.

    `given_tokens` are a parent's. Training text is then put in their spelling, and an utterance
    whose text cannot be used stays, as audio alone.
    """
    frontends = list(dict.fromkeys(frontend for frontend, _ in inputs))
    findings = Findings()
    folder = config.cache_dir or default_cache_dir()
    sets, clips = _load(config, frontends, folder, progress, findings)
    for key, examples in sets.items():
        empty = sum(not example.utterance.text for example in examples)
        if given_tokens and key == "train":
            continue
        if empty == len(examples):
            raise InputError(f"{_label(key)}: every transcript is empty")
        if empty:
            findings.notes.append(f"{_label(key)} has {counted(empty, 'empty transcript')}.")

    train, dev = sets.pop("train"), sets.pop("dev")
    _report_shared({"train": train, "dev": dev, **sets}, findings)
    units = config.tokens
    if recipe.head == "classifier" and not given_tokens:
        check_classes([row.utterance for part in (train, dev, *sets.values()) for row in part])
        units = units.model_copy(update={"kind": "words"})
    tokens = given_tokens or make_tokens(units, [row.utterance for row in train], findings.caution)
    spelled = tokens.as_spelled if given_tokens and config.normalize_text else str
    mixed = config.text.is_mixed and units.kind != "words"
    _report_unseen(
        {"dev": dev, **sets}, lambda word: tokens.can_spell(spelled(word)), mixed, findings
    )
    fits = partial(_fits, tokens=tokens, recipe=recipe, inputs=inputs)
    if given_tokens:
        train = [_with_text(row, spelled(row.utterance.text), tokens, fits) for row in train]
        if recipe.epochs and (bare := sum(not row.is_transcribed for row in train)):
            findings.notes.append(
                f"{bare:,} of {len(train):,} training utterances have no transcript that suits the "
                "parent's tokens and frames, and are learned from its outputs alone."
            )
    train, left_out = _partition(train, list(map(fits, train)))
    if left_out:
        problem = (
            f"{len(left_out)} of {len(left_out) + len(train)} training utterances are too short "
            f"for their transcripts (first: {left_out[0].utterance.origin})"
        )
        hint = "Raise train.outputs_per_second, or check the transcripts."
        if not train:
            raise InputError(f"{problem}. {hint}")
        findings.caution(f"{problem}, and are left out for every architecture. {hint}")
    extract = partial(extract_examples, frontends=frontends, folder=folder, progress=progress)
    for speed in recipe.speed_perturbation:
        if speed != 1:
            own = [replace(clips[_without_text(r.utterance)], utterance=r.utterance) for r in train]
            copies = _at_speed(own, speed, extract, findings)
            train = _add_copies(train, copies, speed, fits, findings)
    tests = {key.removeprefix("test."): examples for key, examples in sets.items()}
    found = findings.problems, findings.notes, findings.cautions
    return Dataset(
        train, dev, tests, left_out, tokens, config.normalize_text, *found, text=config.text
    )


def _without_text(utterance: Utterance) -> Utterance:
    return replace(utterance, text="")


def _with_text(row: Example, text: str, tokens: Tokens, fits: Callable[[Example], bool]) -> Example:
    """Return the example with this text, or as audio alone if that cannot be trained on."""
    respelled = replace(row, utterance=replace(row.utterance, text=text))
    return respelled if text and tokens.can_spell(text) and fits(respelled) else untranscribed(row)


def untranscribed(row: Example) -> Example:
    """Return the example, and its copies at other speeds, as audio alone."""
    copies = {speed: untranscribed(copy) for speed, copy in row.perturbed.items()}
    return replace(
        row, utterance=_without_text(row.utterance), perturbed=copies, is_transcribed=False
    )


def _label(key: str) -> str:
    return "data.test" if key == "test.test" else f"data.{key}"


def _load(
    config: DataConfig,
    frontends: Sequence[Frontend],
    folder: Path,
    progress: Progress,
    findings: Findings,
) -> tuple[dict[str, list[Example]], dict[Utterance, Clip]]:
    """Select the clips and extract their features.

    If a chosen clip will not decode and may be skipped, select again without it.
    """
    read = read_clips(config, folder, progress, findings)
    while True:
        chosen, notes = select_clips(read, config)
        clips = [clip for part in chosen.values() for clip in part]
        examples, failed = extract_examples(clips, frontends, folder, progress)
        if not failed:
            break
        findings.problems += failed.values()
        read = {key: [clip for clip in part if clip not in failed] for key, part in read.items()}
        if not (config.skip_bad_rows and all(read.values())):
            raise findings.bad_rows_error(can_skip=all(read.values()))
    findings.count_skipped()
    findings.notes += notes + describe_audio(clips, {spec.sample_rate for spec in frontends})
    remaining = iter(examples)
    sets = {key: list(islice(remaining, len(part))) for key, part in chosen.items()}
    return sets, {_without_text(clip.utterance): clip for clip in chosen["train"]}


def extract_examples(
    clips: Sequence[Clip], frontends: Sequence[Frontend], folder: Path, progress: Progress
) -> tuple[list[Example], dict[Clip, Problem]]:
    features: list[dict[Frontend, CachedArray]] = [{} for _ in clips]
    failed = {}
    for frontend in frontends:
        results = cache_features(clips, frontend, folder, progress)
        for clip, own, result in zip(clips, features, results, strict=True):
            if isinstance(result, Problem):
                failed[clip] = result
            else:
                own[frontend] = result
    return [Example(clip.utterance, own) for clip, own in zip(clips, features, strict=True)], failed


def _at_speed(
    clips: Sequence[Clip],
    speed: float,
    extract: Callable[[Sequence[Clip]], tuple[list[Example], dict[Clip, Problem]]],
    findings: Findings,
) -> list[Example | None]:
    """Return each clip's example at this speed, or None where it would be over the length limit.

    The audio is resampled, so pitch changes with tempo.
    """
    played = [clip.at_speed(speed) for clip in clips]
    copies, failed = extract(played)
    # These clips have decoded before, so any other failure is of a file that has changed since.
    if damaged := [problem for problem in failed.values() if problem.kind != "clip too long"]:
        findings.problems = damaged
        raise findings.bad_rows_error(can_skip=False)
    return [None if clip in failed else copy for clip, copy in zip(played, copies, strict=True)]


def _add_copies(
    train: Sequence[Example],
    copies: Sequence[Example | None],
    speed: float,
    fits: Callable[[Example], bool],
    findings: Findings,
) -> list[Example]:
    extended = [
        replace(
            row,
            perturbed={**row.perturbed, speed: replace(copy, is_transcribed=row.is_transcribed)},
        )
        if copy and fits(copy)
        else row
        for row, copy in zip(train, copies, strict=True)
    ]
    if unfit := sum(speed not in row.perturbed for row in extended):
        reason = "too short for their transcripts" if speed > 1 else "over the limit on length"
        findings.notes.append(
            f"Speed {speed:g} is not drawn for {unfit:,} of {len(train):,} training utterances, "
            f"which would be {reason}."
        )
    return extended


def _report_shared(sets: Mapping[str, Sequence[Example]], findings: Findings) -> None:
    for (seen_key, seen), (key, scored) in combinations(sets.items(), 2):
        if seen_key not in ("train", "dev"):
            continue
        if pairs := find_shared((row.span for row in seen), [row.span for row in scored]):
            one, other = scored[pairs[0][0]].utterance, seen[pairs[0][1]].utterance
            findings.caution(
                f"{_label(key)} shares audio with {_label(seen_key)} in {len(pairs):,} of its "
                f"{len(scored):,} utterances (first: {one.origin} and {other.origin}), so its "
                "error rates will be too low."
            )


def _report_unseen(
    sets: Mapping[str, Sequence[Example]],
    can_spell: Callable[[str], bool],
    mixed: bool,
    findings: Findings,
) -> None:
    for key, examples in sets.items():
        texts = (as_words(example.utterance.text, mixed) for example in examples)
        words = Counter(word for text in texts for word in text.split())
        if unseen := sum(count for word, count in words.items() if not can_spell(word)):
            findings.notes.append(
                f"The tokens cannot spell {unseen:,} of the {words.total():,} words in "
                f"{_label(key)}, which will count as errors."
            )


def _fits(
    example: Example, tokens: Tokens, recipe: Recipe, inputs: Collection[tuple[Frontend, Stem]]
) -> bool:
    needed = outputs_needed(tokens.encode(example.utterance.text))
    return all(
        stem.output_length(example.features[frontend].steps)
        * recipe.outputs_per_frame(frontend.steps_per_second / stem.stride)
        >= needed
        for frontend, stem in inputs
    )


def _partition(
    examples: Sequence[Example], marks: Sequence[bool]
) -> tuple[list[Example], list[Example]]:
    pairs = list(zip(examples, marks, strict=True))
    return [row for row, mark in pairs if mark], [row for row, mark in pairs if not mark]
