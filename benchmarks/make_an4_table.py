"""Train every architecture of tables/an4.yaml, and write their curves to tables/an4.json.

    python benchmarks/make_an4_table.py [--set data.train=AN4_FOLDER]

Finished trainings are kept in --out, so it can be resumed.
"""

import argparse
import json
from functools import partial
from pathlib import Path

from measuring import train_all

from search_space.spaces.survey import Survey
from sweeps.config.sweep import load_sweep

SWEEP = Path(__file__).parent / "tables" / "an4.yaml"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--out", type=Path, default=Path("runs/an4_table"))
    options = parser.parse_args()
    config = load_sweep(SWEEP, options.set)
    specs = Survey(config.space, partial(config.train.head_for, tokens=2)).walk(lambda total: True)
    lines = []
    for job, curve in train_all([(config, spec) for spec in specs], options.out):
        spec, scores = job.architecture, [epoch.dev["full"] for epoch in curve]
        row = {"name": spec.name, "tokens": spec.head.tokens}
        row["wer"] = [round(score.wer, 4) for score in scores]
        row["cer"] = [round(score.cer, 4) for score in scores]
        row["loss"] = [round(epoch.loss, 3) for epoch in curve]
        row["seconds"] = [round(epoch.seconds, 1) for epoch in curve]
        lines.append(f'"{spec.id}": {json.dumps(row, separators=(",", ":"))}')
    SWEEP.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
