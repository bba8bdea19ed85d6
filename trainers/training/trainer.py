"""The training loop, an epoch at a time."""

import math
import time
from collections.abc import Sequence
from functools import cache
from operator import ge
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from search_space.modules.wiring import Residual
from search_space.specs.architecture import Mode
from search_space.storage import replacing
from trainers.data.batches import make_batches
from trainers.data.dataset import Dataset, Example
from trainers.data.tokens import outputs_needed
from trainers.data.transfer import Feeder, send
from trainers.models.ctc import ctc_loss
from trainers.models.pretrained import start_from
from trainers.models.recognizer import Recognizer
from trainers.training.augment import spec_augment, stretch
from trainers.training.devices import autocast
from trainers.training.errors import DivergedError
from trainers.training.job import Epoch, Job, Score
from trainers.training.memory import resident_bytes
from trainers.training.optimizers import build_optimizers
from trainers.training.scoring import decode_all, score

_STATISTICS_UTTERANCES = 2000  # Plenty for feature means and token priors.
# Stretched lengths are multiples of this, since each new shape has its convolutions compiled anew.
_GRID_SECONDS = 0.16
_STEPS_UNCHECKED = 100  # Looking at the loss makes the host wait for a GPU.


class Trainer:
    """Every epoch is seeded afresh, so on a CPU a resumed run equals one that never stopped."""

    def __init__(self, job: Job, data: Dataset, device: torch.device) -> None:
        self.job, self.data, frontend = job, data, job.architecture.frontend
        self.targets = [data.tokens.encode(example.utterance.text) for example in data.train]
        resident = device.type == "cuda" and resident_bytes(data.train, frontend) > 0
        self.feed = Feeder(data.train, frontend, device, resident=resident)
        self._frames = cache(job.architecture.stem.output_length)
        self.micro_batches = 1  # Doubles each time that memory runs out.
        torch.manual_seed(job.seed)
        self.model = Recognizer(job.architecture, data.tokens, job.recipe.dropout)
        self._initialize()
        if job.recipe.init:
            start_from(self.model, job.recipe.init)
        self.model.to(device)
        self.optimizers = build_optimizers(self.model, job.recipe)
        self._weights = list(self.model.parameters())
        self.curve: list[Epoch] = []
        self._augment_rng = torch.Generator()

    def _initialize(self) -> None:
        """Start near the identity and at the token prior.

        Runs differ most in when they leave CTC's all-blank plateau, and both make that early.
        """
        spec, stride = self.job.architecture, math.ceil(len(self.targets) / _STATISTICS_UTTERANCES)
        features = self.feed.cached[::stride]
        self.model.normalizer.fit(cached.load() for cached in features)
        num_frames = sum(spec.stem.output_length(cached.steps) for cached in features)
        self.model.head.start_at_prior(self.targets[::stride], num_frames)
        for module in self.model.modules():
            if isinstance(module, Residual):
                for weight in module.output_projection.parameters():
                    weight.data.mul_(self.job.recipe.branch_init_scale)

    def step(self, batch: list[int], lr: float) -> Tensor:
        """Train on these training utterances. Return the summed loss and the gradient's norm.

        It reads nothing back from the device, so the host can run ahead of a GPU.
        """
        model, recipe = self.model, self.job.recipe
        features, steps = self.feed(batch)
        lengths = send(steps, model.device)
        features = model.normalizer(features, lengths)
        if (size := self._draw_size(batch, steps.tolist())) != features.shape[1]:
            features, steps = stretch(features, lengths, size), steps * size // features.shape[1]
            lengths = send(steps, model.device)
        features = spec_augment(features, lengths, spec=recipe.spec_augment, rng=self._augment_rng)
        outputs = torch.tensor([self._outputs(length) for length in steps.tolist()])
        while True:
            try:
                loss = self._backpropagate(batch, features, lengths, outputs)
                break
            except torch.OutOfMemoryError:
                if self.micro_batches >= len(batch):
                    raise
                self.micro_batches *= 2
        norm = torch.nn.utils.clip_grad_norm_(self._weights, recipe.max_grad_norm, foreach=True)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = lr
            optimizer.step()
        return torch.stack([loss, norm])

    def _outputs(self, steps: int) -> int:
        """CTC wants its lengths on the host, so they are worked out there."""
        return self._frames(steps) * self.model.head.spec.outputs_per_frame

    def _draw_size(self, batch: list[int], steps: list[int]) -> int:
        """The length to stretch the whole batch to. It stays as it is if a target would not fit."""
        draw, longest = float(torch.rand((), generator=self._augment_rng)), max(steps)
        grid = round(_GRID_SECONDS * self.job.architecture.frontend.steps_per_second) or 1
        reach = self.job.recipe.stretch * longest
        sizes = range(math.ceil((longest - reach) / grid) * grid, int(longest + reach) + 1, grid)
        size = sizes[int(draw * len(sizes))] if sizes else longest
        room = (self._outputs(length * size // longest) for length in steps)
        needed = (max(1, outputs_needed(self.targets[index])) for index in batch)
        return size if all(map(ge, room, needed)) else longest

    def _backpropagate(
        self, batch: list[int], features: Tensor, lengths: Tensor, outputs: Tensor
    ) -> Tensor:
        """Leave the gradient of the batch's mean loss, however many parts that is taken in."""
        model, losses = self.model, []
        for optimizer in self.optimizers:
            optimizer.zero_grad()
        size = math.ceil(len(batch) / self.micro_batches)
        for part in (slice(start, start + size) for start in range(0, len(batch), size)):
            with autocast(model.device, self.job.recipe.precision):
                log_probs, _ = model.head(*model.encoder(features[part], lengths[part]))
            loss = ctc_loss(log_probs, outputs[part], [self.targets[i] for i in batch[part]])
            (loss / len(batch)).backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    def run_epoch(self) -> None:
        """Train for one more epoch, score dev in each mode, and extend the curve."""
        started, recipe, epoch = time.perf_counter(), self.job.recipe, len(self.curve)
        rng = np.random.default_rng([self.job.seed, epoch])
        # Masks have their own stream, so that they are the same for every architecture.
        self._augment_rng.manual_seed(int(rng.integers(2**62)))
        torch.manual_seed(int(rng.integers(2**62)))
        frontend = self.job.architecture.frontend
        batches = make_batches(self.data.train, recipe.batch_seconds, rng, frontend)
        self.model.train()
        totals = torch.zeros(2, dtype=torch.float64, device=self.model.device)
        for done, batch in enumerate(batches, start=1):
            progress = (epoch + (done - 0.5) / len(batches)) / recipe.epochs
            totals += self.step(batch, recipe.lr_at(progress))
            due = done % _STEPS_UNCHECKED == 0 or done == len(batches)
            if due and not totals.isfinite().all():
                raise DivergedError(
                    f"training diverged in epoch {epoch + 1}: the loss or its gradient is not "
                    "finite. Lower train.lr."
                )
        loss, dev = totals[0].item() / max(1, sum(map(len, self.targets))), self.score_dev()
        seconds = time.perf_counter() - started + (self.curve[-1].seconds if self.curve else 0)
        self.curve.append(Epoch(loss=loss, dev=dev, seconds=seconds))

    def decode(self, examples: Sequence[Example], mode: Mode) -> list[str]:
        """In float32, whatever the training's precision, as a saved model is run."""
        seconds = self.job.recipe.batch_seconds / self.micro_batches
        model = self.model.eval() if mode == "full" else self.model.in_mode(mode)
        return decode_all(model, examples, seconds)

    def score_dev(self) -> dict[Mode, Score]:
        dev, modes = self.data.dev, self.job.architecture.modes
        references = [example.utterance.text for example in dev]
        return {mode: score(references, self.decode(dev, mode)) for mode in modes}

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
        self.curve = [Epoch.model_validate(epoch) for epoch in state["curve"]]
