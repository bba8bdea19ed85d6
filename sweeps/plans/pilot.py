"""A brief training that shows whether a sweep's recipe can tell designs apart."""

import math
from dataclasses import replace
from typing import Any

import torch

from sweeps.results.learning import CURE, SATURATED_WER, measure_of
from sweeps.stats.chance import Chance
from trainers.data.dataset import Dataset
from trainers.jobs.job import Job
from trainers.jobs.outcome import Epoch
from trainers.training.trainer import Trainer
from trainers.trials.runner import OnEpoch

PILOT_SECONDS = 90
_FEWEST_EPOCHS = 3
_FEWEST_ERRORS = 50  # With this many, sampling noise alone is 14% of the error rate.


def shorten(job: Job, data: Dataset, seconds: float) -> tuple[Job, Dataset, float]:
    """Shorten a job that takes `seconds` to a pilot's length: fewer epochs, then less audio.

    Also return the share of the job that is left.
    """
    share = min(1.0, PILOT_SECONDS / seconds)
    epochs = min(job.epochs, max(_FEWEST_EPOCHS, math.floor(share * job.epochs)))
    some = slice(None, None, max(1, round(epochs / job.epochs / share)))
    less = replace(data, train=data.train[some], gaps=data.gaps and data.gaps[some])
    recipe = job.recipe.model_copy(update={"epochs": epochs, "average_last": 1})
    short = job.model_copy(update={"epochs": epochs, "recipe": recipe})
    return short, less, epochs / job.epochs * len(less.train) / len(data.train)


def run_pilot(
    job: Job,
    data: Dataset,
    device: torch.device,
    on_epoch: OnEpoch,
    *,
    share: float,
    chance: Chance,
    objective: str,
    cuda_graphs: bool,
) -> dict[str, Any]:
    """Train a job that is `share` of a trial, and judge its end."""
    trainer = Trainer(job, data, device, cuda_graphs=cuda_graphs)
    while len(trainer.curve) < job.epochs:
        trainer.run_epoch()
        on_epoch(trainer.curve)
    curve = [
        {"epoch": number, "train_loss": epoch.loss, "dev_loss": epoch.dev_loss.get("full")}
        | dict(epoch.dev["full"], seconds=epoch.seconds)
        for number, epoch in enumerate(trainer.curve, start=1)
    ]
    last, audio_seconds = trainer.curve[-1], job.epochs * sum(row.seconds for row in data.train)
    words = data.count_words(data.dev)
    measure = measure_of(job.recipe.head == "classifier")
    tells_apart, verdict = judge(last, chance, share, words, objective, measure)
    return {
        "id": job.architecture.id,
        "name": job.architecture.name,
        "share": share,
        "curve": curve,
        "audio_seconds_per_second": audio_seconds / last.seconds,
        "chance_cer": chance.cer,
        "learned": last.measure(measure)["full"] < chance.bar,
        "tells_designs_apart": tells_apart,
        "verdict": verdict,
    }


def judge(
    last: Epoch, chance: Chance, share: float, words: int, objective: str, measure: str = "cer"
) -> tuple[bool | None, str]:
    """Return whether the recipe tells designs apart, or None if that is unknown, and why."""
    wer, error = last.dev["full"].wer, last.measure(measure)["full"]
    state = f"{measure.upper()} is {error:.1%}, where a deaf model can score {chance.cer:.1%}"
    if error >= chance.bar and share < 1:
        longer = f"A trial trains {1 / share:.2g} times as much, and may learn"
        return None, f"It is too early to say: {state}. {longer}. If the first do not: {CURE}"
    if error >= chance.bar:
        return False, f"This recipe will not tell designs apart: {state}. {CURE}"
    if wer * words < _FEWEST_ERRORS:
        return False, (
            f"This dev set will not tell designs apart: the model gets only {wer * words:.0f} of "
            "its words wrong. Use a larger or a harder one, or smaller models."
        )
    verdict = f"This recipe should tell designs apart: {state}."
    if (objective, measure) == ("wer", "cer") and wer >= SATURATED_WER:
        verdict += f" WER is saturated, at {wer:.0%}. If it stays so, CER will decide."
    return True, verdict
