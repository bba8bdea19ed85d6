"""A study on AN4: does a searched encoder match hand-designed ones of twice its FLOPs?

    python examples/an4_study/run.py PATH/TO/an4 runs/study

Run it again to resume. Only the last step is given the test set.
"""

import argparse
from pathlib import Path

import branchsweep

HERE = Path(__file__).resolve().parent
FAMILIES = {"conformer": "conformer", "branchformer": "parallel_concat"}  # Their blocks.
USUAL_STEM = {"kind": "conv2d", "rate": 4}  # Both papers', with as many channels as the width.
WIDTHS = "space.width=[24, 32, 48, 64, 96]"  # Larger blocks must be narrower to afford every rate.
SLACK = 1.5  # A baseline may be chosen this far over its FLOPs, and is then narrowed to them.


def resized(architecture: branchsweep.Architecture, gflops: float) -> branchsweep.Architecture:
    return branchsweep.scale_architecture(architecture, f"{gflops}gflops", width_only=True)


def choose_models(an4: Path, out: Path) -> dict[str, branchsweep.Architecture]:
    """Search once over all blocks, and once within each family. All choices are made on dev."""

    def search(name: str, *changes: str) -> branchsweep.Results:
        overrides = [f"data.train={an4}", *changes]
        return branchsweep.run_sweep(HERE / "search.yaml", out / name, overrides=overrides)

    winner = search("search").best()
    models, equals = {"winner": winner.architecture}, {}
    for family, block in FAMILIES.items():
        limit = f"limits.max_gflops={2 * winner.gflops}"
        results = search(block, f"space.block={block}", WIDTHS, "search.trials=16", limit)
        for factor in 1, 2:
            pick = results.best(max_gflops=SLACK * factor * winner.gflops)
            equals.setdefault(family, pick)
            models[f"{family}_{factor}x"] = resized(pick.architecture, factor * winner.gflops)
    # What the better family loses without the choice of stem is the stem's share of the gain.
    family = min(equals, key=lambda name: equals[name].wer)
    usual = branchsweep.load_architecture(equals[family].spec | {"stem": USUAL_STEM})
    return models | {f"{family}_1x_usual_stem": resized(usual, winner.gflops)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("an4", type=Path, help="the folder that holds etc/ and wav/")
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    an4, out = arguments.an4.resolve(), arguments.out.resolve()
    overrides = [f"data.train={an4}", f"data.test={an4}", "ablation.seeds=3"]
    for name, architecture in choose_models(an4, out).items():
        branchsweep.save_architecture(architecture, file := out / f"{name}.yaml")
        key = "baseline" if name == "winner" else f"variants.{name}"
        overrides.append(f"ablation.{key}={file}")
    results = branchsweep.run_sweep(HERE / "long.yaml", out / "long", overrides=overrides)
    print(branchsweep.comparison_table(results, "markdown"))


if __name__ == "__main__":
    main()
