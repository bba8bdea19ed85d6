"""No command writes over an input, a sweep's or a model's own file, or a user's without --force."""

import shutil
from functools import partial
from pathlib import Path

import pytest
from helpers import ROOT, cli_here, simulate, write_manifest

import branchsweep
from branchsweep import InputError

ANALYZE = "analyze model dev.jsonl --only errors"
COMMANDS = {
    "best sweep": "out.yaml",
    "best sweep --scale-to 1M": "out.yaml",
    "compare sweep other": "out.html",
    "plot sweep": "out.pdf",
    "plot other": "out.png",
    ANALYZE: "out.json",
    f"{ANALYZE},errors": "out.html",
}
pytestmark = pytest.mark.filterwarnings("ignore::branchsweep_base.errors.InputWarning")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored/format_1", tmp_path / "home"))
    simulate(Path("other"), search={"strategy": "random", "trials": 1})
    write_manifest(Path("dev.jsonl"), 2)


def assert_refused(command, message):
    def contents():
        return {path: path.read_bytes() for path in Path().rglob("*.*") if path.suffix != ".lock"}

    before = contents()
    with pytest.raises(InputError, match=message):
        cli_here(*command.split())
    assert before == contents()


@pytest.mark.parametrize(("command", "name"), COMMANDS.items())
def test_an_earlier_output_is_replaced_and_any_other_file_only_by_force(command, name):
    Path(name).write_text("width: 8\nlayers: [cgmlp]\n")
    assert_refused(f"{command} -o {name}", "--force")
    for options in ["--force"], []:
        cli_here(*command.split(), "-o", name, *options)
    assert Path(name).stat().st_size > 100


@pytest.mark.parametrize(
    "command",
    [
        "best sweep -o sweep/ledger.sqlite",
        "best sweep -o other/ledger.sqlite-journal",
        "best sweep -o sweep/resolved.yaml",
        "best sweep -o link.yaml",
        "best sweep -o sweep/jobs/ba66ecb14b76/architecture.yaml",
        "best sweep --scale-to 1M -o model/architecture.yaml",
        "best sweep --model copy -o model/../model/model.json",
        "compare sweep other -o sweep/dashboard.html",
        f"{ANALYZE} -o model/outcome.json",
        f"{ANALYZE} -o dev.jsonl",
    ],
)
def test_inputs_and_own_files_are_never_replaced(command):
    Path("link.yaml").symlink_to("model/architecture.yaml")
    assert_refused(f"{command} --force", "never replaced")


def test_commands_that_never_replace_do_not_take_an_own_name_either():
    assert_refused("init -o sweep/mlflow.db", "never replaced")
    assert_refused("export model --to onnx -o model/checkpoint.pt", "never replaced")
    assert_refused("init -o best.yaml", "already exists")


@pytest.mark.parametrize("command", ["evaluate model dev.jsonl", "hypotheses model"])
def test_transcripts_replace_only_earlier_transcripts(command):
    folder = Path("texts" if command.startswith("evaluate") else "texts/dev")
    folder.mkdir(parents=True)
    (folder / "ref.trn").write_text("my own (s-1)\n")
    assert_refused(f"{command} -o texts", "--force")
    for options in ["--force"], []:
        cli_here(*command.split(), "-o", "texts", *options)
    assert "my own" not in (folder / "ref.trn").read_text()


def test_python_functions_keep_the_same_rule():
    point = branchsweep.load_results("sweep").best()
    analysis = branchsweep.load_analysis(next(Path("sweep/jobs").glob("*/analysis.json")))
    saving = partial(branchsweep.save_architecture, point.architecture)
    for save in point.save, analysis.save, saving:
        with pytest.raises(InputError, match="--force"):
            save("sweep.yaml")
        with pytest.raises(InputError, match="never replaced"):
            save("model/architecture.yaml", force=True)
    point.save("best.yaml")  # The first release wrote that one.
