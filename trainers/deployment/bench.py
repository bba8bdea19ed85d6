"""Measuring one model's speed, memory and size on this machine."""

import os
import statistics
import tempfile
from collections.abc import Sequence
from concurrent.futures import wait
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil
import torch
from joblib.externals.loky import ProcessPoolExecutor

from branchsweep_base.document import Document
from branchsweep_base.errors import InputError
from branchsweep_base.plugins import load_plugin
from search_space.cost import DEFAULT_SECONDS, cost
from search_space.specs.files import ArchitectureSource, load_architecture
from trainers.deployment.timing import chunk_seconds, export_for, served_by_torch, served_from_file
from trainers.export.source import ExportSource
from trainers.machine.devices import choose_device, describe_processor
from trainers.machine.target import Target
from trainers.machine.threads import using_threads
from trainers.models.exported import is_export, read_export_settings

_PASSES, _LEAST_SECONDS = 8, 3.0  # A brief load on the machine must not cover every pass.
_POLL_SECONDS = 0.002


def bench(
    model: ArchitectureSource,
    *,
    runtime: str | None = None,
    precision: str | None = None,
    threads: int = 1,
    device: str = "cpu",
    seconds: float = DEFAULT_SECONDS,
    plugins: Sequence[str | os.PathLike[str]] = (),
) -> dict[str, Any]:
    """Time a model folder, an architecture or an exported file, from audio to tokens.

    A file runs as it is. Anything else runs in eager torch, unless `runtime` or `precision` asks
    for an export. `peak_mb` is what loading and running it adds to a fresh process.
    """
    files = tuple(Path(one).resolve() for one in plugins)
    for plugin in files:
        load_plugin(plugin)
    given = {"runtime": runtime, "precision": precision}
    path = Path(model) if isinstance(model, str | os.PathLike) and is_export(model) else None
    own = {"runtime": "onnxruntime" if precision == "int8" else "torch", "precision": "float32"}
    if path:
        settings = read_export_settings(path)
        own, spec = (
            {key: settings[key] for key in given},
            load_architecture(settings["architecture"]),
        )
        for key, value in given.items():
            if value not in (None, own[key]):
                raise InputError(f"--{key}: {path} is for {own[key]}. Name its model folder.")
    else:
        source = ExportSource.open(model, files, encoder_only=False)
        spec = source.architecture
    keys = own | {key: value for key, value in given.items() if value}
    target = Document("bench", keys | {"threads": threads, "device": device}).validate(Target)
    counted, chosen = cost(spec, seconds), choose_device(target.device)
    with tempfile.TemporaryDirectory() as scratch:
        if not path and target.runtime == "onnxruntime":
            path = export_for(source, target, Path(scratch))
        size = 4 * counted.total_parameters
        if path:
            names = (one["file"] for one in [*read_export_settings(path)["graphs"].values()][1:])
            size = sum(file.stat().st_size for file in (path, *map(path.with_name, names)))
        how = path or source.folder or spec, target, chosen, seconds
        peak, (times, _) = _peak_bytes(files, *how), _run(*how, _PASSES, _LEAST_SECONDS)
    chunks = [1000 * one for one in times] if len(times) > 1 else []
    return {
        **{"id": spec.id, "name": spec.name, "mode": spec.mode, **target.model_dump()},
        "source": f"measured on {target.describe(describe_processor(chosen))}",
        "head": spec.head and spec.head.kind,
        "audio_seconds": seconds,
        "rtf": sum(times) / seconds,
        "chunk_audio_ms": 1000 * (spec.chunk_frames or 0) / spec.frames_per_second or None,
        "chunk_ms": statistics.median(chunks) if chunks else None,
        "slowest_chunk_ms": max(chunks, default=None),
        "peak_mb": peak / 1e6,
        "file_mb": size / 1e6,
    }


def _peak_bytes(plugins: Sequence[Path], model: Any, target: Target, *how: Any) -> int:
    """Run a model in a fresh process, since our own heap would hide some of its bytes by reuse."""
    with ProcessPoolExecutor(1) as pool:
        process = psutil.Process(pool.submit(_prepare, plugins, target).result())
        before = peak = process.memory_info().rss
        loaded = pool.submit(_run, model, target, *how, 2)
        while not wait([loaded], _POLL_SECONDS).done:
            peak = max(peak, process.memory_info().rss)
        return peak - before + loaded.result()[1]


def _prepare(plugins: Sequence[Path], target: Target) -> int:
    for plugin in plugins:
        load_plugin(plugin)
    if target.runtime == "onnxruntime" and find_spec("onnxruntime"):
        import onnxruntime  # noqa: F401
    return os.getpid()


def _run(
    model: Any, target: Target, device: torch.device, seconds: float, passes: int, least: float = 0
) -> tuple[list[float], int]:
    with using_threads(target.threads):
        if isinstance(model, Path) and model.is_file():
            served = served_from_file(model, device)
        else:
            served = served_by_torch(ExportSource.open(model, (), encoder_only=False), device)
        times = chunk_seconds(served, seconds, passes, least)
    return times, torch.cuda.max_memory_allocated(device) if device.type == "cuda" else 0
