"""Synthesise a keyword set with espeak-ng: python scripts/make_keyword_corpus.py OUT

The speech is synthetic, in the demo's voices. The layout is that of Speech Commands.
"""

import argparse
import random
from pathlib import Path

import soundfile
from make_demo_corpus import SAMPLE_RATE, VARIANTS, speak, voices

KEYWORDS = ["yes", "no", "up", "down", "left", "right", "on", "off", "stop", "go"]
LISTS = {"dev": "validation_list.txt", "test": "testing_list.txt"}
TAKES = 3


def make_corpus(folder: Path) -> None:
    rng = random.Random(0)
    for word in KEYWORDS:
        (folder / word).mkdir(parents=True, exist_ok=True)
    for split in VARIANTS:
        names = []
        for voice, speaker in voices(split):
            for word in KEYWORDS:
                for take in range(TAKES):
                    names.append(f"{word}/{speaker.lower()}_nohash_{take}.wav")
                    soundfile.write(folder / names[-1], speak(word, voice, rng), SAMPLE_RATE)
        if split in LISTS:
            (folder / LISTS[split]).write_text("".join(f"{name}\n" for name in names))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    make_corpus(parser.parse_args().out)
