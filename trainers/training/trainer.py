"""The training loop, an epoch at a time."""

import math
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from search_space.modules.wiring import Residual
from search_space.storage import replacing
from trainers.data.batches import make_batches, pad_features
from trainers.data.dataset import Dataset, Example
from trainers.models.ctc import ctc_loss
from trainers.models.pretrained import start_from
from trainers.models.recognizer import Recognizer
from trainers.training.augment import spec_augment
from trainers.training.errors import DivergedError
from trainers.training.job import Epoch, Job
from trainers.training.optimizers import build_optimizers
from trainers.training.scoring import decode_all, score

_STATISTICS_UTTERANCES = 2000  # Plenty for feature means and token priors.


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


class Trainer:
    """Every epoch is seeded afresh, so on a CPU a resumed run equals one that never stopped."""

    def __init__(self, job: Job, data: Dataset, device: torch.device) -> None:
        self.job, self.data = job, data
        torch.manual_seed(job.seed)
        self.model = Recognizer(job.architecture, data.tokens, job.recipe.dropout)
        self._initialize()
        if job.recipe.init:
            start_from(self.model, job.recipe.init)
        self.model.to(device)
        self.optimizers = build_optimizers(self.model, job.recipe)
        self.curve: list[Epoch] = []
        self._augment_rng = torch.Generator()

    def _initialize(self) -> None:
        """Start near the identity and at the token prior.

        Runs differ most in when they leave CTC's all-blank plateau, and both make that early.
        """
        spec, train = self.job.architecture, self.data.train
        sample = train[:: math.ceil(len(train) / _STATISTICS_UTTERANCES)]
        features = [example.features[spec.frontend] for example in sample]
        self.model.normalizer.fit(cached.load() for cached in features)
        num_frames = sum(spec.stem.output_length(cached.steps) for cached in features)
        self.model.head.start_at_prior(self._targets(sample), num_frames)
        for module in self.model.modules():
            if isinstance(module, Residual):
                for weight in module.output_projection.parameters():
                    weight.data.mul_(self.job.recipe.branch_init_scale)

    def _targets(self, examples: Sequence[Example]) -> list[list[int]]:
        return [self.data.tokens.encode(example.utterance.text) for example in examples]

    def step(self, examples: Sequence[Example], lr: float) -> float:
        """Train on one batch, and return its summed loss."""
        model, recipe = self.model, self.job.recipe
        inputs = pad_features(examples, model.architecture.frontend, model.device)
        augment = partial(spec_augment, spec=recipe.spec_augment, rng=self._augment_rng)
        log_probs, lengths = model(*inputs, augment)
        loss = ctc_loss(log_probs, lengths, self._targets(examples))
        model.zero_grad()
        (loss / len(examples)).backward()
        norm = torch.nn.utils.clip_grad_norm_(
            model.parameters(), recipe.max_grad_norm, foreach=True
        )
        if not (loss + norm).isfinite():
            raise DivergedError(
                f"training diverged in epoch {len(self.curve) + 1}: the loss is {loss.item():g} "
                f"and its gradient's norm is {norm.item():g}. Lower train.lr."
            )
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = lr
            optimizer.step()
        return loss.item()

    def run_epoch(self) -> None:
        """Train for one more epoch, score dev in each mode, and extend the curve."""
        started, recipe, epoch = time.perf_counter(), self.job.recipe, len(self.curve)
        rng = np.random.default_rng([self.job.seed, epoch])
        # Masks have their own stream, so that they are the same for every architecture.
        self._augment_rng.manual_seed(int(rng.integers(2**62)))
        torch.manual_seed(int(rng.integers(2**62)))
        frontend, loss = self.job.architecture.frontend, 0.0
        batches = make_batches(self.data.train, recipe.batch_seconds, rng, frontend)
        self.model.train()
        for index, batch in enumerate(batches):
            progress = (epoch + (index + 0.5) / len(batches)) / recipe.epochs
            loss += self.step([self.data.train[i] for i in batch], recipe.lr_at(progress))

        references = [example.utterance.text for example in self.data.dev]
        dev = {
            mode: score(
                references,
                decode_all(self.model.in_mode(mode), self.data.dev, recipe.batch_seconds),
            )
            for mode in self.job.architecture.modes
        }
        num_tokens = max(1, sum(map(len, self._targets(self.data.train))))
        seconds = time.perf_counter() - started + (self.curve[-1].seconds if self.curve else 0)
        self.curve.append(Epoch(loss=loss / num_tokens, dev=dev, seconds=seconds))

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
