"""Greedy transcription with an `onnx` or `torch` export, and without Branchsweep.

python transcribe_exported.py model.onnx AUDIO...
"""

import json
import os
import sys
from itertools import groupby
from pathlib import Path

import numpy as np

BLANK = 0


def load_graph(path):
    """A function from arrays to a list of arrays."""
    if path.suffix == ".pt2":
        import torch

        module = torch.export.load(path).module().requires_grad_(False)
        return lambda *inputs: [one.numpy() for one in module(*map(torch.from_numpy, inputs))]
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    names = [one.name for one in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))


class Transcriber:
    def __init__(self, path):
        path = Path(path)
        self.settings = settings = json.loads(Path(f"{path}.json").read_bytes())
        if settings["tokens"] is None:
            raise ValueError(f"{path} has no trained head")
        self.head, self.pieces = settings["architecture"]["head"], None
        files = {part: graph["file"] for part, graph in settings["graphs"].items()}
        self.graphs = {part: load_graph(path.with_name(file)) for part, file in files.items()}
        if settings["sentencepiece"]:
            from sentencepiece import SentencePieceProcessor

            self.pieces = SentencePieceProcessor(str(path.with_name(settings["sentencepiece"])))

    def __call__(self, utterances):
        """Transcribe a batch: arrays of samples between -1 and 1, at the model's rate."""
        lengths = np.array([len(samples) for samples in utterances], dtype=np.int64)
        padded = [np.pad(samples, (0, lengths.max() - len(samples))) for samples in utterances]
        outputs = self.graphs["model"](np.stack(padded).astype(np.float32), lengths)
        search = getattr(self, self.head["kind"])
        return [
            self.text(search(log_probs[:count], frames[:length]))
            for log_probs, count, frames, length in zip(*outputs, strict=True)
        ]

    def text(self, ids):
        if self.pieces:
            return " ".join(self.pieces.decode([int(token) - 1 for token in ids]).split())
        return " ".join("".join(self.settings["tokens"][token] for token in ids).split())

    def classifier(self, log_probs, frames):
        return [log_probs[0].argmax() + 1]

    def ctc(self, log_probs, frames):
        return [token for token, _ in groupby(log_probs.argmax(axis=-1)) if token != BLANK]

    def transducer(self, log_probs, frames):
        context = self.head["decoder"]["context"]
        said = [BLANK] * context
        for frame in frames:
            for _ in range(self.settings["max_tokens_per_frame"]):
                (scores,) = self.graphs["joiner"](frame[None], np.array([said[-context:]]))
                if (token := scores.argmax()) == BLANK:
                    break
                said.append(token)
        return said[context:]

    def attention(self, log_probs, frames):
        """Each token is chosen by the decoder and by CTC's prefix probability together."""
        weight, said = self.head["decoder"]["ctc_weight"], [BLANK]
        log_probs = log_probs.astype(np.float64)
        # The log-chance that the first t outputs spell what was said, by what they end on.
        on_blank = np.concatenate([[0], log_probs[:, BLANK].cumsum()])
        on_token = np.full_like(on_blank, -np.inf)
        while len(frames):
            either = np.logaddexp(on_blank, on_token)
            ready = np.repeat(either[:-1, None], log_probs.shape[1], axis=1)
            ready[:, said[-1]] = on_blank[:-1]  # A repeat needs a blank between.
            prefixes = np.logaddexp.reduce(ready + log_probs)
            prefixes[BLANK] = either[-1]
            inputs = frames[None], np.array([len(frames)]), np.array([said])
            scores = weight * prefixes + (1 - weight) * self.graphs["decoder"](*inputs)[0][0]
            if (token := scores.argmax()) == BLANK:
                break
            said.append(token)
            on_blank[0] = on_token[0] = -np.inf
            for step, row in enumerate(log_probs):
                on_token[step + 1] = np.logaddexp(on_token[step], ready[step, token]) + row[token]
                on_blank[step + 1] = np.logaddexp(on_blank[step], on_token[step]) + row[BLANK]
        return said[1:]


if __name__ == "__main__":
    import soundfile

    transcriber = Transcriber(sys.argv[1])
    for name in sys.argv[2:]:
        samples, rate = soundfile.read(name, dtype="float32")
        if rate != transcriber.settings["sample_rate"] or samples.ndim > 1:
            sys.exit(f"{name}: expected mono audio at {transcriber.settings['sample_rate']} Hz")
        print(*transcriber([samples]))
