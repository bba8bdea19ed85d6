"""Run or resume the study that README.md lays down, and print its report."""

import argparse
import json
import shutil
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import ledgers
import yaml
from verdict import DEV, error_rate, print_report

import branchsweep
from branchsweep import Architecture, Results, load_architecture
from branchsweep_base.storage import write_text

HERE = Path(__file__).resolve().parent
Fields = dict[str, Any]

_FLAT = {"depth": {"min": 1, "max": 6}}
RIVALS = {
    "conformer": [_FLAT | {"block": "conformer"}],
    "branchformer": [_FLAT | {"block": "parallel_concat"}],
    "e_branchformer": [_FLAT | {"block": "e_branchformer", "ff_expansion": [2, 4]}],
    "u_conformer": [
        {"block": "conformer", "depth": 1},
        {"block": "conformer", "depth": {"min": 1, "max": 4}, "downsample": 2},
        {"block": "conformer", "depth": 1},
    ],
}
RIVAL_WIDTHS = [16, 24]  # Beside the search's, since larger blocks must be narrower.
RIVAL_TRIALS, MORE_TRIALS = 16, 4
SLACK = 1.5
LONG = ["seed=1", "data.max_hours=null", "train.epochs=8"]


@dataclass(frozen=True)
class Study:
    corpus: Path
    out: Path
    record: Path
    overrides: list[str]

    def step(self, name: str, run: Callable[[], Any]) -> Any:
        """Return what a step has recorded, running it first if it has not.

        An interrupted step records its ledgers, from which it goes on.
        """
        file, unfinished = self.record / f"{name}.json", self.record / "unfinished"
        if file.is_file():
            return json.loads(file.read_text())
        for kept in (unfinished / name).rglob("ledger.sql"):
            ledger = self.out / kept.relative_to(unfinished).with_suffix(".sqlite")
            if not ledger.exists():
                ledgers.restore(kept, ledger, self.corpus)
        try:
            write_text(file, json.dumps(run()) + "\n")
        finally:
            shutil.rmtree(unfinished / name, ignore_errors=True)
            for ledger in () if file.is_file() else (self.out / name).rglob("ledger.sqlite"):
                kept = unfinished / ledger.relative_to(self.out).with_suffix(".sql")
                ledgers.keep(ledger, kept, self.corpus)
        return json.loads(file.read_text())

    def recipe(self, *, test: bool = False) -> Fields:
        example = yaml.safe_load((HERE.parent / "librispeech_5h.yaml").read_text())
        for split in "train", "dev", "test":
            example["data"][split]["path"] = str(self.corpus)
        if not test:
            del example["data"]["test"]
        return {key: example[key] for key in ("data", "train", "objectives")}

    def search_config(self) -> Fields:
        own, recipe = yaml.safe_load((HERE / "search.yaml").read_text()), self.recipe()
        return own | {"data": recipe["data"], "train": recipe["train"] | own["train"]}

    def run(self, name: str, config: Fields, *changes: str) -> Results:
        overrides = [*changes, *self.overrides]
        results = branchsweep.run_sweep(config, self.out / name, overrides=overrides)
        if results.status != "finished":
            raise SystemExit(f"{name} has not finished. Run the same command again.")
        return results

    def search(self) -> Fields:
        """Search and validate, as one step, since validating needs the search's own folder."""
        results = self.run("search", self.search_config())
        longer = ["data.max_hours=2", *self.overrides]
        config = self.recipe()
        agreement = branchsweep.validate_sweep(results.folder, config, overrides=longer)
        return summary(results) | {"validation": agreement}

    def rival(self, name: str, gflops: float, seconds: float) -> Fields:
        config = self.search_config()
        config["space"] |= {"stages": deepcopy(RIVALS[name]), "attention": "relative"}
        config["space"]["width"] += RIVAL_WIDTHS
        config["limits"] = {"max_gflops": 2 * gflops}
        for trials in count(RIVAL_TRIALS, MORE_TRIALS):
            found = summary(self.run(name, config, f"search.trials={trials}"))
            if found["seconds"] >= seconds or found["trials"] < trials:
                break
        return found

    def train(self, name: str, specs: list[Architecture], *, long: bool) -> list[Fields]:
        """Return each model's errors and lengths by seed and speaker. Proxies leave test alone."""
        variants = {str(index): spec for index, spec in enumerate(specs[1:], 1)}
        ablation = {"baseline": specs[0], "variants": variants, "seeds": 3}
        config = self.recipe(test=long) | {"ablation": ablation}
        results = self.run(name, config, *(LONG if long else ()))
        points = {point.variant: point for point in results.confirmed}
        return [
            {
                "name": point.name,
                "gflops": point.gflops,
                "lr": point.repeats[0].recipe["lr"],
                "seeds": [
                    {split: own["full"].model_dump() for split, own in one.outcome.counts.items()}
                    for one in sorted(point.repeats, key=lambda entry: entry.seed)
                ],
            }
            for point in (points[key] for key in ("baseline", *variants))
        ]


def summary(results: Results) -> Fields:
    return {
        "trials": len(results.entries),
        "seconds": sum(entry.outcome.seconds for entry in results.entries),
        "front": [
            {"gflops": point.gflops, "cer": point.cer, "architecture": point.spec}
            for point in results.front_points
        ],
    }


def best_within(found: Fields, gflops: float) -> Fields:
    """Return the front's lowest CER within a cost, or its cheapest if nothing is within it."""
    within = [row for row in found["front"] if row["gflops"] <= gflops]
    if not within:
        return min(found["front"], key=lambda row: row["gflops"])
    return min(within, key=lambda row: row["cer"])


def choose_models(search: Fields, rivals: dict[str, Fields]) -> Iterator[tuple[str, Architecture]]:
    winner = min(search["front"], key=lambda row: row["cer"])

    def resized(spec: Fields, times: int = 1) -> Architecture:
        target = f"{times * winner['gflops']}gflops"
        return branchsweep.scale_architecture(spec, target, width_only=True)

    def pick(name: str, times: int) -> Fields:
        return best_within(rivals[name], SLACK * times * winner["gflops"])

    yield "winner", load_architecture(winner["architecture"])
    for name in rivals:
        for times in 1, 2:
            yield f"{name}_{times}x", resized(pick(name, times)["architecture"], times)
    flat = min(rivals.keys() - {"u_conformer"}, key=lambda name: (pick(name, 1)["cer"], name))
    usual = pick(flat, 1)["architecture"] | {"stem": {"kind": "conv2d", "rate": 4}}
    yield f"{flat}_1x_usual_stem", resized(usual)
    layers = [layer | {"downsample": 1} for layer in winner["architecture"]["layers"]]
    yield "winner_flat", resized(winner["architecture"] | {"layers": layers})


def bracket_lr(study: Study, name: str, spec: Architecture) -> Architecture:
    """Move a learning rate that lies at an end of its range outwards, while dev CER falls."""
    drawn = study.search_config()["train"]["lr"]
    factor = {min(drawn): 1 / 2, max(drawn): 2}.get(dict(spec.train)["lr"])
    while factor:
        lr = factor * dict(spec.train)["lr"]
        pair, step = [spec, spec.replace(train={"lr": lr})], f"{name}_lr_{lr:g}"
        own, beyond = study.step(step, partial(study.train, step, pair, long=False))
        if error_rate(beyond, DEV) >= error_rate(own, DEV):
            break
        spec = pair[1]
    return spec


def run_study(study: Study) -> None:
    search = study.step("search", study.search)
    gflops = min(search["front"], key=lambda row: row["cer"])["gflops"]
    share = search["seconds"] / len(RIVALS)
    rivals = {name: study.step(name, partial(study.rival, name, gflops, share)) for name in RIVALS}
    models = {
        name: bracket_lr(study, name, one.replace(mode="full"))
        for name, one in choose_models(search, rivals)
    }
    # They train two or three at a time, so that little is lost with a machine.
    distinct = list({(one.id, one.train): one for one in models.values()}.values())
    steps = len(distinct) // 2
    rows = {}
    for index in range(steps):
        specs, name = distinct[index::steps], f"long_{index}"
        trained = study.step(name, partial(study.train, name, specs, long=True))
        rows |= {(one.id, one.train): row for one, row in zip(specs, trained, strict=True)}
    results = {name: rows[one.id, one.train] for name, one in models.items()}
    print_report(results, search, rivals)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="Mini LibriSpeech's train-clean-5")
    parser.add_argument("out", type=Path, help="for the sweeps' folders")
    parser.add_argument("--record", type=Path, default=HERE / "record")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    run_study(Study(given.corpus.resolve(), given.out, given.record, given.set))


if __name__ == "__main__":
    main()
