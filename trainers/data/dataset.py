"""The prepared data that every job of a sweep shares."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from search_space.inputs.errors import InputError, warn
from search_space.specs.frontend import Frontend
from search_space.specs.stems import Stem
from search_space.storage import digest
from trainers.corpora.formats import read_corpus
from trainers.corpora.utterance import Utterance
from trainers.data.cache import Cached, Progress, cache_features, default_cache_dir
from trainers.data.config import DataConfig
from trainers.data.splits import hold_out
from trainers.data.text import normalize_text, tidy_spaces
from trainers.data.tokens import Tokens, outputs_needed
from trainers.training.recipe import Recipe


@dataclass(frozen=True, slots=True)
class Example:
    """An utterance with its text as it is trained on and scored, and its features."""

    utterance: Utterance
    features: Mapping[Frontend, Cached]

    @property
    def seconds(self) -> float:
        return next(iter(self.features.values())).seconds

    @property
    def content(self) -> list[object]:
        """What it holds, wherever its files are."""
        row, checksum = self.utterance, next(iter(self.features.values())).checksum
        return [checksum, row.offset_seconds, row.duration_seconds, row.text, row.speaker]


@dataclass(frozen=True)
class Dataset:
    train: Sequence[Example]
    dev: Sequence[Example]
    tests: Mapping[str, Sequence[Example]]
    left_out: Sequence[Example]  # Of training, for having too few frames for their tokens.
    tokens: Tokens
    normalize_text: bool

    def summary(self) -> dict[str, Any]:
        return {
            "train": _describe(self.train),
            "dev": _describe(self.dev),
            "tests": {name: _describe(examples) for name, examples in self.tests.items()},
            "left_out": len(self.left_out),
            "tokens": len(self.tokens),
        }

    @property
    def fingerprint(self) -> dict[str, str]:
        """Changes when what is trained on or what steers the search does, not when files move."""
        splits = {"train": self.train, "dev": self.dev}
        return {
            name: f"{len(examples)} utterances ({digest([row.content for row in examples])})"
            for name, examples in splits.items()
        }


def _describe(examples: Sequence[Example]) -> dict[str, Any]:
    return {
        "utterances": len(examples),
        "seconds": round(sum(example.seconds for example in examples), 2),
        "words": sum(len(example.utterance.text.split()) for example in examples),
        "speakers": len({example.utterance.speaker for example in examples} - {None}),
    }


def prepare_data(
    config: DataConfig,
    recipe: Recipe,
    inputs: Collection[tuple[Frontend, Stem]],
    progress: Progress = lambda done, total: None,
) -> Dataset:
    """Read, split and cache the data for every front end and stem in `inputs`.

    An utterance that is too short for CTC under any of them is left out of training for all, so
    that they stay comparable. Dev and test lose nothing.
    """
    frontends = list(dict.fromkeys(frontend for frontend, _ in inputs))
    folder = config.cache_dir or default_cache_dir()
    clean = normalize_text if config.normalize_text else tidy_spaces

    def load(paths: Sequence[Path], split: str) -> list[Example]:
        examples = []
        for path in paths:
            rows = [replace(row, text=clean(row.text)) for row in read_corpus(path, split)]
            cached = [cache_features(rows, frontend, folder, progress) for frontend in frontends]
            examples += [
                Example(row, dict(zip(frontends, features, strict=True)))
                for row, *features in zip(rows, *cached, strict=True)
            ]
        return examples

    train = load(config.train, "train")
    if config.dev:
        dev = load(config.dev, "dev")
    else:
        held = hold_out([row.utterance for row in train], config.dev_fraction, config.split_seed)
        dev, train = _partition(train, held)
    tests = {name: load(paths, "test") for name, paths in config.test.items()}
    for key, examples in [("train", train), ("dev", dev), *(("test", t) for t in tests.values())]:
        if not any(example.utterance.text for example in examples):
            raise InputError(f"data.{key}: every transcript is empty")

    tokens = Tokens.learn(example.utterance.text for example in train)
    train, left_out = _partition(train, [_fits(row, tokens, recipe, inputs) for row in train])
    if left_out:
        problem = (
            f"{len(left_out)} of {len(left_out) + len(train)} training utterances are too short "
            f"for their transcripts (first: {left_out[0].utterance.origin})"
        )
        cure = "Raise train.outputs_per_second, or check the transcripts."
        if not train:
            raise InputError(f"{problem}. {cure}")
        warn(f"{problem}, and are left out for every architecture. {cure}")
    return Dataset(train, dev, tests, left_out, tokens, config.normalize_text)


def _fits(
    example: Example, tokens: Tokens, recipe: Recipe, inputs: Collection[tuple[Frontend, Stem]]
) -> bool:
    needed = outputs_needed(tokens.encode(example.utterance.text))
    return all(
        stem.output_length(example.features[frontend].steps) * recipe.outputs_per_frame(stem)
        >= needed
        for frontend, stem in inputs
    )


def _partition(
    examples: Sequence[Example], marks: Sequence[bool]
) -> tuple[list[Example], list[Example]]:
    pairs = list(zip(examples, marks, strict=True))
    return [row for row, mark in pairs if mark], [row for row, mark in pairs if not mark]
