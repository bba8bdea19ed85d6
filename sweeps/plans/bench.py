"""Running models in the driver's own process: timing, measuring, scoring, and a teacher's pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from search_space.cuts.damage import Damage
from search_space.specs.architecture import Architecture, Mode
from search_space.specs.files import load_architecture
from sweeps.config.sweep import SweepConfig
from sweeps.ledger.entries import Entry
from sweeps.running.placement import Placement
from trainers.cutting.scoring import load_cut
from trainers.cutting.study import study_passes
from trainers.data.dataset import Dataset
from trainers.data.parallel import Progress
from trainers.machine.devices import choose_device, keep_freed_memory
from trainers.machine.gpus import Gpu
from trainers.machine.threads import default_threads, using_threads
from trainers.models.folder import load_all_branches
from trainers.models.recognizer import Recognizer
from trainers.scoring.decoding import decode_all
from trainers.scoring.splits import SplitScores, score_splits
from trainers.trials.cuts import ShowProgress, with_parent
from trainers.trials.preparation import teacher_of, with_teacher_frames
from trainers.trials.teacher import Teacher
from trainers.trials.timing import estimate_seconds, scoring_seconds


@dataclass(frozen=True)
class DriverBench:
    config: SweepConfig
    data: Dataset
    placement: Placement
    timer: Gpu | None  # Where costs are measured, if on a GPU.

    @cached_property
    def device(self) -> torch.device:
        """The driver's own training device, which on a cluster may be unlike the workers'."""
        if self.placement.slots:
            return choose_device(f"cuda:{self.placement.slots[0].index}")
        return choose_device("auto" if self.placement.gpus else "cpu")

    def training_seconds(self, architecture: Architecture) -> float:
        """Estimate a whole training's time from a few steps."""
        job, graphs = self.config.job(architecture, "search"), self.config.resources.cuda_graphs
        with using_threads(self.placement.threads):
            return estimate_seconds(job, self.data, self.device, cuda_graphs=graphs)

    def measure(self, cost: str, architectures: Sequence[Architecture]) -> list[float]:
        device = torch.device("cuda", self.timer.index) if self.timer else torch.device("cpu")
        values = self.config.cost_model().measure(cost, architectures, device)
        torch.cuda.empty_cache()  # Trials may share the GPU.
        return values

    def score_on_test(
        self, folder: Path, entry: Entry, modes: Sequence[Mode], names: Sequence[str]
    ) -> SplitScores:
        if entry.is_untrained_cut:
            models = {modes[0]: load_cut(self.data, load_architecture(entry.spec), self.device)}
        else:
            whole = load_all_branches(folder)
            assert isinstance(whole, Recognizer)  # Every trial has a head.
            models = {mode: whole.in_mode(mode).to(self.device) for mode in modes}
        seconds = entry.recipe["batch_seconds"]
        splits = {f"test/{name}": self.data.tests[name] for name in names}
        with using_threads(
            default_threads(self.device) if entry.is_cut else self.placement.threads
        ):
            return score_splits(
                splits,
                modes,
                lambda rows, mode: decode_all(models[mode], rows, seconds),
                models[modes[0]].scores_mixed,
            )

    def study_parent(self, folder: Path, show: ShowProgress) -> tuple[Dataset, Damage]:
        config, device = self.config, self._teacher_device
        assert config.parent
        keep_freed_memory()
        with using_threads(default_threads(device)):
            return with_parent(
                self.data, config.parent, config.data, folder, device, show, heals=config.heals
            )

    @cached_property
    def _parent_seconds(self) -> float:
        """A rough time for the parent's study, and for its pass over the training audio."""
        if not (parent := self.config.parent):
            return 0.0
        device, train = self._teacher_device, self.data.train
        with using_threads(default_threads(device)):
            one_pass = scoring_seconds(parent.uncut, train, device)
        return one_pass * (study_passes(parent, self.data) + self.config.heals)

    @cached_property
    def _teacher(self) -> Teacher | None:
        return teacher_of(self.config.data, self.config.train, self.data)

    @property
    def _teacher_device(self) -> torch.device:
        """The training device, or the CPU if the driver would lock trials out of that GPU."""
        is_exclusive = any(gpu.exclusive for gpu in self.placement.slots[:1])
        return torch.device("cpu") if is_exclusive else self.device

    @cached_property
    def teacher_cost(self) -> dict[str, Any] | None:
        if not self._teacher:
            return None
        with using_threads(default_threads(self._teacher_device)):
            return self._teacher.describe(self._teacher_device)

    @property
    def teacher_seconds(self) -> float:
        """How long a teacher or a parent has to run before the first trial can start."""
        return self.teacher_cost["estimated_seconds"] if self.teacher_cost else self._parent_seconds

    def run_teacher(self, data: Dataset, progress: Progress = lambda done, total: None) -> Dataset:
        """Return the sweep's data, or a part of it, with the frames of any teacher."""
        if not self._teacher:
            return data
        with using_threads(default_threads(self._teacher_device)):
            return with_teacher_frames(data, self._teacher, self._teacher_device, progress)
