"""Estimating a job's duration from a few real steps."""

import time
from collections.abc import Sequence

import numpy as np
import torch

from search_space.cost import DEFAULT_SECONDS, cost
from search_space.specs.architecture import Architecture
from trainers.data.batches import make_batches
from trainers.data.dataset import Dataset, Example
from trainers.data.transfer import BatchLoader
from trainers.jobs.job import Job
from trainers.jobs.recipe import Recipe
from trainers.models.backbone import Backbone
from trainers.training.trainer import Trainer

_TIMED_BATCHES, _TIMED_SECONDS = 6, 1.5  # Slow steps vary little, so a CPU takes fewer.
_MUON_FLOPS = 22  # For each weight and each unit of the width: five rounds of three products.
_FORWARD_SHARE = 0.3  # Of a training step's time, which is what scoring as much audio takes.


def step_flops(spec: Architecture, recipe: Recipe) -> float:
    """Return roughly what one training step computes, the optimiser included."""
    total = cost(spec).total
    passes = 3 * total.flops * recipe.batch_seconds / DEFAULT_SECONDS
    return passes + _MUON_FLOPS * spec.width * total.parameters * (recipe.optimizer == "muon")


def step_seconds(trainer: Trainer, batches: list[list[int]], lr: float = 0.0) -> float:
    """Return a step's mean time. Every call stretches alike, so a repeat meets no new shape."""
    trainer.augment_rng.manual_seed(0)
    started = time.perf_counter()
    torch.stack([trainer.step(batch, lr) for batch in batches]).tolist()  # Waits for a GPU.
    return (time.perf_counter() - started) / len(batches)


@torch.no_grad()
def scoring_seconds(spec: Architecture, rows: Sequence[Example], device: torch.device) -> float:
    """Estimate the time of a pass over these utterances, from one of middling length."""
    example = sorted(rows, key=lambda row: row.seconds)[len(rows) // 2]
    model = Backbone(spec).eval().to(device)
    batch = BatchLoader([example], spec.frontend, device)([0])
    for _ in range(2):  # The first pays for one-off set-up.
        started = time.perf_counter()
        model.encode(*batch)[0].cpu()
    return (time.perf_counter() - started) * sum(row.seconds for row in rows) / example.seconds


def estimate_seconds(
    job: Job, data: Dataset, device: torch.device, *, cuda_graphs: bool = False
) -> float:
    if not job.epochs:
        return scoring_seconds(job.architecture, data.dev, device)
    trainer = Trainer(job, data, device, cuda_graphs=cuda_graphs)
    seconds, frontend = job.recipe.batch_seconds, job.architecture.frontend
    order = trainer.draw_batches(0, np.random.default_rng(0))
    batches = order[:_TIMED_BATCHES]
    # The first step pays for one-off set-up, and on a GPU so does the first of each shape.
    first = step_seconds(trainer, batches if device.type == "cuda" else batches[:1])
    if device.type != "cuda":
        batches = batches[: max(2, int(_TIMED_SECONDS / first))]
    per_batch = step_seconds(trainer, batches)
    scored = len(make_batches(data.dev, seconds, None, frontend)) * len(job.architecture.modes)
    return per_batch * (len(order) + _FORWARD_SHARE * scored) * job.epochs
