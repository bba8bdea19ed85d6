"""Pretraining and then fine-tuning on 10 minutes of labels, beside those labels alone.

    python benchmarks/pretraining_study.py AN4_FOLDER [--seeds 3] [--set KEY=VALUE]

Each seed has its own pretraining, on the whole training split. Results are kept in --out.
"""

import argparse
import json
from pathlib import Path

import joblib
import torch
from measuring import proxy

import branchsweep

ARCHITECTURE = proxy("PPP")
LABELS = [f"data.max_hours={1 / 6}", "train.epochs=24"]


def run_seed(seed: int, options: argparse.Namespace) -> dict[str, object]:
    torch.set_num_threads(1)
    sweep = {"data": {"train": options.an4, "test": options.an4}, "seed": seed}
    folder = options.out / str(seed)
    pretrained = branchsweep.pretrain(ARCHITECTURE, sweep, folder / "start", overrides=options.set)
    row = {key: pretrained[key] for key in ("accuracy", "perplexity", "train_seconds")}
    for name, start in {"labels_alone": ARCHITECTURE, "pretrained": folder / "start"}.items():
        report = branchsweep.train(start, sweep, folder / name, overrides=LABELS + options.set)
        row[name] = {"dev": report["wer"], "test": report["test_wer"]}
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("an4", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--out", type=Path, default=Path("runs/pretraining_study"))
    options = parser.parse_args()
    tasks = (joblib.delayed(run_seed)(seed, options) for seed in range(options.seeds))
    print(json.dumps(joblib.Parallel(options.jobs)(tasks), indent=2))


if __name__ == "__main__":
    main()
