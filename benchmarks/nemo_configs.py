"""Whether NeMo builds and trains the exported configs. It needs `nemo_toolkit[asr]`.

python benchmarks/nemo_configs.py
"""

import json
import tempfile
from pathlib import Path

import lightning.pytorch as lightning
import sentencepiece
import soundfile
from nemo.collections.asr import models
from nemo.utils.exp_manager import exp_manager
from omegaconf import OmegaConf

from branchsweep import cost, export_model, load_architecture
from branchsweep.api import DEMO

FAST = {"stem": {"kind": "separable", "rate": 8, "channels": 32}, "final_norm": False}
CASES = {
    "Conformer": {},
    "FastConformer": FAST,
    "conv1d stem": {"stem": {"kind": "conv1d", "rate": 4}},
    "Streaming": FAST | {"chunk_frames": 4, "left_context_frames": 8},
    "Transducer": FAST | {"head": {"kind": "transducer", "tokens": 30}},
}


def write_data(home: Path) -> None:
    """A manifest of a few of the demo's synthetic clips, and a tokenizer."""
    speech = DEMO.parent / "synthetic_speech"
    rows = list(map(json.loads, (speech / "dev.jsonl").read_text().splitlines()))
    texts = iter(row["text"] for row in rows)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=texts, model_prefix=home / "tokenizer", vocab_size=48, minloglevel=2
    )
    (home / "vocab.txt").touch()
    with (home / "clips.jsonl").open("w") as manifest:
        for index, row in enumerate(rows[:4]):
            samples, rate = soundfile.read(speech / row["audio_filepath"])
            start, end = (round(rate * (row["offset"] + s)) for s in (0, row["duration"]))
            soundfile.write(clip := home / f"{index}.wav", samples[start:end], rate)
            print(json.dumps(row | {"audio_filepath": str(clip), "offset": 0}), file=manifest)


def check(name: str, changes: dict, home: Path) -> str:
    spec = load_architecture("conformer_proxy").replace(**changes)
    config = OmegaConf.load(export_model(spec, "nemo", home / f"{name}.yaml").out)
    config.model.tokenizer.dir, config.exp_manager.exp_dir = str(home), str(home)
    for part in config.model.train_ds, config.model.validation_ds:
        part.manifest_filepath = str(home / "clips.jsonl")
    trainer = lightning.Trainer(**{**config.trainer, "max_epochs": 2}, enable_progress_bar=False)
    exp_manager(trainer, config.exp_manager)
    kind = models.EncDecHybridRNNTCTCBPEModel if spec.head else models.EncDecCTCModelBPE
    trainer.fit(model := kind(config.model, trainer))
    theirs = sum(weight.numel() for weight in model.encoder.parameters())
    steps, loss = trainer.global_step, float(trainer.callback_metrics["train_loss"])
    return f"{name} | {cost(spec).parameters:,} | {theirs:,} | {steps} steps, loss {loss:.1f}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_data(Path(scratch))
        lines = [check(name, changes, Path(scratch)) for name, changes in CASES.items()]
    print("Config | Our encoder's parameters | NeMo's | Trained", *lines, sep="\n")
