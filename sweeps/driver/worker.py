"""What runs in a Ray worker."""

import faulthandler
import math
import socket
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import torch
from ray import tune

from branchsweep_base.storage import no_follow_opener, write_text
from sweeps.config.resources import Resources
from sweeps.driver.messages import (
    Cautioned,
    Declined,
    Halted,
    MachineFailed,
    Message,
    Progressed,
    Started,
    Survived,
    as_result,
)
from sweeps.driver.plugins import unpack_plugins
from sweeps.driver.seating import is_retired, take_slot
from sweeps.ledger.lease import read_note
from sweeps.running.placement import Placement
from sweeps.running.provenance import record_attempt
from trainers.data.dataset import Dataset
from trainers.jobs.control import Paused, RunControl
from trainers.jobs.errors import TRACEBACK, DivergedError
from trainers.jobs.job import Job
from trainers.jobs.outcome import Outcome
from trainers.machine.devices import keep_freed_memory
from trainers.machine.failures import NoGpuError, machine_failure, ran_out_of_memory
from trainers.machine.kernel import describe_gpu
from trainers.machine.threads import using_threads
from trainers.trials.runner import run_job

STACK = "stack.txt"  # In a job's folder, while it runs. The watchdog fills it if the job hangs.
_POLL_SECONDS = 0.25
_RETIRED_POLL_SECONDS = 1


@dataclass(frozen=True)
class WorkerContext:
    """What all of a run's jobs share."""

    data: Dataset
    placement: Placement
    resources: Resources
    plugins: bytes  # From `pack_plugins`.
    lease: Path  # The driver's note.
    token: str
    retired: Path  # The driver's list of retired slots.

    def should_stop(self) -> bool:
        """Whether the driver is closing, or has been replaced."""
        note = read_note(self.lease)
        return bool(note) and (note["closing"] or note["token"] != self.token)


def _send(message: Message) -> None:
    tune.report(as_result(message))


class _Heartbeat:
    """A check at each batch, which resets the watchdog and returns whether to stop.

    The watchdog is a thread in C, so it also ends a worker that hangs with Python's lock held.
    """

    def __init__(self, context: WorkerContext, stack: IO[str]) -> None:
        self.context, self.stack, self._polled = context, stack, -math.inf

    def __call__(self) -> bool:
        if time.monotonic() - self._polled < _POLL_SECONDS:
            return False
        self._polled, context = time.monotonic(), self.context
        faulthandler.dump_traceback_later(
            context.resources.hang_timeout, file=self.stack, exit=True
        )
        return context.should_stop()


@contextmanager
def _watchdog(context: WorkerContext, folder: Path) -> Iterator[_Heartbeat]:
    if not context.lease.exists():
        raise OSError(f"node {socket.gethostname()} cannot see {context.lease.parent}")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with open(folder / STACK, "w", opener=no_follow_opener) as stack:
            yield _Heartbeat(context, stack)
    finally:
        faulthandler.cancel_dump_traceback_later()
        (folder / STACK).unlink(missing_ok=True)


def _device(context: WorkerContext) -> torch.device:
    if not context.placement.gpus:
        return torch.device("cpu")
    if not (problem := describe_gpu(0).get("problem")):
        return torch.device("cuda")
    # A cluster may state GPUs that it does not have.
    is_logical = context.resources.ray_address and not torch.cuda.device_count()
    if not is_logical or context.resources.wanted_device != "auto":
        raise NoGpuError(problem)
    where = socket.gethostname()
    _send(Cautioned(f"torch sees no GPU on {where}, so its trials run on the CPU"))
    return torch.device("cpu")


def _train(job: str, folder: Path, context: WorkerContext) -> None:
    with _watchdog(context, folder) as heartbeat:
        if heartbeat():
            return
        device = _device(context)
        record_attempt(folder, device)
        unpack_plugins(context.plugins)
        run_job(
            Job.model_validate_json(job),
            context.data,
            folder,
            device,
            lambda curve: _send(Progressed(tuple(curve))),
            RunControl(
                context.resources.checkpoint_every,
                heartbeat,
                lambda damage: _send(Survived(damage)),
            ),
            cuda_graphs=context.resources.cuda_graphs,
        )


def _report_error(error: Exception, folder: Path, context: WorkerContext) -> None:
    """Publish a model's failure as its outcome. Tell the driver of a machine's."""
    write_text(folder / TRACEBACK, traceback.format_exc())
    if failure := machine_failure(error, torch.device("cuda" if context.placement.gpus else "cpu")):
        return _send(MachineFailed(failure))
    text = f"{type(error).__name__}: {error}"
    if ran_out_of_memory(error):
        text = f"out of memory. Lower train.batch_seconds, or limit the models' size. {text}"
    return Outcome(error=text).publish(folder)


def run_trial(config: dict[str, Any], context: WorkerContext) -> None:
    """Run one job, and publish its outcome in its folder unless the machine fails it."""
    folder, slot = Path(config["folder"]), take_slot(context.placement)
    if is_retired(context.retired, slot):
        _send(Declined())
        while is_retired(context.retired, slot) and not context.should_stop():
            time.sleep(_RETIRED_POLL_SECONDS)
        return
    _send(Started(slot))
    keep_freed_memory()
    try:
        try:
            with suppress(Paused), using_threads(context.placement.threads):
                _train(config["job"], folder, context)
        except Exception as error:
            if isinstance(error, OSError) and not ran_out_of_memory(error):
                raise
            _report_error(error, folder, context)
            if not isinstance(error, DivergedError):
                # Tune then replaces this worker, whose memory or CUDA context may be spoilt.
                raise RuntimeError("the trial failed") from None
    except OSError as error:
        # A full disk or a lost cache would fail every trial alike, and is no verdict on this one.
        _send(Halted(str(error)))
    torch.cuda.empty_cache()  # Other workers share the GPU.
