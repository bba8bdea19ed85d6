"""Running a job in its folder, from wherever it had got to."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from search_space.specs.architecture import Mode
from search_space.storage import write_text
from trainers.data.dataset import Dataset, Example
from trainers.models.folder import save_model
from trainers.training.job import Epoch, Job, Outcome, Score
from trainers.training.scoring import count_errors, score
from trainers.training.trainer import Trainer

OnEpoch = Callable[[Sequence[Epoch]], None]  # Given the whole curve so far.


_CHECKPOINT = "checkpoint.pt"


def has_progress(folder: Path) -> bool:
    return (folder / _CHECKPOINT).exists() or Outcome.read(folder) is not None


def run_job(
    job: Job, data: Dataset, folder: Path, device: torch.device, on_epoch: OnEpoch
) -> Outcome:
    """Train to the job's budget, and leave a model, its hypotheses and the outcome in `folder`.

    A job that has ended is not run again, and one that was interrupted goes on from its last
    epoch. A sweep's job is never scored on test data.
    """
    if outcome := Outcome.read(folder):
        return outcome
    trainer, checkpoint = Trainer(job, data, device), folder / _CHECKPOINT
    if checkpoint.exists():
        trainer.load_checkpoint(checkpoint)
    while len(trainer.curve) < job.epochs:
        trainer.run_epoch()
        trainer.save_checkpoint(checkpoint)
        on_epoch(trainer.curve)

    lines: list[str] = []

    def evaluate(split: str, examples: Sequence[Example], mode: Mode) -> Score:
        hypotheses = trainer.decode(examples, mode)
        for example, hypothesis in zip(examples, hypotheses, strict=True):
            row = example.utterance
            record = {"split": split, "mode": mode, "id": row.id, "speaker": row.speaker}
            record |= {"reference": row.text, "hypothesis": hypothesis}
            record |= count_errors(row.text, hypothesis)
            lines.append(json.dumps(record, ensure_ascii=False) + "\n")
        return score([example.utterance.text for example in examples], hypotheses)

    for mode in job.architecture.modes:
        evaluate("dev", data.dev, mode)
    tests = {
        name: evaluate(f"test/{name}", examples, job.architecture.mode)
        for name, examples in data.tests.items()
        if job.purpose == "train"
    }
    write_text(folder / "hypotheses.jsonl", "".join(lines))
    save_model(trainer.model, folder, normalize_text=data.normalize_text)
    outcome = Outcome(curve=tuple(trainer.curve), tests=tests)
    outcome.publish(folder)
    checkpoint.unlink(missing_ok=True)
    return outcome
