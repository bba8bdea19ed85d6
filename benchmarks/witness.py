"""A plugin for kills.py: a block that logs each training step, and takes its time over it."""

import inspect
import os
import time

from torch import Tensor, nn

from branchsweep import Context, register_block

LOG = "BRANCHSWEEP_STEP_LOG"


class Witness(nn.Module):
    def __init__(self, width: int, hidden: int = 8) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width))

    def forward(self, frames: Tensor, context: Context) -> Tensor:
        frame = inspect.currentframe()
        while frame and frame.f_code.co_name != "_train_epoch":
            frame = frame.f_back
        if frame and LOG in os.environ:
            loop = frame.f_locals
            with open(os.environ[LOG], "a") as log:  # noqa: PTH123
                log.write(f"{loop['self'].job.id} {loop['epoch']} {loop['done']} {os.getpid()}\n")
            time.sleep(0.1)
        return frames + self.layers(frames)


register_block("witness", Witness)
