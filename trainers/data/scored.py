"""One corpus, read for a model that is already trained."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress

from branchsweep_base.errors import InputError, unknown
from search_space.specs.frontend import Frontend
from trainers.corpora.formats import Corpus, scan_corpus
from trainers.corpora.layout import SPLITS, find_parts
from trainers.corpora.recordings import MAX_CLIP_SECONDS
from trainers.corpora.shards import is_there
from trainers.corpora.source import CorpusSource
from trainers.corpora.utterance import counted, describe_problems
from trainers.data.clips import Clip, check_clips
from trainers.data.dataset import Example, extract_examples
from trainers.data.parallel import Progress
from trainers.data.selection import Findings, of_speakers
from trainers.data.splits import take_subset
from trainers.data.store import default_cache_dir


def read_part(
    source: CorpusSource, split: str | None, allow_commands: bool, findings: Findings
) -> Corpus:
    """Read `split`. Without one, a divided corpus gives its test part, or failing that its dev."""
    if not is_there(source.path):
        raise InputError(f"{source.path}: no such file or folder")
    if split and split not in SPLITS:
        raise InputError(unknown("split", split, SPLITS))
    parts = find_parts(source.path, source.format)
    chosen = split or next((name for name in reversed(SPLITS) if name in parts), None)
    corpus = scan_corpus(source, chosen, allow_commands)
    if not chosen and corpus.splits:
        chosen = max(corpus.splits, key=SPLITS.index)
        corpus = scan_corpus(source, chosen, allow_commands)
    if split and None in parts and not corpus.splits:
        raise InputError(f"{source.path}: is not divided into parts, so it has no {split} part")
    if chosen and not split:
        findings.notes.append(f"Took the {chosen} part of {source.path}; --split picks another.")
    findings.notes += corpus.notes
    findings.problems += corpus.problems
    return replace(corpus, utterances=of_speakers(corpus.utterances, source, "speakers"))


def own_part(source: CorpusSource, split: str, allow_commands: bool = False) -> str | None:
    """Return `split` if the corpus is divided into parts, and None if it is all one."""
    if not is_there(source.path):
        return None
    is_one = None in find_parts(source.path, source.format)
    return None if is_one and not scan_corpus(source, None, allow_commands).splits else split


def refuse_bad_rows(findings: Findings, skip_bad_rows: bool, *, usable: bool) -> None:
    if findings.problems and not (skip_bad_rows and usable):
        hint = "\nMend them, or pass --skip-bad-rows to go on without them." if usable else ""
        number = counted(len(findings.problems), "bad row")
        raise InputError(f"{number}:\n{describe_problems(findings.problems)}{hint}")


def check_part(
    corpus: Corpus,
    as_scored: Callable[[str], str],
    findings: Findings,
    progress: Progress,
    *,
    max_hours: float | None,
    skip_bad_rows: bool,
    longest: float = MAX_CLIP_SECONDS,
) -> list[Clip]:
    """Check the audio's headers, and put the transcripts in the form in which they are scored."""
    rows = [replace(row, text=as_scored(row.text)) for row in corpus.utterances]
    clips, problems = check_clips(rows, default_cache_dir(), progress, longest)
    findings.problems += problems
    refuse_bad_rows(findings, skip_bad_rows, usable=bool(clips))
    return clips if max_hours is None else _within_hours(clips, max_hours)


def extract_part(
    clips: Sequence[Clip], frontends: Sequence[Frontend], findings: Findings, progress: Progress
) -> list[Example]:
    """Cache the features. A clip that will not decode is added to the findings' problems."""
    examples, failed = extract_examples(clips, frontends, default_cache_dir(), progress)
    findings.problems += failed.values()
    return [row for row, clip in zip(examples, clips, strict=True) if clip not in failed]


def _within_hours(clips: Sequence[Clip], hours: float) -> list[Clip]:
    utterances, seconds = [clip.utterance for clip in clips], [clip.seconds for clip in clips]
    kept = list(compress(clips, take_subset(utterances, seconds, hours * 3600, seed=0)))
    if not (hours > 0 and kept):
        raise InputError(f"--max-hours: {hours:g} h is too short for an utterance. Raise it.")
    return kept
