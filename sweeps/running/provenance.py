"""What a sweep ran with: libraries, hardware, and each utterance of its data."""

import json
import os
import platform
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil
import torch

from branchsweep_base.storage import digest, no_follow_opener, write_text
from trainers.data.dataset import Dataset, Example
from trainers.machine.cores import usable_cores
from trainers.machine.gpus import list_gpus
from trainers.machine.host import cpu_name
from trainers.machine.libraries import library_versions
from trainers.machine.smi import query_driver

ATTEMPTS = "attempts.jsonl"  # In a job's folder: a line for each time that a worker took it up.
_UTTERANCES = "utterances.json"


def describe_run() -> dict[str, Any]:
    """Describe the driver's host, GPUs and library versions. It does not start CUDA."""
    driver = query_driver()
    return {
        "started": time.time(),
        "host": socket.gethostname(),
        "slurm_job": os.environ.get("SLURM_JOB_ID"),
        "system": platform.platform(),
        "processor": cpu_name(),
        "cores": usable_cores(),
        "memory_bytes": psutil.virtual_memory().total,
        "gpus": [gpu.name for gpu in list_gpus(driver)],
        "gpu_driver": driver.version,
        "cuda": torch.version.cuda,
        "versions": library_versions(),
    }


def record_attempt(folder: Path, device: torch.device) -> None:
    attempt = {
        "started": time.time(),
        "host": socket.gethostname(),
        "process": os.getpid(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else cpu_name(),
        "visible_gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
    }
    with open(folder / ATTEMPTS, "a", opener=no_follow_opener) as file:
        file.write(json.dumps(attempt) + "\n")


def _ids_by_content(data: Dataset) -> dict[str, dict[str, str]]:
    """Return each utterance's id, by split and then by the hash of its content."""
    splits: Mapping[str, Sequence[Example]] = {"train": data.train, "dev": data.dev}
    splits = {**splits, **{f"test.{name}": rows for name, rows in data.tests.items()}}
    return {
        split: {digest(row.content): row.utterance.id for row in rows}
        for split, rows in splits.items()
    }


def record_utterances(folder: Path, data: Dataset) -> None:
    write_text(folder / _UTTERANCES, json.dumps(_ids_by_content(data)))


def changed_utterances(folder: Path, data: Dataset) -> Iterator[str]:
    """Say how each split differs from the recorded one, if the folder has a record."""
    path = folder / _UTTERANCES
    recorded = json.loads(path.read_bytes()) if path.exists() else {}
    for split, now in _ids_by_content(data).items():
        before = recorded.get(split, now)
        gone = {name for content, name in before.items() if content not in now}
        new = {name for content, name in now.items() if content not in before}
        kinds = {"changed": gone & new, "removed": gone - new, "added": new - gone}
        parts = [f"{len(ids):,} {kind} (such as {min(ids)})" for kind, ids in kinds.items() if ids]
        if parts:
            yield f"data.{split}: utterances {', '.join(parts)}"
