"""Whether a sweep's models learned, and whether WER can tell them apart."""

import json
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from sweeps.ledger.store import Entry, Ledger
from sweeps.stats.chance import Chance, find_chance
from trainers.training.hypotheses import HYPOTHESES

SATURATED_WER = 0.75  # From here up, WER moves with the seed nearly as much as with the design.
_SILENCE = Chance(1.0, 0.95)  # All that is known without the references.
CURE = (
    "Train on more audio (data.max_hours) or for more epochs (train.epochs), and check that the "
    "transcripts match the audio. Compare weak models by CER (objectives: [cer, gflops]), on a "
    "dev set of some hundreds of words."
)


@dataclass(frozen=True)
class Learning:
    """What the dev results say of themselves.

    A ledger without `chance` is from before that was recorded. It is judged too, but the judgement
    is not `binding`: its front, its confirmation and its verdicts stay as they were.
    """

    chance: Chance
    binding: bool
    lowest_cer: float | None  # Of any training that has a result.
    median_wer: float | None  # Of those that ran every epoch and were not retrainings.
    objective: str
    classifies: bool  # Then WER is the share of wrong classes, and CER says no more.

    @classmethod
    def of(cls, folder: Path, facts: Mapping[str, Any], entries: Sequence[Entry]) -> "Learning":
        whole = [entry for entry in entries if entry.status == "completed" and not entry.is_repeat]
        ended = (entry for entry in entries if entry.status in ("completed", "stopped"))
        rates = [entry.outcome.curve[-1].dev["full"].wer for entry in whole]
        return cls(
            Chance(**facts["chance"]) if "chance" in facts else _chance_from_files(folder, whole),
            "chance" in facts,
            min((s.cer for e in ended for s in e.outcome.curve[-1].dev.values()), default=None),
            statistics.median(rates) if rates else None,
            facts["config"]["objectives"][0],
            facts["config"]["train"]["head"] == "classifier",
        )

    def beats_chance(self, cer: float | None) -> bool:
        return cer is not None and cer < self.chance.bar

    @property
    def learned(self) -> bool:
        return self.beats_chance(self.lowest_cer)

    @property
    def learned_nothing(self) -> bool:
        """Whether that is known: a training has run every epoch."""
        return self.median_wer is not None and not self.learned

    @property
    def is_noise(self) -> bool:
        """Whether confirmation and verdicts are withheld."""
        return self.binding and self.learned_nothing

    @property
    def wer_is_saturated(self) -> bool:
        """Whether WER is the objective, and has less signal than CER."""
        counts_words = self.objective == "wer" and not self.classifies
        return counts_words and self.learned and (self.median_wer or 0) >= SATURATED_WER

    @property
    def decided_by(self) -> str:
        return "cer" if self.binding and self.wer_is_saturated else self.objective

    def cautions(self) -> list[str]:
        if self.learned_nothing:
            return [
                f"No model has learned: the lowest dev CER is {self.lowest_cer:.1%}, which does "
                f"not clearly beat the {self.chance.cer:.1%} that can be had without hearing the "
                "audio. Differences between these models are noise.",
                CURE,
            ]
        if not self.wer_is_saturated:
            return []
        state = f"WER is saturated, at a median of {self.median_wer:.0%}"
        if self.binding:
            return [f"{state}, so CER decides between models."]
        return [f"{state}, so its noise may have decided here. A new sweep would decide by CER."]


def _chance_from_files(folder: Path, entries: Sequence[Entry]) -> Chance:
    files = (Ledger(folder).job_folder(entry.id) / HYPOTHESES for entry in entries)
    file = next((file for file in files if file.is_file()), None)
    return _chance_from(file, file.stat().st_mtime_ns) if file else _SILENCE


@lru_cache(maxsize=16)
def _chance_from(file: Path, modified: int) -> Chance:
    rows = map(json.loads, file.read_bytes().splitlines())
    return find_chance([r["reference"] for r in rows if (r["split"], r["mode"]) == ("dev", "full")])
