"""Which models sherpa-onnx can run. It computes their features itself."""

from collections.abc import Iterator

from branchsweep_base.errors import InputError
from search_space.specs.architecture import Architecture
from search_space.specs.frontend import SherpaFbank, Waveform
from trainers.export.source import ExportSource


def check_fit(source: ExportSource, *, streaming: bool) -> None:
    """Raise InputError with every reason why sherpa-onnx cannot run this model."""
    if causes := list(_misfits(source, streaming)):
        listed = "".join(f"\n  {cause}" for cause in causes)
        raise InputError(
            f"sherpa-onnx cannot run {source.architecture.name}:{listed}\n`branchsweep init --for "
            "sherpa` writes a sweep in which every model fits."
        )


def _misfits(source: ExportSource, streaming: bool) -> Iterator[str]:
    spec = source.architecture
    if not spec.head or not source.recognizer:
        yield "head: it needs a trained model with a head and its tokens"
    elif spec.head.kind not in ("ctc", "transducer"):
        yield f"head: it has no model type for our {spec.head.kind} head. Use ctc or transducer."
    yield from _frontend_misfits(spec, streaming)
    if streaming and not spec.chunk_frames:
        yield "chunk_frames: a model needs it to stream"


def _frontend_misfits(spec: Architecture, streaming: bool) -> Iterator[str]:
    frontend = spec.frontend
    if isinstance(frontend, Waveform):
        if frontend != Waveform():
            yield "frontend: it passes a waveform only at 16000 Hz, normalised by utterance"
        if streaming or (spec.head and spec.head.kind == "transducer"):
            yield "frontend: it passes the waveform only to a CTC model of whole utterances"
        return
    if not isinstance(frontend, SherpaFbank):
        yield f"frontend: it cannot compute {frontend.kind}. Train with the kind sherpa."
        return
    window = int(frontend.sample_rate * 0.025)
    fixed = {
        "window_samples": window,
        "hop_samples": int(frontend.sample_rate * 0.01),
        "fft_samples": 1 << (window - 1).bit_length(),
        "min_hz": 20,
    }
    for key, value in fixed.items():
        if getattr(frontend, key) != value:
            yield f"frontend.{key}: it always has {value}, and the model {getattr(frontend, key):g}"
    if frontend.top_hz != (top := frontend.sample_rate / 2 - 400):
        yield f"frontend.max_hz: it always has {top:g}, and the model {frontend.top_hz:g}"
