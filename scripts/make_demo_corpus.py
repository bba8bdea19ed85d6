"""Synthesise the demo's corpus with espeak-ng: python scripts/make_demo_corpus.py

The speech is synthetic. Each voice is one Opus file, since a file per sentence would spend a
fifth of its bytes on headers. No voice and no sentence is in more than one split.
"""

import argparse
import io
import json
import random
import subprocess
from itertools import cycle
from pathlib import Path

import numpy as np
import soundfile
import torch
from torchaudio.functional import resample

SAMPLE_RATE = 16_000
WORDS = """
zero one two three four five six seven eight nine
red green blue black white left right up down
open close start stop move turn play
door light music window table box
""".split()  # noqa: SIM905
ACCENTS = ["en-us", "en", "en-us-nyc", "en-gb-x-rp"]
VARIANTS = {
    "train": "m1 m2 m3 m5 m6 m7 f1 f2 f3 f5 adam Alex Andy Annie aunty belinda benjamin david "
    "edward john linda max klatt klatt2 klatt3 klatt4 Alicia Diogo Gene Henrique Hugo Jacky Lee "
    "Marco Mario Michael Mike Nguyen antonio boris caleb ed grandma gustave iven miguel norbert "
    "pablo pedro rob sandro shelby victor zac",
    "dev": "m4 f4 michel steph paul Andrea",
    "test": "m8 robert anika travis Denis quincy",
}
SENTENCES_PER_VOICE = {"train": 18, "dev": 20, "test": 15}


def voices(split: str) -> list[tuple[str, str]]:
    """Each as espeak-ng names it, and as a speaker."""
    pairs = zip(cycle(ACCENTS), VARIANTS[split].split())
    return [(f"{accent}+{variant}", f"synthetic-{variant}") for accent, variant in pairs]


def speak(text: str, voice: str, rng: random.Random) -> np.ndarray:
    speed, pitch = str(rng.randint(150, 210)), str(rng.randint(35, 65))
    command = ["espeak-ng", "-z", "-v", voice, "-s", speed, "-p", pitch, "--stdout", text]
    wav = subprocess.run(command, capture_output=True, check=True).stdout
    samples, rate = soundfile.read(io.BytesIO(wav), dtype="float32")
    speech = resample(torch.from_numpy(samples), rate, SAMPLE_RATE).numpy()
    speech *= rng.uniform(0.3, 0.7) / np.abs(speech).max()
    margin = SAMPLE_RATE // 10
    # Whole hundredths of a second keep the manifest's offsets exact.
    speech = np.pad(speech, (margin, margin + -len(speech) % (SAMPLE_RATE // 100)))
    # Digital silence would sit far below anything that a microphone records.
    return speech + np.random.default_rng(rng.getrandbits(32)).normal(0, 0.002, len(speech))


def new_sentence(used: set[str], rng: random.Random) -> str:
    while (sentence := " ".join(rng.sample(WORDS, rng.randint(3, 5)))) in used:
        pass
    used.add(sentence)
    return sentence


def make_corpus(folder: Path) -> None:
    rng = random.Random(0)
    used: set[str] = set()
    (folder / "audio").mkdir(parents=True, exist_ok=True)
    for split in VARIANTS:
        rows = []
        for voice, speaker in voices(split):
            audio, clips, offset = f"audio/{speaker.lower()}.opus", [], 0
            for _ in range(SENTENCES_PER_VOICE[split]):
                text = new_sentence(used, rng)
                clips.append(speak(text, voice, rng))
                span = {"offset": offset / SAMPLE_RATE, "duration": len(clips[-1]) / SAMPLE_RATE}
                rows.append({"audio_filepath": audio, **span, "text": text, "speaker": speaker})
                offset += len(clips[-1])
            soundfile.write(
                folder / audio,
                np.concatenate(clips),
                SAMPLE_RATE,
                format="OGG",
                subtype="OPUS",
                compression_level=0.95,
            )
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    bundled = Path(__file__).parents[1] / "branchsweep" / "demo" / "synthetic_speech"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=bundled)
    make_corpus(parser.parse_args().out)
