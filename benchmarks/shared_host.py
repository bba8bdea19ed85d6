"""How `train` fares beside other people's work, side by side with one thread and another checkout.

    python benchmarks/shared_host.py [--against CHECKOUT] [--rounds 3] [--json]

Run it on an idle machine: it starts its own neighbour, a process that keeps one core busy. It keeps
to two cores, where one neighbour hurts most. Times are `train_seconds`, which leaves out start-up,
and each is the median of the rounds. The settings take turns, so that a disturbance favours none.
"""

import argparse
import hashlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import yaml

ROOT = Path(__file__).resolve().parents[1]
SPEECH = ROOT / "branchsweep" / "demo" / "synthetic_speech"
EPOCHS = 10
MOST_SLOWDOWN = 1.5  # Beside a neighbour, against one thread.
NOISE = 1.05  # What counts as no slower, when idle.


class Setting(NamedTuple):
    checkout: Path = ROOT
    neighbour: str | None = None  # When it starts: `before` the training, or `during` it.
    threads: int | None = None


def start_neighbour(stack: ExitStack) -> None:
    process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
    stack.callback(process.kill)


def train(setting: Setting, sweep: Path) -> tuple[float, str]:
    """Return the seconds of training, and a hash of the weights."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("OMP_", "GOMP_"))}
    environment |= {"PYTHONPATH": str(setting.checkout)}
    environment |= {"OMP_NUM_THREADS": str(setting.threads)} if setting.threads else {}
    with ExitStack() as stack:
        model = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        command = [sys.executable, "-P", "-m", "branchsweep", "train", "branchformer_proxy"]
        command += ["--config", str(sweep), "--out", str(model), "--json"]
        if setting.neighbour == "before":
            start_neighbour(stack)
        pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        training = stack.enter_context(subprocess.Popen(command, env=environment, **pipes))
        said = ""
        for line in training.stderr:
            said += line
            if setting.neighbour == "during" and line.startswith("Epoch 1/"):
                start_neighbour(stack)
        if training.wait():
            raise RuntimeError(said)
        weights = hashlib.sha256((model / "weights.safetensors").read_bytes()).hexdigest()
        return json.load(training.stdout)["train_seconds"], weights


def measure(against: Path | None, rounds: int) -> dict[str, Any]:
    settings = {
        "idle": Setting(),
        "one thread, beside a neighbour": Setting(neighbour="before", threads=1),
        "beside a neighbour": Setting(neighbour="before"),
        "a neighbour starts later": Setting(neighbour="during"),
    }
    if against:
        settings["the other checkout, idle"] = Setting(against)
    with tempfile.TemporaryDirectory() as scratch:
        sweep = Path(scratch, "sweep.yaml")
        sections = {
            "data": {"train": str(SPEECH / "dev.jsonl"), "cache_dir": scratch},
            "train": {"epochs": EPOCHS},
            "resources": {"gpus_per_trial": 0},
        }
        sweep.write_text(yaml.safe_dump(sections))
        runs = [{name: train(one, sweep) for name, one in settings.items()} for _ in range(rounds)]
        # Once, since it may take ten times as long.
        crowded = against and train(Setting(against, "before"), sweep)[0]
    seconds = {name: statistics.median(run[name][0] for run in runs) for name in settings}
    seconds |= {"the other checkout, beside a neighbour": crowded} if crowded else {}
    _, one_thread, *beside = list(seconds.values())[:4]
    ours = [name for name, one in settings.items() if one.checkout == ROOT and not one.threads]
    report = {"seconds": seconds, "slowdown": max(beside) / one_thread}
    report["same_weights"] = len({run[name][1] for run in runs for name in ours}) == 1
    report["idle_ratio"] = against and seconds["idle"] / seconds["the other checkout, idle"]
    met = report["slowdown"] <= MOST_SLOWDOWN and (report["idle_ratio"] or 0) <= NOISE
    return report | {"met": met and report["same_weights"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="another checkout, such as the last release")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    report = measure(options.against and options.against.resolve(), options.rounds)
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        for name, seconds in report["seconds"].items():
            print(f"{name:<40}{seconds:6.1f} s")
        print(f"Beside a neighbour: {report['slowdown']:.2f} times one thread's time")
        if report["idle_ratio"]:
            print(f"Idle: {report['idle_ratio']:.2f} times the other checkout's time")
        print(f"The weights are {'the same' if report['same_weights'] else 'NOT the same'} in each")
    sys.exit(not report["met"])


if __name__ == "__main__":
    main()
