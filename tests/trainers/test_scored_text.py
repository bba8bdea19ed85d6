"""How a model spells is one thing, and how its text is scored another."""

import json

import pytest
import torch
from helpers import cli_here, write_manifest

from branchsweep import evaluate, load_architecture, load_model
from trainers.analysis.run import analyze
from trainers.data.text import FIRST_RULES, TextRules
from trainers.data.tokens import Tokens, Words
from trainers.models.folder import save_model
from trainers.models.recognizer import Recognizer

IMPORTED = Tokens(("", "<s>", "</s>", "<unk>", "[UNK]", " ", "E", "T", "A", "'"))


def make_model(tokens=IMPORTED):
    spec = {"width": 8, "layers": ["cgmlp"], "head": {"tokens": len(tokens)}}
    return Recognizer(load_architecture(spec), tokens)


def save_as_first_released(model, folder):
    """Save it with `normalize_text: false` alone, as both imports and trainings once did."""
    save_model(model, folder, normalize_text=False)
    settings = json.loads((folder / "model.json").read_text())
    del settings["as_written"], settings["text"]
    settings["format"] = 1
    (folder / "model.json").write_text(json.dumps(settings))
    return folder


@pytest.mark.parametrize(
    ("text", "scored"),
    [
        ("IN THIS PHASE", "in this phase"),
        ("In this phase,", "in this phase"),
        ("<s> TE<s>A </s>", "tea"),
        ("T[UNK]A T<unk>A", "tunka tunka"),
    ],
)
def test_special_tokens_add_no_words(text, scored):
    assert make_model().as_scored(text) == scored


@pytest.mark.parametrize("rules", [FIRST_RULES, TextRules(), TextRules(keep_tags=True)])
def test_a_special_token_matches_a_reference_that_was_normalised_without_the_model(rules):
    model = make_model()
    model.text_rules = rules
    assert model.as_scored("A [UNK] <unk>") == rules.normalize("a [UNK] <unk>")


def test_a_models_own_symbols_stay_as_written():
    model = make_model(Tokens.learn(["a </s> [Noise]"], ["</s>", "[Noise]"]))
    assert model.as_scored("A, [Noise] </s>") == "a [Noise] </s>"


@pytest.mark.parametrize(
    ("tokens", "normalizes"),
    [
        (IMPORTED, True),
        (Tokens(("", "E", "T", " ", "A")), True),
        (Tokens.learn(["Hi, <you>"]), False),
        (Tokens.learn(["Hi <unk>"], ["<unk>"]), False),
        (Words.learn(["Hi <unk>"]), False),
    ],
)
def test_an_early_import_is_told_from_a_model_trained_as_written(tokens, normalizes, tmp_path):
    model = make_model(tokens)
    assert load_model(save_as_first_released(model, tmp_path)).normalizes_text == normalizes
    save_model(model, tmp_path, normalize_text=False)
    assert not load_model(tmp_path).normalizes_text


@pytest.mark.slow
def test_a_model_that_writes_capitals_is_scored_without_them(tmp_path):
    model = make_model()
    with torch.no_grad():
        model.head.output.bias[IMPORTED.symbols.index("A")] = 100
    folder, corpus = save_as_first_released(model, tmp_path / "model"), tmp_path / "dev.jsonl"
    row = json.loads(write_manifest(corpus, 1, "dev").read_text()) | {"text": "a,"}
    corpus.write_text(json.dumps(row))

    assert evaluate(folder, corpus, tmp_path / "out")["wer"] == 0
    assert (tmp_path / "out/hyp.text").read_text() == (tmp_path / "out/ref.text").read_text()
    analysis = analyze(folder, corpus, only="errors")
    assert analysis.errors.wer == 0 and not any("spell" in note for note in analysis.notes)
    assert load_model(folder).transcribe(torch.randn(8000) / 9) == "A"

    report = json.loads(cli_here("evaluate", folder, corpus, "--no-normalize-text", "--json"))
    assert (report["wer"], report["normalize_text"]) == (1, False)
    assert analyze(folder, corpus, only="errors", normalize_text=False).errors.wer == 1

    corpus.write_text(json.dumps(row | {"duration": 5, "offset": 0}))
    assert evaluate(folder, corpus, window_seconds=4, out=tmp_path / "long")["notes"]
    assert set((tmp_path / "long/hyp.text").read_text().split()[1]) == {"a"}
