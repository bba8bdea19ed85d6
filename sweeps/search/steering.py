"""What a search steers by, which need not be what it reports."""

from typing import NamedTuple

from sweeps.ledger.results import Results

# Early in training WER is near 100% and moves with the seed, where CER already tells designs apart.
_EARLY = "cer"


class Steering(NamedTuple):
    """Each is a name that `Epoch.measure` takes."""

    early: str  # At the rungs.
    final: str

    @classmethod
    def of(cls, results: Results) -> "Steering":
        config = results.facts["config"]
        if (named := config.get("search", {}).get("steer_by", "auto")) != "auto":
            return cls(named, named)
        learning = results.learning
        is_free = learning.binding and not learning.classifies
        return cls(_EARLY if is_free else results.decided_by, results.decided_by)


def name_of(measure: str) -> str:
    return measure.replace("_", " ").capitalize() if "_" in measure else measure.upper()
