"""What an analysis finds, which is also its JSON. No torch, so a dashboard can read it.

Fields are never renamed or removed, and a new one needs a default. Layers count from 0, and rates
are fractions.
"""

import json
import os
from pathlib import Path
from typing import Literal, get_args

from pydantic import Field

from branchsweep_base.errors import InputError
from branchsweep_base.outputs import Kind, write_output
from branchsweep_base.records import Record
from search_space.specs.architecture import Mode

FORMAT = 1
ANALYSIS_FILE = Kind("an analysis", (b'\n  "format": ', b'\n  "blocks": ', b'\n  "left_out": '))
ANALYSIS = "analysis.json"  # In a job's folder.

Name = Literal["branch_weights", "diagonality", "attention_removal", "speed", "probe", "errors"]
NAMES: tuple[Name, ...] = get_args(Name)
NOT_ASKED = "not asked for"  # One of the reasons in `left_out`.


class Spread(Record):
    """A figure's distribution over utterances, each counted once."""

    mean: float
    std: float
    min: float
    q1: float
    median: float
    q3: float
    max: float


class LayerWeights(Record):
    """The weight of the attention branch; cgMLP has the rest. `reason` says why there is none."""

    layer: int
    attention: Spread | None = None
    reason: str | None = None


class BranchWeights(Record):
    utterances: int
    layers: tuple[LayerWeights, ...]


class LayerDiagonality(Record):
    """One layer's diagonality, averaged over heads. `heads` has each head's mean."""

    layer: int
    diagonality: Spread | None = None
    heads: tuple[float, ...] = ()
    reason: str | None = None


class Diagonality(Record):
    """Each layer's diagonality, and in `uniform` that of uniform attention on the same audio."""

    utterances: int
    uniform: float
    layers: tuple[LayerDiagonality, ...]


class Removal(Record):
    """The model without the attention of the `removed` layers. `gflops` includes the head."""

    removed: tuple[int, ...]
    wer: float
    cer: float
    gflops: float


class LayerRemoval(Record):
    layer: int
    alone: Removal | None = None
    reason: str | None = None


class AttentionRemoval(Record):
    """Error rates and FLOPs without attention, in one layer at a time and in all.

    FLOPs are for `audio_seconds`. `cgmlp_only` is that mode, if the model has it.
    """

    audio_seconds: float
    full: Removal
    layers: tuple[LayerRemoval, ...]
    altogether: Removal
    cgmlp_only: Removal | None = None


class Timing(Record):
    """One pass over one utterance. `peak_bytes` counts the tensors that it makes, not weights."""

    mode: Mode
    audio_seconds: float
    seconds: float
    rtf: float
    peak_bytes: int
    gflops: float


class Speed(Record):
    device: str
    threads: int
    timings: tuple[Timing, ...]


class Accuracy(Record):
    """The share of held-out frames given the right phone. The error is over utterances."""

    accuracy: float
    standard_error: float | None  # None with one utterance.


class LayerAccuracy(Accuracy):
    layer: int


class ProbeSplit(Record):
    utterances: int
    frames: int


class Probe(Record):
    """The accuracies of linear phone probes. `majority` answers `train`'s commonest phone."""

    phones: tuple[str, ...]
    held_out: Literal["speakers", "utterances"]
    train: ProbeSplit
    test: ProbeSplit
    unlabelled_frames: int
    majority: Accuracy
    log_mel: Accuracy
    stem: Accuracy
    layers: tuple[LayerAccuracy, ...]


class WordPair(Record):
    """A pair of aligned words. A deletion has no hypothesis, and an insertion no reference."""

    kind: Literal["correct", "substitution", "deletion", "insertion"]
    reference: str | None
    hypothesis: str | None


class Confusion(WordPair):
    count: int


class ErrorCounts(Record):
    words: int
    substitutions: int
    deletions: int
    insertions: int


class AlignedUtterance(ErrorCounts):
    id: str
    speaker: str | None
    alignment: tuple[WordPair, ...]


class Errors(ErrorCounts):
    wer: float
    cer: float
    commonest: tuple[Confusion, ...]
    worst: tuple[AlignedUtterance, ...]


class Sample(Record):
    """The speech that was analysed: `utterances` of the `available`."""

    utterances: int
    available: int
    seconds: float


class Analysis(Record):
    """The results of all analyses of a model. One is None exactly if `left_out` says why.

    `errors` and `probe` are of the model in `mode`. The others start from all of its branches.
    """

    format: int = FORMAT
    id: str  # The architecture's, as is the name.
    name: str
    mode: Mode
    blocks: tuple[str, ...]
    data: Sample
    branch_weights: BranchWeights | None = None
    diagonality: Diagonality | None = None
    attention_removal: AttentionRemoval | None = None
    speed: Speed | None = None
    probe: Probe | None = None
    errors: Errors | None = None
    left_out: dict[Name, str] = Field(default_factory=dict)
    notes: tuple[str, ...] = ()
    # What `analyze` ran on. A finalist's analysis has None: its job's attempts record that.
    device: str | None = None
    gpu: str | None = None
    threads: int | None = None

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        write_output(path, self.as_json(), ANALYSIS_FILE, force=force)

    def as_json(self) -> str:
        return self.model_dump_json(indent=2) + "\n"


def load_analysis(path: str | os.PathLike[str]) -> Analysis:
    """Read a saved analysis, or the `analysis.json` of a folder."""
    file = Path(path, ANALYSIS) if Path(path).is_dir() else Path(path)
    try:
        stored = json.loads(file.read_bytes())
        if stored["format"] <= FORMAT:
            return Analysis.model_validate(stored)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file}: damaged, or not an analysis ({error})") from error
    raise InputError(f"{file}: saved by a newer release. Upgrade Branchsweep.")
