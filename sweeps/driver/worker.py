"""What runs in a Ray worker."""

import traceback
from pathlib import Path
from typing import Any

import torch
from ray import tune

from search_space.storage import write_text
from sweeps.placement import Placement
from trainers.data.dataset import Dataset
from trainers.training.job import Job, Outcome
from trainers.training.run import run_job


def run_trial(config: dict[str, Any], data: Dataset, placement: Placement) -> None:
    """Run one job, and publish its outcome in its folder even if it fails."""
    folder = Path(config["folder"])
    torch.set_num_threads(placement.threads)
    try:
        run_job(
            Job.model_validate_json(config["job"]),
            data,
            folder,
            torch.device("cuda" if placement.gpus else "cpu"),
            lambda curve: tune.report({"progress": Outcome(curve=tuple(curve)).model_dump_json()}),
        )
    except Exception as error:
        write_text(folder / "traceback.txt", traceback.format_exc())
        Outcome(error=f"{type(error).__name__}: {error}").publish(folder)
