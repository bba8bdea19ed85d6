"""The commented sweep file that `init` writes."""

import json
import os
from pathlib import Path

from branchsweep.schemas import SWEEP_SCHEMA
from search_space.inputs.errors import InputError
from search_space.storage import write_text

_DEMO_CORPUS = Path(__file__).parent / "demo" / "synthetic_speech"
_TEMPLATE = """\
# yaml-language-server: $schema={schema}
# A list is a set of choices, {{min, max}} a range, and a scalar a fixed value.
# Paths are relative to this file. Only data.train is required.
name: sweep
seed: 0

data:
  # {note}
  train: {train}
  # dev: dev.jsonl          # default: whole speakers held out of train
  # test: test.jsonl        # never steers the search

space:
  width: [64, 96, 128]     # heads of a size that divides by 8 are quickest on a GPU
  depth: {{min: 2, max: 6}}
  stem:
    kind: [conv1d, conv2d, separable]
    rate: [4, 8]            # 2, 4, 6 or 8 times fewer frames
    channels: [32, 64]
  # From here on, each layer draws its own values.
  block: [attention, cgmlp, parallel_concat, parallel_weighted, conformer]
  branch_dropout: [0.0, 0.3, 0.6]
  # kernel: [15, 31]
  # heads: [2, 4]
  # expansion: [2, 4]
  # layers: {{0: {{block: [cgmlp, conformer]}}}}   # overrides by index; -1 is the last layer

objectives: [wer, gflops]   # wer or cer, against 1 or 2 of gflops, params, memory, rtf, latency_ms
rtf_device: cpu             # where rtf is timed, if it is used; or cuda
limits:
  max_gflops: 2.0           # per 10 s of audio; nothing dearer is trained

search:
  strategy: auto            # or tpe, nsga2, random, grid
  trials: 24                # raise it and run again to extend the sweep
  # max_time: 2h            # ends with a confirmed front inside this
  # early_stopping: false   # default: on for auto

confirm: {{seeds: 3}}         # fresh seeds for the front and its near misses; 0 turns it off

train:
  epochs: 12
  # lr: [2e-3, 5e-3]        # recipe values can be searched too

# resources: {{parallel: 2}}                  # default: several trials per GPU, or one per core
# tracking: {{uri: "http://localhost:5000"}}  # default: SQLite in the sweep folder
"""


def init_sweep(
    path: str | os.PathLike[str] = "sweep.yaml", data: str | os.PathLike[str] | None = None
) -> Path:
    """Write a commented sweep file for the corpus `data`. An existing file is never replaced."""
    path = Path(path)
    if path.exists():
        raise InputError(f"{path} already exists. Remove it, or choose another name with -o.")
    if data is None:
        note = "The demo's synthetic speech. Put your own corpus here."
        train = str(_DEMO_CORPUS / "train.jsonl")
    elif not Path(data).exists():
        raise InputError(f"{data}: no such file or folder")
    else:
        note = "A corpus file or folder, or a list of them."
        relative = os.path.relpath(Path(data).resolve(), path.resolve().parent)
        train = os.fspath(data) if Path(data).is_absolute() else relative
    quoted = json.dumps(train, ensure_ascii=False)
    write_text(path, _TEMPLATE.format(schema=SWEEP_SCHEMA.as_uri(), note=note, train=quoted))
    return path
