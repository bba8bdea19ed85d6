"""What training and pretraining share: batches, updates and checkpoints."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from search_space.inputs.schema import Record
from search_space.modules.wiring import Residual
from search_space.storage import replacing
from trainers.data.batches import make_batches
from trainers.data.dataset import Example
from trainers.data.transfer import Feeder
from trainers.models.backbone import Backbone
from trainers.models.pretrained import start_from
from trainers.training.devices import autocast
from trainers.training.errors import DivergedError
from trainers.training.memory import resident_bytes
from trainers.training.optimizers import build_optimizers
from trainers.training.recipe import Recipe

CHECKPOINT = "checkpoint.pt"
_STATISTICS_UTTERANCES = 2000  # Plenty for feature means and token priors.
_STEPS_UNCHECKED = 100  # Looking at the loss makes the host wait for a GPU.

Model = TypeVar("Model", bound=Backbone)
Summary = TypeVar("Summary", bound=Record)


class Loop(ABC, Generic[Model, Summary]):
    """Every epoch is seeded afresh, so on a CPU a resumed run equals one that never stopped."""

    summary: type[Summary]  # Of an epoch.
    section = "train"  # Of the sweep file, for messages.

    def __init__(
        self,
        build: Callable[[], Model],
        examples: Sequence[Example],
        recipe: Recipe,
        seed: int,
        device: torch.device,
    ) -> None:
        torch.manual_seed(seed)
        self.model, self.examples, self.recipe, self.seed = build(), examples, recipe, seed
        frontend = self.model.architecture.frontend
        resident = device.type == "cuda" and resident_bytes(examples, frontend) > 0
        self.feed = Feeder(examples, frontend, device, resident=resident)
        self.micro_batches = 1  # Doubles each time that memory runs out.
        self._initialize(slice(None, None, math.ceil(len(examples) / _STATISTICS_UTTERANCES)))
        self.model.to(device)
        self.optimizers = build_optimizers(self.model, recipe)
        self._weights = list(self.model.parameters())
        self.curve: list[Summary] = []
        self._augment_rng = torch.Generator()

    def _initialize(self, sample: slice) -> None:
        """Start from `init`, or else near the identity, with a sample's feature statistics."""
        self.model.normalizer.fit(cached.load() for cached in self.feed.cached[sample])
        for module in self.model.modules():
            if isinstance(module, Residual):
                for weight in module.output_projection.parameters():
                    weight.data.mul_(self.recipe.branch_init_scale)
        if self.recipe.init:
            start_from(self.model, self.recipe.init)

    @abstractmethod
    def step(self, batch: list[int], lr: float) -> Tensor:
        """Train on these examples, and return figures to sum over the epoch."""

    def _update(self, loss_of: Callable[[slice], Tensor], size: int, lr: float) -> Tensor:
        """Descend the mean loss of `size` utterances. Return its sum and the gradient's norm.

        It reads nothing back from the device, so the host can run ahead of a GPU.
        """
        while True:
            try:
                loss = self._backpropagate(loss_of, size)
                break
            except torch.OutOfMemoryError:
                if self.micro_batches >= size:
                    raise
                self.micro_batches *= 2
        norm = torch.nn.utils.clip_grad_norm_(
            self._weights, self.recipe.max_grad_norm, foreach=True
        )
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = lr
            optimizer.step()
        return torch.stack([loss, norm])

    def _backpropagate(self, loss_of: Callable[[slice], Tensor], size: int) -> Tensor:
        for optimizer in self.optimizers:
            optimizer.zero_grad()
        losses, part = [], math.ceil(size / self.micro_batches)
        for start in range(0, size, part):
            with autocast(self.model.device, self.recipe.precision):
                loss = loss_of(slice(start, start + part))
            (loss / size).backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    def _train_epoch(self) -> list[float]:
        """Return the sums of what the steps gave."""
        recipe, epoch = self.recipe, len(self.curve)
        rng = np.random.default_rng([self.seed, epoch])
        # Masks have their own stream, so that they are the same for every architecture.
        self._augment_rng.manual_seed(int(rng.integers(2**62)))
        torch.manual_seed(int(rng.integers(2**62)))
        frontend = self.model.architecture.frontend
        batches = make_batches(self.examples, recipe.batch_seconds, rng, frontend)
        self.model.train()
        totals = torch.zeros(1, dtype=torch.float64, device=self.model.device)
        for done, batch in enumerate(batches, start=1):
            progress = (epoch + (done - 0.5) / len(batches)) / recipe.epochs
            totals = totals + self.step(batch, recipe.lr_at(progress))
            due = done % _STEPS_UNCHECKED == 0 or done == len(batches)
            if due and not totals.isfinite().all():
                raise DivergedError(
                    f"training diverged in epoch {epoch + 1}: the loss or its gradient is not "
                    f"finite. Lower {self.section}.lr."
                )
        return totals.tolist()

    def save_checkpoint(self, path: Path) -> None:
        state = {
            "model": self.model.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "curve": [epoch.model_dump() for epoch in self.curve],
        }
        with replacing(path) as scratch, scratch.open("wb") as file:
            torch.save(state, file)

    def load_checkpoint(self, path: Path) -> None:
        state = torch.load(path, map_location="cpu", weights_only=True)
        self.model.load_state_dict(state["model"])
        for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
        self.curve = [self.summary.model_validate(epoch) for epoch in state["curve"]]
