"""The settings that suit a corpus and a machine, each with its reason."""

import statistics
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from branchsweep_base.errors import InputWarning
from search_space.cost import cost
from trainers.corpora.layout import find_parts
from trainers.data.config import DataConfig
from trainers.data.selection import Findings, read_clips
from trainers.data.store import default_cache_dir
from trainers.data.unicode_text import UNSPACED
from trainers.jobs.parent import Parent

_SMALL_VOCABULARY, _USES_PER_WORD = 300, 4
_LONG_SECONDS = 5  # From here on, cutting utterances into segments pays.
_FAST_CHARACTERS = 10  # A second. From here on, CTC gains from more outputs than 25.


@dataclass(frozen=True)
class Corpus:
    """What is known of a corpus from its transcripts and its audio's headers."""

    hours: float  # That are left for training.
    parts: dict[str, list[Path]]  # Its own dev and test parts.
    utterances: int
    words: int
    vocabulary: int
    alphabet: int
    median_seconds: float
    characters_per_second: float
    is_unspaced: bool = False  # Whether it is mostly in a script without spaces.

    @property
    def is_closed(self) -> bool:
        """Whether the vocabulary is closed: a few words, each used often."""
        return self.vocabulary <= min(_SMALL_VOCABULARY, self.words / _USES_PER_WORD)

    @property
    def is_keywords(self) -> bool:
        return self.is_closed and self.words == self.utterances


def read_corpus(path: Path) -> Corpus:
    """Read a corpus's statistics. Bad rows are skipped, since `check` lists them."""
    config = DataConfig(train=(path.resolve(),), skip_bad_rows=True)
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        splits = read_clips(config, default_cache_dir(), lambda done, total: None, Findings())
    clips = splits["train"]
    parts = find_parts(path, None) if path.is_dir() else {}
    found = {part: paths for part in ("dev", "test") if (paths := parts.get(part))}
    words = Counter(word for clip in clips for word in clip.utterance.text.split())
    seconds = sum(clip.seconds for clip in clips)
    return Corpus(
        hours=seconds / 3600 * (1 if "dev" in found else 1 - config.dev_fraction),
        parts={part: sorted(paths) for part, paths in found.items()},
        utterances=len(clips),
        words=words.total(),
        vocabulary=len(words),
        alphabet=len(set("".join(words))),
        median_seconds=statistics.median(clip.seconds for clip in clips),
        characters_per_second=sum(len(clip.utterance.text) for clip in clips) / max(seconds, 1e-9),
        is_unspaced=2 * sum(bool(UNSPACED.search(clip.utterance.text)) for clip in clips)
        > len(clips),
    )


class Choice(NamedTuple):
    value: str  # As YAML.
    reason: str


def advise(corpus: Corpus, cores: int, gpus: int) -> dict[str, Choice]:
    """Return choices by their dotted keys."""
    return _data(corpus, cores, gpus) | _space(gpus) | _recipe(corpus, cores, gpus)


def advise_for_cuts(parent: Parent, gpus: int) -> dict[str, Choice]:
    """Return choices for a search of a parent's cuts, by their dotted keys."""
    gflops = cost(parent.uncut).total.flops / 1e9
    epochs = Choice("0", "score each cut as it is; more epochs heal it")
    if not parent.has_head:
        epochs = Choice("4", "the parent has no head, so each cut is trained for one")
    return {
        "data.max_hours": Choice(
            "10" if gpus else "1", "minutes rank the parts; more is for healing"
        ),
        "data.max_dev_hours": Choice("2" if gpus else "0.17", "promising cuts hear all of this"),
        "# limits": Choice(f"{{max_gflops: {0.7 * gflops:.3g}}}", f"the parent has {gflops:.3g}"),
        "train.epochs": epochs,
    }


def _most_hours(cores: int, gpus: int) -> float:
    return 20 if gpus else 2 if cores < 8 else 4


def _data(corpus: Corpus, cores: int, gpus: int) -> dict[str, Choice]:
    most, machine = _most_hours(cores, gpus), f"{gpus} GPU(s)" if gpus else f"{cores} core(s)"
    fits = "all of" if corpus.hours <= most else f"a quick trial on {machine}, out of"
    objectives = Choice("[cer, gflops]", "open vocabulary: a proxy's WER stays high and noisy")
    if corpus.is_closed:
        objectives = Choice("[wer, gflops]", f"{corpus.vocabulary} words, which a proxy can learn")
    if corpus.is_unspaced and not corpus.is_keywords:
        objectives = Choice("[cer, gflops]", "its script has no spaces between words")
    tokens = Choice("characters", f"{corpus.alphabet:,} of them; larger units need more audio")
    choices = {
        "data.max_hours": Choice(f"{most:g}", f"{fits} the {corpus.hours:.3g} h for training"),
        "data.max_dev_hours": Choice("1" if gpus else "0.25", "dev is scored after every epoch"),
        "data.tokens": Choice("words", "each is a class") if corpus.is_keywords else tokens,
        "objectives": objectives,
        "search.max_time": Choice("90m", f"on {machine}, with confirmation; raise it to go on"),
    }
    if corpus.is_closed:
        choices["search.trials"] = Choice("24", "or fewer, if max_time ends first")
    return choices


def _space(gpus: int) -> dict[str, Choice]:
    if gpus:
        return {
            "space.width": Choice(
                "[64, 96, 128, 192]", "heads whose size divides by 8 are quickest"
            ),
            "space.depth": Choice("{min: 2, max: 8}", "short trainings undersell deeper models"),
            "space.stem.kind": Choice("[conv1d, conv2d, separable]", "a GPU can afford them all"),
            "space.stem.channels": Choice("[32, 64]", "a wide stem can cost more than the layers"),
            "limits.max_gflops": Choice("2.0", "per 10 s of audio; nothing costlier is trained"),
        }
    return {
        "space.width": Choice("[32, 48, 64, 96]", "small enough for a CPU"),
        "space.depth": Choice("{min: 2, max: 6}", "short trainings undersell deeper models"),
        "space.stem.kind": Choice("conv1d", "conv2d and separable are slow on a CPU"),
        "limits.max_gflops": Choice("0.4", "per 10 s of audio; larger models take too long"),
    }


def _recipe(corpus: Corpus, cores: int, gpus: int) -> dict[str, Choice]:
    hours = min(corpus.hours, _most_hours(cores, gpus))
    epochs = 12 if corpus.is_closed else min(16, max(10, round(16 / hours)))
    batch = Choice("25", "a short training needs many steps")
    if gpus and hours >= 10:
        batch = Choice("100", "a GPU takes little longer for a larger batch")
    choices = {
        "train.epochs": Choice(str(epochs), f"a trial hears {epochs * hours:.2g} h in all"),
        "train.batch_seconds": batch,
    }
    if corpus.is_keywords:
        return choices | {"train.head": Choice("classifier", "every transcript is one word")}
    if corpus.is_closed:
        return choices
    choices |= {
        "space.frontend": Choice("{normalization: utterance}", "evens out voices and microphones"),
        "train.dropout": Choice("0", "a small model on much text does not overfit it"),
        "train.spec_augment": Choice("{time_masks: 0}", "likewise"),
        "train.warp": Choice("0.15", "makes new voices of the few that it hears"),
        "train.warmup": Choice("0.03", "the start is smooth enough"),
        "train.decay": Choice("0.8", "most of the gain comes as the rate falls"),
        "train.weight_decay": Choice("0.1", "in place of dropout"),
    }
    if (rate := corpus.characters_per_second) > _FAST_CHARACTERS:
        room = f"room for blanks between {rate:.0f} characters a second"
        choices["train.outputs_per_second"] = Choice("50", room)
    has_words = corpus.words > 2 * corpus.utterances
    if has_words and corpus.median_seconds > _LONG_SECONDS and not gpus:
        slow = f"utterances of {corpus.median_seconds:.0f} s train quicker in pieces"
        choices["train.segment_seconds"] = Choice("3", slow)
    return choices
