"""An exported file as a recogniser, so that users score what they ship."""

import json
import os
from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from branchsweep_base.errors import InputError
from search_space.specs.files import load_architecture
from search_space.specs.head import Head
from trainers.data.pieces import Pieces
from trainers.data.text import FIRST_RULES, TextRules
from trainers.data.tokens import Tokens, Words
from trainers.models.folder import load_model
from trainers.models.heads.classifier import ClassifierHead
from trainers.models.heads.ctc import CtcHead
from trainers.models.heads.prefix_search import prefix_search
from trainers.models.heads.transducer import TransducerHead
from trainers.models.recognizer import Recognizer
from trainers.models.sessions import Run, open_onnx, open_program
from trainers.models.transcriber import Transcriber

FORMAT = 1
_CPU = torch.device("cpu")


def is_export(path: str | os.PathLike[str]) -> bool:
    path = Path(path)
    return path.suffix in (".onnx", ".pt2") or (path.is_file() and Path(f"{path}.json").is_file())


class ExportedGraphs:
    """The graphs of an `onnx` or `torch` export, with its settings."""

    def __init__(self, path: Path, device: torch.device = _CPU) -> None:
        self.settings = settings = read_export_settings(path)
        self.architecture = load_architecture(settings["architecture"])
        self.chunks: dict[str, Any] | None = settings.get("streaming")
        main = "chunk" if self.chunks else "model"
        files = {part: path.with_name(one["file"]) for part, one in settings["graphs"].items()}
        self.files = files | {main: path}  # It may have been renamed, along with its settings.
        if settings["graphs"][main]["inputs"][0] != "samples":
            raise InputError(f"{path}: takes features. Export it again without --encoder-only.")
        if settings["runtime"] == "torch" and device.type != "cpu":
            raise InputError(f"{path}: was traced for the CPU. Use the model folder on a GPU.")
        self.run: dict[str, Run] = {
            part: open_program(file) if settings["runtime"] == "torch" else open_onnx(file, device)
            for part, file in self.files.items()
        }

    def by_chunk(self, samples: Tensor) -> Iterator[list[Tensor]]:
        """Yield a streaming graph's outputs for each chunk, without their lengths and padding."""
        assert self.chunks
        size, shift = self.chunks["size"], self.chunks["shift"]
        caches = [torch.zeros(1, *shape) for shape in self.chunks["caches"].values()]
        for index in count():
            piece = samples[index * shift : index * shift + size]
            place = torch.tensor([len(samples) - index * shift]), torch.tensor([index])
            outputs = self.run["chunk"](F.pad(piece, (0, size - len(piece)))[None], *place, *caches)
            own = len(outputs) - len(caches)
            caches = list(outputs[own:])
            yield (found := _unpadded(outputs[:own]))
            if len(found[-1]) < self.chunks["frames"]:
                return

    def __call__(self, samples: Tensor) -> list[Tensor]:
        """Return any log-probabilities and the frames, for one utterance."""
        if self.chunks:
            return list(map(torch.cat, zip(*self.by_chunk(samples), strict=True)))
        padded = F.pad(samples, (0, max(0, 2 - len(samples))))
        return _unpadded(self.run["model"](padded[None], torch.tensor([len(samples)])))


def _unpadded(outputs: Any) -> list[Tensor]:
    return [one[0, : int(n[0])] for one, n in zip(outputs[::2], outputs[1::2], strict=True)]


def read_export_settings(path: Path) -> dict[str, Any]:
    beside = Path(f"{path}.json")
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if not beside.is_file():
        raise InputError(f"{path}: needs {beside.name}, which `export` wrote beside it")
    try:
        settings = json.loads(beside.read_bytes())
        if settings["format"] > FORMAT:
            raise InputError(f"{path}: written by a newer release. Upgrade Branchsweep.")
        if missing := {"architecture", "graphs", "tokens", "sentencepiece"} - settings.keys():
            raise KeyError(min(missing))
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError) as error:
        raise InputError(f"{beside}: damaged ({error}). Export it again.") from error
    with path.open("rb") as file:  # Early settings do not say. A program is a zip archive.
        runtime = "torch" if file.read(2) == b"PK" else "onnxruntime"
    return {"runtime": runtime, "precision": "float32"} | settings


class _Ctc(CtcHead):
    """A head whose "frames" hold the encoder's, and then the CTC layer's log-probabilities."""

    def __init__(self, spec: Head, width: int, graphs: Mapping[str, Run]) -> None:
        nn.Module.__init__(self)
        self.spec, self.width, self.graphs = spec, width, graphs
        if spec.decoder:
            self.decoder = spec.decoder

    def forward(self, frames: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        times = self.spec.outputs_per_frame
        log_probs = frames[..., self.width :].unflatten(2, (times, self.spec.tokens))
        return log_probs.flatten(1, 2), lengths * times


class _Transducer(_Ctc, TransducerHead):
    def hidden(self, frames: Tensor) -> Tensor:  # type: ignore[override]
        return frames[..., : self.width]

    def join(self, projected: Tensor, last_tokens: Tensor) -> Tensor:
        rows = (one.flatten(0, -2).contiguous() for one in (projected, last_tokens))
        return self.graphs["joiner"](*rows)[0].view(*last_tokens.shape[:-1], -1)


class _Attention(_Ctc):
    def decode(self, frames: Tensor, lengths: Tensor, beam: int) -> list[list[int]]:
        encoded = [one.repeat_interleave(beam, 0) for one in (frames[..., : self.width], lengths)]
        offsets = torch.arange(len(frames))[:, None] * beam
        said = torch.zeros(len(frames) * beam, 0, dtype=torch.long)

        def next_tokens(parents: Tensor, tokens: Tensor) -> Tensor:
            nonlocal said
            said = torch.cat([said[(offsets + parents).flatten()], tokens.reshape(-1, 1)], dim=1)
            return self.graphs["decoder"](*encoded, said)[0].view(*tokens.shape, -1)

        log_probs, outputs = self(frames, lengths)
        return prefix_search(log_probs, outputs, beam, next_tokens, self.decoder.ctc_weight)


class _Classifier(ClassifierHead):
    """A head whose one "frame" holds the classes' log-probabilities."""

    def __init__(self, spec: Head) -> None:
        nn.Module.__init__(self)
        self.spec = spec

    def forward(self, frames: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return frames, lengths


class ExportedRecognizer(Transcriber):
    """A recogniser that runs an export's graphs, an utterance at a time, under our searches."""

    def __init__(self, path: Path, device: torch.device = _CPU) -> None:
        self.graphs, self.device = ExportedGraphs(path, device), device
        self.architecture, settings = self.graphs.architecture, self.graphs.settings
        spec = self.architecture.head
        if not spec or settings["tokens"] is None:
            raise InputError(f"{path}: has no trained head, so it cannot transcribe")
        whole = tuple(settings.get("whole_symbols", ()))
        if settings["sentencepiece"]:
            self.tokens = Pieces.read(path.with_name(settings["sentencepiece"]), whole)
        else:
            kind = Words if settings.get("token_kind") == Words.kind else Tokens
            self.tokens = kind(tuple(settings["tokens"]), whole)
        self.normalizes_text = settings.get("normalize_text", True)
        self.text_rules = TextRules(**settings["text"]) if "text" in settings else FIRST_RULES
        self.longest_seconds = settings.get("longest_seconds", self.longest_seconds)
        if spec.kind == "classifier":
            self.head = _Classifier(spec)
        else:
            head = {"transducer": _Transducer, "attention": _Attention}.get(spec.kind, _Ctc)
            self.head = head(spec, self.architecture.width, self.graphs.run)

    def frames_of(self, samples: Tensor) -> Tensor:
        log_probs, frames = self.graphs(samples)
        if isinstance(self.head, ClassifierHead):
            return log_probs
        size = self.head.spec.outputs_per_frame * self.head.spec.tokens
        return torch.cat([frames, log_probs.reshape(len(frames), size)], dim=1)


def open_recognizer(
    path: str | os.PathLike[str], device: torch.device
) -> Recognizer | ExportedRecognizer:
    """Load a model folder or an exported file."""
    return (
        ExportedRecognizer(Path(path), device) if is_export(path) else load_model(path).to(device)
    )


def load_export(path: str | os.PathLike[str]) -> ExportedRecognizer:
    """Load an `onnx` or `torch` export onto the CPU. It has a model folder's `transcribe`."""
    return ExportedRecognizer(Path(path))
