"""Timing a model on its target, from audio to tokens."""

import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from joblib import Parallel, delayed
from torch import Tensor

from search_space.specs.architecture import Architecture
from search_space.specs.head import Head
from trainers.data.features import compute_features
from trainers.data.parallel import Progress
from trainers.export.graphs import decoder_graphs
from trainers.export.programs import write_graphs
from trainers.export.source import ExportSource
from trainers.machine.cores import usable_cores
from trainers.machine.target import Target
from trainers.machine.threads import using_threads
from trainers.models.exported import ExportedGraphs
from trainers.models.sessions import Run, require_onnx
from trainers.models.stream import FrameStream

_ROUNDS = 3
_MOST_WORKERS = 8  # Each takes about a gigabyte.
_PASSES = 4  # In each round. The first warms up.


class Served(NamedTuple):
    """A model in a runtime. `chunks` yields each chunk's log-probabilities, if any, and frames."""

    architecture: Architecture
    chunks: Callable[[Tensor], Iterator[Sequence[Tensor]]]
    decoders: Mapping[str, Run]


def served_by_torch(source: ExportSource, device: torch.device) -> Served:
    spec, (model, head) = source.architecture, source.modules()
    model, head = model.to(device), head and head.to(device)

    def encode(samples: Tensor) -> Iterator[Tensor]:
        if not spec.chunk_frames:
            features = compute_features(samples, spec.frontend).to(device)
            yield model.encode(features[None], torch.tensor([len(features)]))[0][0]
            return
        stream = FrameStream(model.normalizer, model.encoder)
        for piece in samples.split(spec.chunk_frames * spec.frame_samples):
            yield stream(piece, last=False)
        yield stream(samples[:0], last=True)

    def chunks(samples: Tensor) -> Iterator[Sequence[Tensor]]:
        for frames in filter(len, encode(samples)):
            lengths = torch.tensor([len(frames)], device=device)
            yield [head(frames[None], lengths)[0][0], frames] if head else [frames]

    decoders = {part: graph.module for part, graph in decoder_graphs(head, spec.width).items()}
    return Served(spec, chunks, decoders)


def served_from_file(path: Path, device: torch.device) -> Served:
    graphs = ExportedGraphs(path, device)
    chunks = graphs.by_chunk if graphs.chunks else lambda samples: iter([graphs(samples)])
    return Served(graphs.architecture, chunks, graphs.run)


def export_for(source: ExportSource, target: Target, folder: Path) -> Path:
    """Write the export that a target would run: by chunk, if the model streams."""
    path, streams = folder / "model.onnx", bool(source.architecture.chunk_frames)
    folder.mkdir(exist_ok=True)
    write_graphs(source, path, "int8" if target.precision == "int8" else "onnx", streaming=streams)
    return path


def _export_all(
    sources: Sequence[ExportSource], target: Target, folder: Path, progress: Progress
) -> list[Path]:
    """Export on several cores, unless a block is a plugin's, which other processes lack."""
    require_onnx("timing onnxruntime")
    is_portable = not any(source.user_block_names for source in sources)
    workers = min(usable_cores(), len(sources), _MOST_WORKERS) if is_portable else 1
    jobs = (delayed(export_for)(one, target, folder / str(i)) for i, one in enumerate(sources))
    files = []
    progress(0, len(sources))
    for file in Parallel(max(1, workers), return_as="generator")(jobs):
        files.append(file)
        progress(len(files), len(sources))
    return files


def _decode(
    head: Head, decoders: Mapping[str, Run], outputs: Sequence[Tensor], seconds: float
) -> None:
    """Take greedy decoding's steps for a transcript of `tokens_per_second`, whatever it hears."""
    log_probs, frames = outputs
    if not head.decoder:
        log_probs.argmax(dim=-1).unique_consecutive().tolist()
        return
    count = round(head.decoder.tokens_per_second * seconds)
    said = torch.zeros(
        1, max(count + 1, head.decoder.context), dtype=torch.long, device=frames.device
    )
    if head.kind == "transducer":
        for frame in (*frames, *frames[:1].expand(count if len(frames) else 0, -1)):
            decoders["joiner"](frame[None], said[:, : head.decoder.context])[0].argmax().item()
    else:
        lengths = torch.tensor([len(frames)], device=frames.device)
        for size in range(1, count + 2):
            decoders["decoder"](frames[None], lengths, said[:, :size])[0].argmax().item()


@torch.no_grad()
def chunk_seconds(
    served: Served, seconds: float, passes: int = _PASSES, least_seconds: float = 0
) -> list[float]:
    """Return the time of each chunk in the quickest pass over this much noise.

    A model that does not stream has one chunk. More passes follow until `least_seconds` are spent.
    """
    spec, generator = served.architecture, torch.Generator().manual_seed(0)
    samples = 0.1 * torch.randn(round(seconds * spec.frontend.sample_rate), generator=generator)

    def one_pass() -> Iterator[float]:
        started = time.perf_counter()
        for outputs in served.chunks(samples):
            if spec.head:
                heard = min(seconds, len(outputs[-1]) / spec.frames_per_second)
                _decode(spec.head, served.decoders, outputs, heard)
            outputs[-1][:1, :1].tolist()  # Reading a value waits for a GPU.
            yield time.perf_counter() - started
            started = time.perf_counter()

    timed, end = list[list[float]](), time.perf_counter() + least_seconds
    while len(timed) < passes or time.perf_counter() < end:
        timed.append(list(one_pass()))
    return min(timed, key=sum)


def real_time_factors(
    target: Target,
    architectures: Sequence[Architecture],
    seconds: float,
    device: torch.device,
    progress: Progress = lambda done, total: None,
) -> list[float]:
    """Return each architecture's seconds of compute for a second of audio, with random weights.

    The models take turns, and each keeps its quickest pass, so that a brief load on the machine
    harms none.
    """
    distinct = list(dict.fromkeys(architectures))
    sources = list(map(ExportSource, distinct))
    with tempfile.TemporaryDirectory() as scratch:
        exports = target.runtime == "onnxruntime"
        files = _export_all(sources, target, Path(scratch), progress) if exports else []

        def once(index: int) -> float:
            if files:
                return sum(chunk_seconds(served_from_file(files[index], device), seconds))
            return sum(chunk_seconds(served_by_torch(sources[index], device), seconds))

        with using_threads(target.threads):
            rounds = [list(map(once, range(len(sources)))) for _ in range(_ROUNDS)]
    quickest = dict(zip(distinct, map(min, zip(*rounds, strict=True)), strict=True))
    return [quickest[spec] / seconds for spec in architectures]
