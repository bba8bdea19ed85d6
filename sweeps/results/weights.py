"""Taking a trained model out of a sweep folder, by copying files and so without torch.

Only an untrained cut has no files, and is built from the sweep's copy of its parent.
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from branchsweep_base.document import dump_yaml
from branchsweep_base.errors import InputError
from branchsweep_base.outputs import check_new
from branchsweep_base.storage import atomic_write, write_text
from search_space.specs.files import load_architecture
from sweeps.ledger.entries import Entry
from sweeps.ledger.records import Measurements, Settings
from sweeps.ledger.store import Ledger
from sweeps.results.learning import Learning
from trainers.data.text import TextRules
from trainers.jobs.parent import PARENT

WEIGHTS = "weights.safetensors"
_NEEDED = (WEIGHTS, "model.json")
_PIECES = "tokens.model"  # With SentencePiece only.


@dataclass(frozen=True)
class SavedModel:
    """Which training the weights are from, and their own error rates on dev."""

    folder: str
    mode: str
    trial: int
    seed: int
    wer: float
    cer: float
    chosen_from: int  # The number of trainings among which it had the lowest error on dev.

    def __str__(self) -> str:
        origin = f"The weights of seed {self.seed} (trial {self.trial}), in {self.mode} mode."
        rates = f"Their own dev WER is {self.wer:.1%}, and CER {self.cer:.1%}."
        chosen = f" They did best on dev of {self.chosen_from} seeds, so that may be too kind."
        return f"{origin} {rates}" + chosen * (self.chosen_from > 1)


def copy_model(sweep: Path, trainings: Sequence[Entry], mode: Any, folder: Path) -> SavedModel:
    """Copy the training that did best on dev, in the error rate that decides in the sweep."""
    ledger = Ledger(sweep)
    facts, entries = ledger.read()
    config, chance = Settings.read(facts).config, Measurements.read(facts).chance
    metric = Learning.of(sweep, config, chance, entries).decided_by
    for entry in trainings:
        if entry.status != "completed" and entry.is_untrained_cut:
            raise InputError(
                f"trial {entry.number} was not scored on all of dev. Write its architecture file "
                "with -o, and give that to `branchsweep train`, which builds and scores it."
            )
        if entry.status != "completed":
            raise InputError(
                f"trial {entry.number} has no weights, since it has not run all its epochs. Write "
                "its architecture file with -o, and train that."
            )
    entry = min(trainings, key=lambda one: getattr(one.outcome.scores.dev[mode], metric))
    source = ledger.job_folder(entry.id)
    for name in () if entry.is_untrained_cut else _NEEDED:
        if not (source / name).is_file():
            raise InputError(
                f"trial {entry.number} has no weights: {source / name} is missing. If `clean` did "
                "not remove it, copy the sweep folder again with its jobs/. Or write the "
                "architecture with -o, and train that."
            )
    check_new(folder, folder=True)
    dev, seed = entry.outcome.scores.dev[mode], entry.seed
    saved = SavedModel(str(folder), mode, entry.number, seed, dev.wer, dev.cer, len(trainings))
    names = [name for name in (*_NEEDED, _PIECES) if (source / name).is_file()]
    try:
        if entry.is_untrained_cut:
            from trainers.cutting.study import save_cut

            data = config.as_sweep()["data"]
            text = {"normalize_text": data["normalize_text"], "rules": TextRules(**data["text"])}
            save_cut(sweep / PARENT, load_architecture(entry.spec), folder, **text)
        for name in names:
            with atomic_write(folder / name) as scratch:
                shutil.copyfile(source / name, scratch)
        fields = dump_yaml(entry.spec | {"mode": mode})
        write_text(folder / "architecture.yaml", f"# {saved}\n{fields}")
    except BaseException:  # Half a model would block the next try.
        for name in (*_NEEDED, _PIECES, "architecture.yaml") if folder.is_dir() else ():
            (folder / name).unlink(missing_ok=True)
        raise
    return saved
