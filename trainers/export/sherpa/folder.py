"""Writing the graphs, the tokens and a script that loads them."""

from pathlib import Path

from trainers.data.tokens import BLANK
from trainers.export.sherpa.fit import check_fit
from trainers.export.sherpa.graphs import outputs_per_frame, sherpa_graphs
from trainers.export.source import ExportSource
from trainers.export.tracing import Form, save_graph
from trainers.models.recognizer import Recognizer
from trainers.models.sessions import require_onnx

_STEP_SECONDS = 0.04  # What sherpa-onnx takes a step of decoding to last, whatever the model.
_SCRIPT = '''\
"""Transcribe mono audio files with sherpa-onnx: python transcribe.py AUDIO..."""

import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import sherpa_onnx
import soundfile

here = Path(__file__).parent
recognizer = sherpa_onnx.{loader}(
{arguments})


def transcribe(samples, rate):
    stream = recognizer.create_stream()
    stream.accept_waveform(rate, samples)
{decode}


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(transcribe(*soundfile.read(name, dtype="float32")).strip())
'''
_OFFLINE = """\
    recognizer.decode_stream(stream)
    return stream.result.text"""
_ONLINE = """\
    stream.accept_waveform(rate, [0.0] * int({tail:g} * rate))  # Only whole chunks are decoded.
    stream.input_finished()
    while recognizer.is_ready(stream):
        recognizer.decode_stream(stream)
    return recognizer.get_result(stream)"""


def _token_lines(model: Recognizer) -> str:
    """Write a symbol and its id on each line. A space is `▁`, as in SentencePiece."""
    lines = []
    for index, symbol in enumerate(model.tokens.symbols):
        # Only a leading mark is read as a space, and any other space would end the symbol.
        written = "▁" * symbol.startswith(" ") + "_".join(symbol.split())
        lines.append(f"{'<blk>' if index == BLANK else written or f'<{index}>'} {index}\n")
    return "".join(lines)


def _loader(model: Recognizer, streaming: bool) -> str:
    recognizer = "OnlineRecognizer" if streaming else "OfflineRecognizer"
    if model.head.spec.kind == "transducer":
        return f"{recognizer}.from_transducer"
    if model.architecture.frontend.is_waveform:
        return f"{recognizer}.from_omnilingual_asr_ctc"
    return f"{recognizer}.from_zipformer{'2' * streaming}_ctc"


def write_sherpa(source: ExportSource, out: Path, form: Form, *, streaming: bool) -> list[str]:
    """Write the folder `out`, and return notes for the user."""
    require_onnx("export to sherpa")
    check_fit(source, streaming=streaming)
    model, spec = source.recognizer, source.architecture
    assert model
    parts, loader = sherpa_graphs(model, streaming=streaming), _loader(model, streaming)
    out.mkdir()
    shared = {"model_type": "zipformer2" + "_ctc" * ("model" in parts), "comment": spec.name}
    for name, (graph, metadata) in parts.items():
        save_graph(source, graph, out / f"{name}.onnx", form, **shared, **metadata)
    (out / "tokens.txt").write_text(_token_lines(model), encoding="utf-8")
    arguments = {name: f'str(here / "{name}.onnx")' for name in parts}
    arguments["tokens"] = 'str(here / "tokens.txt")'
    if not (frontend := spec.frontend).is_waveform:
        arguments |= {"sample_rate": str(frontend.sample_rate), "feature_dim": str(frontend.size)}
    tail = round((spec.chunk_frames or 0) / spec.frames_per_second + 0.05, 2)
    script = _SCRIPT.format(
        loader=loader,
        arguments="".join(f"    {name}={value},\n" for name, value in arguments.items()),
        decode=_ONLINE.format(tail=tail) if streaming else _OFFLINE,
    )
    (out / "transcribe.py").write_text(script, encoding="utf-8")
    notes = [f"Load it with sherpa_onnx.{loader}, as transcribe.py does."]
    if streaming:
        notes.append(f"It decodes whole chunks only, so end the audio with {tail:g} s of silence.")
    step = 0.02 if frontend.is_waveform else _STEP_SECONDS
    if (stretch := round(step * spec.frames_per_second * outputs_per_frame(model), 3)) != 1:
        notes.append(
            f"Its timestamps, and the silence that ends an utterance, read {stretch:g} times their "
            "true length, since sherpa-onnx assumes one rate of steps for all models of a type."
        )
    if spec.chunk_frames and not streaming:
        notes.append("This is for whole utterances. --streaming writes the streaming model.")
    return notes
