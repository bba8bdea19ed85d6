"""A parent's study: all that its cuts need, measured once on training audio and kept in a folder.

The folder is a model folder, a copy of the parent's, with two more files.
"""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import compress, count
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from pydantic import ValidationError
from torch import Tensor

from branchsweep_base.errors import InputError
from branchsweep_base.records import Frozen
from branchsweep_base.storage import atomic_write, digest, write_text
from search_space.cuts.damage import Damage
from search_space.specs.architecture import Architecture
from trainers.cutting.damage import count_measurements, measure_damage
from trainers.cutting.sites import sites_of
from trainers.cutting.source import CutSource, load_parent
from trainers.cutting.statistics import collect_moments
from trainers.cutting.weights import fit_repairs
from trainers.data.dataset import Dataset, Example
from trainers.data.parallel import Progress
from trainers.data.splits import take_subset
from trainers.data.text import TextRules
from trainers.jobs.parent import PARENT, Parent
from trainers.models.folder import MODEL_FILES, save_model
from trainers.models.recognizer import Recognizer

_RECORD, _REPAIRS = "study.json", "repairs.safetensors"
# Longer utterances are cropped, so that the same time hears more voices.
_CALIBRATION_CLIP_SECONDS, _DAMAGE_CLIP_SECONDS = 6.0, 4.0
_DAMAGE_SHARE = 1 / 8  # Of `calibration_seconds`: how much other audio the damage is measured on.


class _Record(Frozen):
    of: str  # A hash of the parent, the training audio and the settings.
    damage: Damage


def _identity(parent: Parent, data: Dataset) -> str:
    return digest([data.identities[PARENT], data.fingerprint["train"], parent.calibration_seconds])


def _read(folder: Path) -> _Record | None:
    with suppress(FileNotFoundError, ValidationError):
        return _Record.model_validate_json((folder / _RECORD).read_bytes())
    return None


def study_parent(
    parent: Parent, data: Dataset, folder: Path, device: torch.device, progress: Progress
) -> Damage:
    """Make the study in `folder`, unless it is there already, and return the damage."""
    identity, found = _identity(parent, data), _read(folder)
    needed = (folder / name for name in (_REPAIRS, "weights.safetensors"))
    if found and found.of == identity and all(file.is_file() for file in needed):
        return found.damage
    for name in (_RECORD, *MODEL_FILES):
        (folder / name).unlink(missing_ok=True)
    for name in (name for name in MODEL_FILES if (parent.path / name).is_file()):
        with atomic_write(folder / name) as scratch:
            shutil.copyfile(parent.path / name, scratch)

    model = load_parent(folder)
    spec, sites, done = model.architecture, sites_of(model.encoder), count(1)
    fitted, measured = _draw_clips(data.train, spec, parent.calibration_seconds)
    steps = len(fitted) + len(sites) + count_measurements(spec)

    def advance() -> None:
        progress(next(done), steps)

    def reported(clips: Sequence[Tensor]) -> Iterator[Tensor]:
        for clip in clips:
            yield clip
            advance()

    moments = collect_moments(model.to(device), sites, reported(fitted))
    if not all(seen.mean.isfinite().all() for seen in moments.values()):
        raise InputError(f"parent: {parent.path} gives values that are not finite")
    repairs = fit_repairs(model.cpu(), moments, advance)
    damage = measure_damage(CutSource(model, repairs), measured, device, advance)
    with atomic_write(folder / _REPAIRS) as scratch:
        scratch.write_bytes(safetensors.torch.save(repairs))
    write_text(folder / _RECORD, _Record(of=identity, damage=damage).model_dump_json())
    return damage


def study_passes(parent: Parent, data: Dataset) -> float:
    """Estimate the study's work, in the parent's passes over all of the training audio."""
    share = min(1, parent.calibration_seconds / sum(row.seconds for row in data.train))
    # Fitting costs about two more passes, and a damaged cut under half of one.
    return share * (3 + _DAMAGE_SHARE * count_measurements(parent.uncut) * 0.4)


def _draw_clips(
    train: Sequence[Example], spec: Architecture, seconds: float
) -> tuple[list[Tensor], list[Tensor]]:
    """Return features to fit on, and others to measure damage on, from as many voices as may be.

    In a small corpus the two overlap.
    """
    frontend, rng = spec.frontend, np.random.default_rng(0)
    usable = [row for row in train if spec.frames(row.features[frontend].steps)]

    def draw(rows: Sequence[Example], total: float, longest: float) -> list[bool]:
        lengths = [min(row.seconds, longest) for row in rows]
        return take_subset([row.utterance for row in rows], lengths, max(total, longest), seed=0)

    def crop(row: Example, longest: float) -> Tensor:
        features, size = row.features[frontend].load(), round(longest * frontend.steps_per_second)
        if frontend.input_seconds(longest) > longest:  # The model expects its padding.
            return torch.tensor(features)
        start = rng.integers(max(0, len(features) - size) + 1)
        return torch.tensor(features[start : start + size])

    marks = draw(usable, seconds, _CALIBRATION_CLIP_SECONDS)
    rest = [row for row, is_fitted in zip(usable, marks, strict=True) if not is_fitted] or usable
    others = compress(rest, draw(rest, _DAMAGE_SHARE * seconds, _DAMAGE_CLIP_SECONDS))
    fitted = [crop(row, _CALIBRATION_CLIP_SECONDS) for row in compress(usable, marks)]
    return fitted, [crop(row, _DAMAGE_CLIP_SECONDS) for row in others]


def load_study(folder: Path) -> CutSource:
    """Return the source of a study's cuts. A process keeps the last one that it has loaded."""
    if (found := _read(folder)) is None or not (folder / _REPAIRS).is_file():
        raise InputError(
            f"{folder} lacks the parent's study, from which a cut gets its weights. Copy the sweep "
            "folder again with it, or run the sweep again."
        )
    return _load(folder, found.of)


@lru_cache(1)
def _load(folder: Path, identity: str) -> CutSource:
    return CutSource(load_parent(folder), safetensors.torch.load_file(folder / _REPAIRS))


def save_cut(
    study: Path, cut: Architecture, folder: Path, *, normalize_text: bool, rules: TextRules
) -> None:
    """Write an untrained cut as a model folder."""
    model = load_study(study).build(cut, torch.device("cpu"))
    assert isinstance(model, Recognizer)  # A cut of an encoder without a head is always trained.
    model.text_rules = rules
    save_model(model, folder, normalize_text=normalize_text)
