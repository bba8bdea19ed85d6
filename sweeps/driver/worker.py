"""What runs in a Ray worker."""

import sys
import traceback
from pathlib import Path
from typing import Any

import torch
from ray import cloudpickle, tune

from search_space.plugins.registry import REGISTRATIONS, register_block
from search_space.storage import write_text
from sweeps.placement import Placement
from trainers.data.dataset import Dataset
from trainers.training.devices import keep_freed_memory
from trainers.training.job import Job, Outcome
from trainers.training.run import run_job


def pack_blocks() -> bytes:
    """The user's blocks with their code, since a worker cannot import a plugin or a notebook."""
    defined = [part for one in REGISTRATIONS.values() for part in (one.module, one.cost) if part]
    names = {getattr(part, "__module__", "") for part in defined}
    modules = [sys.modules[name] for name in names & sys.modules.keys()]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(list(REGISTRATIONS.values()))
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def run_trial(config: dict[str, Any], data: Dataset, placement: Placement, blocks: bytes) -> None:
    """Run one job, and publish its outcome in its folder even if it fails."""
    folder = Path(config["folder"])
    torch.set_num_threads(placement.threads)
    keep_freed_memory()
    try:
        for block in cloudpickle.loads(blocks):
            register_block(**vars(block))
        run_job(
            Job.model_validate_json(config["job"]),
            data,
            folder,
            torch.device(placement.device),
            lambda curve: tune.report({"progress": Outcome(curve=tuple(curve)).model_dump_json()}),
        )
    except OSError as error:
        # A full disk or a lost cache would fail every trial alike, and is no verdict on this one.
        tune.report({"halt": str(error)})
    except Exception as error:
        write_text(folder / "traceback.txt", traceback.format_exc())
        Outcome(error=f"{type(error).__name__}: {error}").publish(folder)
    finally:
        torch.cuda.empty_cache()  # Other workers share the GPU.
