"""Pack what `scripts/gpu-checks` needs on a machine with no network into gpu-kit/.

    python scripts/pack_gpu_checks.py [--speech CORPUS] [--python 3.12]

The kit holds wheels for x86-64 Linux of all that the checks need beyond torch, torchaudio and
numpy, and an hour of the corpus with ten minutes of other speakers. Without a corpus, the checks
use the demo's synthetic speech.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile

from trainers.corpora.utterance import RowError, Utterance
from trainers.data.config import DataConfig
from trainers.data.parallel import decode_each
from trainers.data.selection import Findings, read_clips, select_clips
from trainers.data.splits import speaker_of
from trainers.data.store import default_cache_dir

KIT = Path(__file__).resolve().parents[1] / "gpu-kit"
TRAINING = ["jiwer", "joblib", "platformdirs", "psutil", "pydantic", "pyyaml", "safetensors"]
TRAINING += ["moocore", "regex", "sentencepiece", "soundfile", "soxr", "typer"]
CHECKING = ["pytest", "pytest-timeout", "pytest-xdist", "typeguard<4.8"]
PEER = "espnet==202511"  # Its encoders need none of its requirements but typeguard.
PLATFORMS = ["manylinux_2_28_x86_64", "manylinux_2_27_x86_64", "manylinux2014_x86_64"]
SAMPLE_RATE = 16_000


def pack_wheels(folder: Path, python: str) -> None:
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", str(folder)]
    download += ["--only-binary=:all:", f"--python-version={python}"]
    download += [f"--platform={platform}" for platform in PLATFORMS]
    subprocess.run([*download, *TRAINING, *CHECKING], check=True)
    subprocess.run([*download, "--no-deps", PEER], check=True)
    for wheel in folder.glob("numpy-*.whl"):  # The machine's own goes with its torch.
        wheel.unlink()


def pack_speech(folder: Path, corpus: Path) -> None:
    config = DataConfig(train=corpus, max_hours=1, max_dev_hours=1 / 6)
    clips = read_clips(config, default_cache_dir(), lambda done, total: None, Findings())
    folder.mkdir()
    for split, chosen in select_clips(clips, config)[0].items():
        utterances = [clip.utterance for clip in chosen]
        names = {row: f"{split}-{number}.opus" for number, row in enumerate(utterances)}

        def save(row: Utterance, samples: np.ndarray, names: dict = names) -> str:
            soundfile.write(folder / names[row], samples, SAMPLE_RATE, "OPUS", format="OGG")
            fields = {"audio_filepath": names[row], "text": row.text, "speaker": speaker_of(row)}
            return json.dumps(fields) + "\n"

        with (folder / f"{split}.jsonl").open("w") as manifest:
            for _, line in decode_each(utterances, SAMPLE_RATE, save):
                if isinstance(line, RowError):
                    raise line
                manifest.write(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--speech", type=Path, help="a corpus, in any format that a sweep reads")
    parser.add_argument("--python", default="3.12", help="the GPU machine's version")
    options = parser.parse_args()
    if options.speech and not options.speech.exists():
        parser.error(f"{options.speech}: no such file or folder")
    shutil.rmtree(KIT, ignore_errors=True)
    pack_wheels(KIT / "wheels", options.python)
    if options.speech:
        pack_speech(KIT / "speech", options.speech.resolve())
    size = sum(path.stat().st_size for path in KIT.rglob("*"))
    print(f"{KIT}: {size / 2**20:.0f} MiB. Copy it with the checkout, and run scripts/gpu-checks.")


if __name__ == "__main__":
    main()
