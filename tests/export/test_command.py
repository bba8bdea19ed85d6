import json

import pytest
from exports import MIXED, saved_model
from typer.testing import CliRunner

from branchsweep import InputError, export_model
from branchsweep.cli.main import app


def test_the_command_reports_what_it_wrote(tmp_path):
    folder = saved_model(tmp_path / "model", MIXED, kind="transducer")
    (out := tmp_path / "empty").mkdir()
    done = CliRunner().invoke(app, ["export", str(folder), "--to", "espnet", "-o", out, "--json"])
    report = json.loads(done.stdout)
    assert (report["mode"], report["head"], report["weights"]) == ("cgmlp_only", "transducer", True)
    assert set(report["files"]) == set(map(str, out.iterdir()))
    arguments = ["export", "conformer_proxy", "--to", "nemo", "-o", tmp_path / "c.yaml"]
    done = CliRunner().invoke(app, arguments)
    assert "untrained" in done.stderr
    assert "c.yaml" in done.stdout


@pytest.mark.parametrize(
    ("to", "out", "options", "message"),
    [
        ("onyx", "new", {}, "Did you mean 'onnx'"),
        ("nemo", "taken.json", {}, "taken.json: already exists"),
        ("torch", "taken", {}, "taken.json: already exists"),
        ("espnet", ".", {}, "already exists"),
        ("onnx", ".", {}, "is a folder"),
        ("espnet", "new.yaml", {}, "Name a folder"),
        ("nemo", "taken.json/new", {}, "cannot be written"),
        ("nemo", "new", {"name": "asr"}, "for --to mlflow only"),
        ("mlflow", "new", {}, "untrained architecture"),
        ("mlflow", "new", {"encoder_only": True}, "needs its head"),
    ],
)
def test_bad_input_changes_nothing(to, out, options, message, tmp_path):
    (tmp_path / "taken.json").write_text("mine")
    with pytest.raises(InputError, match=message):
        export_model("conformer_proxy", to, tmp_path / out, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
