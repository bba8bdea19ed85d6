"""Estimating a job's duration from a few real steps."""

import time

import numpy as np
import torch

from trainers.data.batches import make_batches
from trainers.data.dataset import Dataset
from trainers.training.job import Job
from trainers.training.trainer import Trainer

_TIMED_BATCHES = 6
_FORWARD_SHARE = 0.3  # Of a training step's time, which is what scoring as much audio takes.


def estimate_seconds(job: Job, data: Dataset, device: torch.device) -> float:
    trainer = Trainer(job, data, device)
    seconds, frontend = job.recipe.batch_seconds, job.architecture.frontend
    order = make_batches(data.train, seconds, np.random.default_rng(0), frontend)
    batches = order[:_TIMED_BATCHES]
    trainer.step(batches[0], lr=0.0).tolist()  # The first step pays for one-off set-up.
    started = time.perf_counter()
    torch.stack([trainer.step(batch, lr=0.0) for batch in batches]).tolist()  # Waits for a GPU.
    per_batch = (time.perf_counter() - started) / len(batches)
    scored = len(make_batches(data.dev, seconds, None, frontend)) * len(job.architecture.modes)
    return per_batch * (len(order) + _FORWARD_SHARE * scored) * job.epochs
