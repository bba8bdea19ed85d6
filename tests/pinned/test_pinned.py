"""What users' programs rely on: names, options, JSON, job ids and seeded proposals.

Each JSON file here holds what a case below gave when it was pinned. A release may add to it, and
must keep the rest. A new case writes its own file on its first run, and fails that once.
"""

import dataclasses
import inspect
import json
import shutil
import warnings
from collections import ChainMap
from pathlib import Path

import pytest
import typer.main
from helpers import SPEECH, assert_holds, cli_here, simulate, write_manifest

import branchsweep
from branchsweep.cli.main import app
from sweeps.stats.chance import Chance

HERE = Path(__file__).parent
SPACE = {
    "width": [16, 24, 32],
    "depth": [1, 2],
    "block": ["cgmlp", "parallel_weighted", "conformer"],
    "branch_dropout": [0.0, 0.5],
}
BASELINE = {"width": 20, "layers": ["cgmlp"]}
SWEEPS = {
    # Later proposals come from a fit, whose last digits differ between processors.
    "auto": {"search": {"trials": 5, "rungs": [1]}, "confirm": {"seeds": 2, "max_models": 2}},
    "tpe": {"search": {"strategy": "tpe", "trials": 13}, "limits": {"max_gflops": 0.1}},
    "nsga2": {"search": {"strategy": "nsga2", "trials": 13}, "objectives": ["cer", "params"]},
    "grid": {
        "search": {"strategy": "grid", "trials": 7, "rungs": [1]},
        "baselines": [{"name": "mine", "architecture": BASELINE}],
        "confirm": {"seeds": 2},
        "resources": {"parallel": 2},
    },
    "random": {
        "search": {"strategy": "random", "trials": 4},
        "objectives": ["wer", "rtf", "memory"],
        "train": {"epochs": 2, "lr": [1e-3, 2e-3]},
        "timer": lambda specs: [0.001 * spec.width for spec in specs],
    },
    "ablation": {"ablation": {"baseline": BASELINE, "grid": {"width": [16, 32]}, "seeds": 2}},
}


def assert_pinned(name, found):
    path = HERE / f"{name}.json"
    if not path.exists():
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in found.items())
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        pytest.fail(f"pinned {path.name}")
    assert_holds(json.loads(json.dumps(found)), json.loads(path.read_text()))


def run(*arguments):
    return json.loads(cli_here(*arguments, "--json"))


def shape_of(value):
    """Keep the fields and their types, of a result whose values depend on the machine."""
    if isinstance(value, dict):
        return {key: shape_of(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(shape_of, value[:1]))
    return {int: "number", float: "number"}.get(type(value), type(value).__name__)


@pytest.mark.parametrize("name", SWEEPS)
def test_a_seeded_sweep_trains_and_reports_the_same(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    space = {} if name == "ablation" else {"space": SPACE}
    data = {"train": "/corpus/train", "test": "/corpus/test"}
    machine = {"chance": Chance(0.75, 0.7)}
    jobs = simulate(Path("run"), data=data, machine=machine, **space | SWEEPS[name])
    found = {"jobs": [f"{job.id} {job.epochs} {job.architecture.name}" for job in jobs]}
    found["show"] = run("show", "run")
    if name not in ("auto", "random"):  # Two sweeps' rows are enough.
        del found["show"]["trials"]
    found["best"] = run("best", "run")
    if name == "grid":
        found["scaled"] = run("best", "run", "--scale-to", "100k")
        shutil.copytree("run", "copy")
        found["compare"] = run("compare", "run", "copy")
    if name == "ablation":
        found["table"] = run("table", "run")
    header = cli_here("show", "run", "--csv").partition("\n")[0]
    found["columns"] = {column: place for place, column in enumerate(header.split(","))}
    assert_pinned(name, found)


def test_the_other_commands_keep_their_fields(tmp_path, monkeypatch):
    shutil.copytree(HERE.parent / "stored" / "format_1", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    write_manifest(tmp_path / "train.jsonl")
    write_manifest(tmp_path / "test.jsonl", 3, "test")
    audio = next((SPEECH / "audio").glob("*-adam.opus"))
    commands = {
        "check": ["check", "sweep.yaml"],
        "run": ["run", "sweep.yaml", "--out", "sweep"],
        "train": ["train", "best.yaml", "--config", "sweep.yaml", "--out", "model"],
        "best": ["best", "sweep", "--model", "copied"],
        "evaluate": ["evaluate", "model", "test.jsonl"],
        "transcribe": ["transcribe", "model", audio],
        "hypotheses": ["hypotheses", "sweep", "-o", "texts"],
        "inspect": ["data", "inspect", "test.jsonl"],
    }
    with warnings.catch_warnings(action="ignore", category=branchsweep.InputWarning):
        found = {name: run(*command) for name, command in commands.items()}
    found["run"]["provenance"]["runs"] = [dict.fromkeys(found["run"]["provenance"]["runs"][-1])]
    del found["check"]["placement"]["devices"], found["check"]["data"]["notes"]
    assert_pinned("commands", shape_of(found) | {"cost": run("cost", "best.yaml")})


def test_public_names_arguments_and_options_stay():
    def arguments(function):
        parameters = inspect.signature(function).parameters.values()
        return {
            one.name: "keyword" if one.kind is one.KEYWORD_ONLY else place
            for place, one in enumerate(parameters)
        }

    def members(kind):
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        held = ChainMap(*(vars(base) for base in kind.__mro__))
        own = {*held, *(one.name for one in fields), *getattr(kind, "model_fields", ())}
        public = {name: held.get(name) for name in sorted(own) if not name.startswith("_")}
        return {k: arguments(v) if inspect.isfunction(v) else {} for k, v in public.items()}

    def options(command):
        flags = [flag for one in command.params for flag in one.opts if flag.startswith("-")]
        below = getattr(command, "commands", {})
        return dict.fromkeys(flags, 1) | {name: options(one) for name, one in below.items()}

    found = {name: getattr(branchsweep, name) for name in branchsweep.__all__}
    found = {k: members(v) if inspect.isclass(v) else arguments(v) for k, v in found.items()}
    assert_pinned("interface", found | {"command line": options(typer.main.get_command(app))})
