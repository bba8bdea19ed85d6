"""A model's size, errors and speed in eager torch, float ONNX and int8 ONNX."""

import argparse
import tempfile
from pathlib import Path

import branchsweep
from sweeps.config.sweep import load_sweep


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path, help="a sweep file, whose first test set is scored")
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--max-hours", type=float)
    given = parser.parse_args()
    data = load_sweep(given.sweep).data
    (corpus, *_), *_ = data.test.values()
    source = data.source(corpus).model_dump(exclude_none=True)
    for model in given.models:
        with tempfile.TemporaryDirectory() as scratch:
            files = {name: Path(scratch, f"{name}.onnx") for name in ("float", "int8")}
            for name, file in files.items():
                branchsweep.export_model(model, "onnx", file, int8=name == "int8")
            found = branchsweep.evaluate(
                files["int8"], source, against=model, max_hours=given.max_hours
            )
            runs = {
                name: branchsweep.bench(one) for name, one in ({"torch": model} | files).items()
            }
        print(f"{model}: {branchsweep.cost(model).total_parameters:,} parameters")
        for name, run in runs.items():
            size = f"{run['file_mb']:8.2f} MB  peak {run['peak_mb']:.0f} MB"
            print(f"  {name:<6}{size}  rtf {run['rtf']:.5f}")
        for rate in "wer", "cer":
            low, high = (100 * found["difference"][f"{rate}_{end}"] for end in ("low", "high"))
            print(
                f"  {rate} {found['against'][rate]:.2%} -> {found[rate]:.2%} ({low:+.2f} to "
                f"{high:+.2f}), on {found['words']:,} words",
                flush=True,
            )


if __name__ == "__main__":
    main()
