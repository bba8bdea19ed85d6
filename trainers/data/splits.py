"""Holding a dev set out of the training corpus."""

from collections.abc import Sequence

from search_space.inputs.errors import InputError, warn
from search_space.storage import digest
from trainers.corpora.utterance import Utterance


def hold_out(utterances: Sequence[Utterance], fraction: float, seed: int) -> list[bool]:
    """Mark the dev utterances: all those of `fraction` of the speakers.

    An utterance without a speaker is a group of its own. Groups are ranked by a hash, so the
    choice depends neither on the order of named speakers nor on any library's random numbers.
    """
    groups: list[str | int] = [row.speaker or index for index, row in enumerate(utterances)]
    if len(utterances) < 2:
        raise InputError("data.train: one utterance is too few to hold a dev set out of")
    if len(set(groups)) == 1:
        warn("data.train has one speaker, so dev holds out utterances rather than speakers")
        groups = list(range(len(utterances)))
    ranked = sorted(set(groups), key=lambda group: digest([seed, group]))
    chosen = set(ranked[: min(max(1, round(fraction * len(ranked))), len(ranked) - 1)])
    return [group in chosen for group in groups]
