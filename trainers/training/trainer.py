"""Training a recogniser, an epoch at a time."""

import math
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from branchsweep_base.storage import write_text
from search_space.cost import cost
from search_space.specs.architecture import Mode
from trainers.data.batches import make_batches
from trainers.data.dataset import Dataset, Example
from trainers.data.tokens import outputs_needed
from trainers.data.transfer import BatchLoader, to_device
from trainers.jobs.errors import is_out_of_memory
from trainers.jobs.job import Job
from trainers.jobs.outcome import DevScores, Epoch, Outcome, Score
from trainers.models.folder import save_model
from trainers.models.heads.ctc import CtcHead
from trainers.models.precision import MixedPrecision
from trainers.models.recognizer import Recognizer
from trainers.scoring.decoding import assess_all, decode_all, mean_loss, score
from trainers.scoring.hypotheses import HYPOTHESES
from trainers.scoring.splits import score_splits
from trainers.training.augment import spec_augment, stretch, warp
from trainers.training.graphs import GraphedEncoder, Recorder
from trainers.training.kinds import kinds_of
from trainers.training.loop import Result, TrainingLoop
from trainers.training.process_group import SINGLE_PROCESS, ProcessGroup
from trainers.training.segments import Segments

# Stretched lengths are multiples of this, since each new shape has its convolutions compiled anew.
_GRID_SECONDS = 0.16
# A batch's forward FLOPs in an average layer. It is a guess at where a large GPU is busy anyway.
MAX_GRAPHED_LAYER_FLOPS = 1e10
_GPU_SCORING_SECONDS = 200.0  # Smaller batches would wait on launches.


class Trainer(TrainingLoop[Recognizer, Epoch]):
    summary = Epoch

    def __init__(
        self,
        job: Job,
        data: Dataset,
        device: torch.device,
        processes: ProcessGroup = SINGLE_PROCESS,
        *,
        cuda_graphs: bool = False,
    ) -> None:
        self._frames = cache(job.architecture.frames)
        self._losses = nn.ModuleList()
        super().__init__(job, data, device, processes)
        model, precision = self.model, job.recipe.precision
        model.longest_seconds = max(row.seconds for row in (*self.examples, *data.dev))
        self.encoder_precision = MixedPrecision(model.encoder, precision, model.user_blocks)
        self._head_precision = MixedPrecision(model.head, precision)
        self._segments = Segments(model, data, job.recipe) if job.recipe.segment_seconds else None
        self.graphs: GraphedEncoder | None = None
        if cuda_graphs and isinstance(model.head, CtcHead):
            model.head.uses_kernels = True  # torch's would drain the queue between the two graphs.
        # A user's block may branch on the host, and a graph would repeat its first choice.
        if cuda_graphs and device.type == "cuda" and not model.user_blocks and self._is_small():
            self.graphs = GraphedEncoder(model.encoder, self.encoder_precision, Recorder(device))

    def _build(self) -> Recognizer:
        model = Recognizer(self.job.architecture, self.data.tokens, self.recipe.dropout)
        model.normalizes_text, model.text_rules = self.data.normalize_text, self.data.text
        losses = (kind.loss(model, self.job, self.data) for kind in kinds_of(self.recipe).values())
        self._losses.extend(loss for loss in losses if loss is not None)
        if self._losses:  # As parts of the model, they are optimised and checkpointed with it.
            model.add_module("training_losses", self._losses)
        return model

    def _is_small(self) -> bool:
        """Whether launches take longer than the padding that graphs need."""
        spec = self.job.architecture.replace(head=None, mode="full")
        batch_flops = cost(spec, 10).flops * self.recipe.batch_seconds / self.processes.size / 10
        return batch_flops / len(spec.layers) <= MAX_GRAPHED_LAYER_FLOPS

    @cached_property
    def targets(self) -> list[list[int]]:
        """The token ids of each of `examples`. The copies of an utterance share theirs."""
        encode = cache(self.data.tokens.encode)
        return [encode(example.utterance.text) for example in self.examples]

    def _initialize(self, sample: slice) -> None:
        """Set the head's bias to the token prior, then initialise the rest.

        Runs differ most in when they leave CTC's all-blank plateau, and this makes that early.
        """
        num_frames = sum(self._frames(cached.steps) for cached in self.loader.cached[sample])
        self.model.head.start_at_prior(self.targets[sample], num_frames)
        super()._initialize(sample)

    def draw_batches(self, epoch: int, rng: np.random.Generator) -> list[list[int]]:
        """Return an epoch's batches. Segments, if used, are cut anew and replace `examples`."""
        if not self._segments:
            return super().draw_batches(epoch, rng)
        utterances = [self._pool.examples[index] for index in self._pool.draw(self.seed, epoch)]
        self.examples = self._segments.draw(utterances, rng)
        frontend, resident = self.job.architecture.frontend, self.loader.steps is not None
        self.loader.steps = None  # Or else the device would hold both.
        self.loader = BatchLoader(self.examples, frontend, self.model.device, resident=resident)
        self.targets = [self.data.tokens.encode(row.utterance.text) for row in self.examples]
        return make_batches(self.examples, self.recipe.batch_seconds, rng, frontend)

    def step(self, batch: list[int], lr: float) -> Tensor:
        """Train on a batch, and return the summed loss and the gradient's norm."""
        masks, shard = self.recipe.spec_augment, self.processes.shard
        # Augmentation is drawn for the whole batch, so it is the same however that is sharded.
        features, steps = self.loader(batch, shard)[0], self.loader.lengths[batch]
        if self._segments:
            features = self._segments.normalize(features, batch[shard])
        else:
            features = self.model.normalizer(features, steps[shard])
        if (size := self._draw_size(batch, steps.tolist())) != features.shape[1]:
            stretched = stretch(features, steps[shard], size)
            features, steps = stretched, steps * size // features.shape[1]
        if max_warp := self.recipe.warp:
            draws = torch.rand(len(batch), generator=self.augment_rng)
            features = warp(features, 1 + max_warp * (2 * draws[shard] - 1))
        features = spec_augment(features, steps, spec=masks, rng=self.augment_rng, rows=shard)
        lengths, targets = steps[shard], [self.targets[index] for index in batch[shard]]
        # The losses want their lengths on the host, so they are worked out there.
        counts = torch.tensor([self._frames(length) for length in lengths.tolist()])

        def loss_of(part: slice) -> Tensor:
            frames = self._encode(features[part], lengths[part])
            examples = [self.examples[index] for index in batch[shard][part]]
            loss = self._head_loss(frames, counts[part], targets[part], examples)
            for module in self._losses:
                loss = module(loss, frames, counts[part], examples)
            return loss

        return self._update(loss_of, len(batch), lr)

    def _head_loss(
        self, frames: Tensor, counts: Tensor, targets: list[list[int]], examples: list[Example]
    ) -> Tensor:
        """Return the head's loss, summed over the utterances that have transcripts."""
        rows = [row for row, example in enumerate(examples) if example.is_transcribed]
        if not rows:
            return frames[:, :0].sum().float()
        if len(rows) < len(examples):
            frames, counts, targets = frames[rows], counts[rows], [targets[row] for row in rows]
        with self._head_precision():
            return self.model.head.loss(frames, counts, targets)

    def _encode(self, features: Tensor, lengths: Tensor) -> Tensor:
        if self.graphs:
            try:
                return self.graphs(features, lengths)
            except RuntimeError as error:
                if is_out_of_memory(error):
                    raise
                self._drop_graphs(f"a CUDA graph failed ({str(error).splitlines()[0]})")
        with self.encoder_precision():
            return self.model.encoder(features, to_device(lengths, features.device))[0]

    def _drop_graphs(self, cause: str) -> None:
        self.graphs = None
        self._control.on_incident(f"{cause}, so training goes on without graphs, more slowly")

    def _free_memory(self) -> None:
        super()._free_memory()
        if self.graphs:
            self._drop_graphs("memory ran out")

    def _draw_size(self, batch: list[int], steps: list[int]) -> int:
        """Draw the length to stretch the batch to, or keep its own if a target would not fit."""
        draw, longest = float(torch.rand((), generator=self.augment_rng)), max(steps)
        grid = round(_GRID_SECONDS * self.job.architecture.frontend.steps_per_second) or 1
        per_frame = self.model.head.spec.outputs_per_frame
        max_change = self.recipe.stretch * longest
        smallest = math.ceil((longest - max_change) / grid) * grid
        sizes = range(smallest, int(longest + max_change) + 1, grid)
        size = sizes[int(draw * len(sizes))] if sizes else longest
        available = (self._frames(length * size // longest) * per_frame for length in steps)
        needed = (outputs_needed(self.targets[index]) for index in batch)
        fits = all(have >= need for have, need in zip(available, needed, strict=True))
        return size if fits else longest

    def _summarize(self, totals: list[float]) -> dict[str, Any]:
        targets = self.targets
        if not self.recipe.segment_seconds:  # Count each utterance once, without its copies.
            targets = targets[: len(self.data.train)]
        num_tokens = sum(map(len, targets))
        dev, dev_loss = self.score_dev()
        return {"loss": totals[0] / (num_tokens or len(targets)), "dev": dev, "dev_loss": dev_loss}

    def score_dev(self) -> tuple[dict[Mode, Score], dict[Mode, float]]:
        """Return the error rates, and the loss per token where it is defined."""
        references = [example.utterance.text for example in self.data.dev]
        scores, losses = {}, {}
        for mode in self.job.architecture.modes:
            rows = self._run(assess_all, self.data.dev, mode)
            scores[mode] = score(
                references, [row.hypothesis for row in rows], self.model.scores_mixed
            )
            if (loss := mean_loss(rows)) is not None:
                losses[mode] = loss
        return scores, losses

    def decode(self, examples: Sequence[Example], mode: Mode) -> list[str]:
        return self._run(decode_all, examples, mode)

    def _run(
        self,
        work: Callable[[Recognizer, Sequence[Example], float], list[Result]],
        examples: Sequence[Example],
        mode: Mode,
    ) -> list[Result]:
        """Run `work` on the model in `mode`: always in float32, as a saved model is run."""
        model = self.model.eval() if mode == "full" else self.model.in_mode(mode)
        seconds = self.recipe.batch_seconds / self.updater.micro_batches / self.processes.size
        if model.device.type == "cuda" and self.updater.micro_batches == 1:
            seconds = max(seconds, _GPU_SCORING_SECONDS)
        return self._map_shards(lambda rows: work(model, rows, seconds), examples)

    def outcome(self) -> Outcome:
        return Outcome(curve=tuple(self.curve))

    def conclude(self, folder: Path) -> Outcome:
        """Score and save the model. A job that takes part in a search never sees test data."""
        job, data, spec = self.job, self.data, self.job.architecture
        tests = data.tests if job.purpose in ("train", "confirmation", "ablation") else {}
        splits = {"dev": data.dev} | {f"test/{name}": rows for name, rows in tests.items()}
        found = score_splits(splits, spec.modes, self.decode, self.model.scores_mixed)
        if self.processes.is_leader:
            write_text(folder / HYPOTHESES, found.hypotheses)
            save_model(self.model, folder, normalize_text=data.normalize_text)
        last = self.curve[-1] if self.curve else None
        is_replicate = job.purpose in ("confirmation", "ablation")
        dev, dev_loss = (last.dev, last.dev_loss) if last else self.score_dev()
        return Outcome(
            curve=tuple(self.curve),
            final=DevScores(dev=dev, dev_loss=dev_loss),
            tests={name: found.scores[f"test/{name}"][spec.mode] for name in tests},
            counts=found.counts if is_replicate or job.recipe.is_cut else {},
        )
