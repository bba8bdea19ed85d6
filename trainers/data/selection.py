"""Choosing a sweep's utterances: reading, checking, splitting and limiting, before decoding."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

from branchsweep_base.errors import InputError, warn
from trainers.corpora.formats import scan_corpus
from trainers.corpora.layout import find_parts
from trainers.corpora.source import CorpusSource
from trainers.corpora.utterance import Problem, Utterance, by_kind, counted, describe_problems
from trainers.data.clips import Clip, check_clips, check_samples
from trainers.data.config import DataConfig
from trainers.data.parallel import Progress
from trainers.data.splits import hold_out, speaker_of, take_subset
from trainers.data.text_notes import describe_text

# Up to this much audio is decoded before bad rows are refused, so that one report lists them all.
_DECODED_BEFORE_REFUSING_SECONDS = 2 * 3600


@dataclass
class Findings:
    """What preparation has to tell the user."""

    notes: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)  # The notes that were also warnings.
    problems: list[Problem] = field(default_factory=list)

    def caution(self, message: str) -> None:
        """Add a note that is also a warning."""
        self.notes.append(message)
        self.cautions.append(message)
        warn(message)

    def bad_rows_error(self, can_skip: bool = True) -> InputError:
        problems = self.problems
        hint = "\nMend them, or set data.skip_bad_rows: true to go on without them."
        listing = f"{counted(len(problems), 'bad row')}:\n{describe_problems(problems)}"
        return InputError(listing + (hint if can_skip else ""))

    def count_skipped(self) -> None:
        if self.problems:
            kinds = "; ".join(
                f"{kind}: {len(found):,}, first at {found[0].origin}"
                for kind, found in by_kind(self.problems).items()
            )
            self.caution(f"Skipped {counted(len(self.problems), 'bad row')} ({kinds}).")


def read_clips(
    config: DataConfig, cache_dir: Path, progress: Progress, findings: Findings
) -> dict[str, list[Clip]]:
    """Return the clips of `train`, any `dev` and each `test.NAME`, with their text cleaned."""
    corpora = {"train": config.train} | ({"dev": config.dev} if config.dev else {})
    corpora |= {f"test.{name}": paths for name, paths in config.test.items()}
    rows = {key: _read(paths, key, config, findings) for key, paths in corpora.items()}
    sets = {}
    for key, utterances in rows.items():
        sets[key], problems = check_clips(utterances, cache_dir, progress)
        findings.problems += problems
    usable = all(sets.values())
    if findings.problems and not (config.skip_bad_rows and usable):
        clips = [clip for chosen in sets.values() for clip in chosen]
        if _seconds(clips) <= _DECODED_BEFORE_REFUSING_SECONDS:
            findings.problems += check_samples(clips, progress)[1]
        raise findings.bad_rows_error(can_skip=usable)
    return sets


def select_clips(
    read: Mapping[str, list[Clip]], config: DataConfig
) -> tuple[dict[str, list[Clip]], list[str]]:
    """Return the clips to use, and notes on them.

    Dev is held out first, so limits on the training set do not change it.
    """
    sets, notes = dict(read), []
    if not config.dev:
        pool = sets["train"]
        held = hold_out([clip.utterance for clip in pool], config.dev_fraction, config.split_seed)
        sets["dev"] = list(compress(pool, held))
        sets["train"] = [clip for clip, is_dev in zip(pool, held, strict=True) if not is_dev]
        if unnamed := sum(clip.utterance.speaker is None for clip in pool):
            notes.append(
                f"No speaker is named for {counted(unnamed, 'utterance')}, so voices in dev may "
                "also be in train."
            )
    sets["train"] = _within_durations(sets["train"], config, notes.append)
    for split, key in [("train", "max_hours"), ("dev", "max_dev_hours")]:
        sets[split] = _within_hours(sets[split], split, key, config, notes.append)
    if config.max_hours and _seconds(sets["dev"]) > _seconds(sets["train"]):
        notes.append(
            f"Dev ({_hours(sets['dev'])}) is longer than train ({_hours(sets['train'])}), and is "
            "scored after every epoch. data.max_dev_hours takes a subset of it."
        )
    return sets, notes


def _read(
    corpora: Sequence[Path | CorpusSource], key: str, config: DataConfig, findings: Findings
) -> list[Utterance]:
    utterances: list[Utterance] = []
    listed = set()
    for number, entry in enumerate(corpora, start=1):
        source = config.source(entry)
        corpus = scan_corpus(source, key.partition(".")[0], config.allow_commands)
        if key == "train" and not config.dev and "dev" in find_parts(source.path, source.format):
            findings.notes.append(
                f"{source.path} has a dev part, which is not used unless data.dev names it too."
            )
        if (corpus.path, source.speakers) in listed:
            findings.caution(f"data.{key} lists {corpus.path} twice, so it counts twice.")
        listed.add((corpus.path, source.speakers))
        rows = of_speakers(corpus.utterances, source, f"data.{key}")
        findings.problems += corpus.problems
        findings.notes += [note for note in corpus.notes if note not in findings.notes]
        # Separate corpora may well use the same ids, and hypotheses are matched up by id.
        clash = not {row.id for row in utterances}.isdisjoint(row.id for row in rows)
        if clash:
            findings.notes.append(
                f"{corpus.path} repeats ids of another corpus in data.{key}, so its own end "
                f"in '#{number}'."
            )
        if config.normalize_text:
            notes = describe_text([row.text for row in rows], config.text, config.tokens.symbols)
            findings.notes += [f"data.{key.removesuffix('.test')}: {note}" for note in notes]
        for row in rows:
            text = config.clean_text(row.text)
            utterances.append(replace(row, text=text, id=f"{row.id}#{number}" if clash else row.id))
    return utterances


def of_speakers(rows: list[Utterance], source: CorpusSource, key: str) -> list[Utterance]:
    """Keep the utterances of the source's `speakers`, if it lists any."""
    if source.speakers is None:
        return rows
    wanted, present = set(source.speakers), set(map(speaker_of, rows))
    if absent := [speaker for speaker in source.speakers if speaker not in present]:
        examples = ", ".join(sorted(filter(None, present))[:3])
        known = f"Its speakers have names such as {examples}" if examples else "It names none"
        raise InputError(f"{key}: {source.path} has no speaker '{absent[0]}'. {known}.")
    return [row for row in rows if speaker_of(row) in wanted]


def _seconds(clips: Sequence[Clip]) -> float:
    return sum(clip.seconds for clip in clips)


def _hours(clips: Sequence[Clip]) -> str:
    return f"{_seconds(clips) / 3600:,.4g} h"


def _within_durations(
    clips: Sequence[Clip], config: DataConfig, note: Callable[[str], None]
) -> list[Clip]:
    shortest, longest = config.min_seconds or 0, config.max_seconds or float("inf")
    kept = [clip for clip in clips if shortest <= round(clip.seconds, 6) <= longest]
    if not kept:
        lengths = [clip.seconds for clip in clips]
        raise InputError(
            "data.min_seconds and data.max_seconds leave nothing to train on: the utterances "
            f"last from {min(lengths):.2f} s to {max(lengths):.2f} s"
        )
    if len(kept) < len(clips):
        note(
            f"data.min_seconds and data.max_seconds leave out {len(clips) - len(kept):,} of "
            f"{len(clips):,} training utterances."
        )
    return kept


def _within_hours(
    clips: list[Clip], split: str, key: str, config: DataConfig, note: Callable[[str], None]
) -> list[Clip]:
    hours = getattr(config, key)
    if hours is None:
        return clips
    if _seconds(clips) <= hours * 3600:
        note(f"All {_hours(clips)} of {split} fit within data.{key}.")
        return clips
    utterances, seconds = [clip.utterance for clip in clips], [clip.seconds for clip in clips]
    kept = list(compress(clips, take_subset(utterances, seconds, hours * 3600, config.split_seed)))
    if not kept:
        raise InputError(f"data.{key}: {hours:g} h is too short for an utterance. Raise it.")
    speakers = len({speaker_of(clip.utterance) for clip in kept} - {None})
    note(
        f"data.{key} keeps {_hours(kept)} of {_hours(clips)} of {split}: "
        f"{counted(len(kept), 'utterance')}"
        + (f", balanced over {counted(speakers, 'speaker')}." if speakers else ".")
    )
    return kept
