"""Lexicons, language models and favoured words."""

import gzip
import json
import math
from itertools import groupby, product

import pytest
import torch
from exports import saved_model
from helpers import SPEECH, cli_here, write_manifest

import branchsweep
from branchsweep import InputError, evaluate, load_model, make_lexicon
from trainers.data.pieces import Pieces
from trainers.data.tokens import Tokens
from trainers.scoring.tuning import Heard, tune
from trainers.words.files import write_words
from trainers.words.search import WordOptions, WordSearch, _load_lm

TEXTS = ["a bad cab", "a bad bed", "a dab", "bed", "a bad cab", "add a bead"]
TINY = {"width": 8, "layers": ["cgmlp"]}


@pytest.fixture
def model(tmp_path):
    return load_model(saved_model(tmp_path / "model", TINY))


@pytest.fixture
def files(tmp_path):
    write_words(TEXTS, tmp_path / "words.txt", tmp_path / "lm.arpa")
    return tmp_path / "words.txt", tmp_path / "lm.arpa"


def heard(model, *steps):
    """Log-probabilities of steps that are each a symbol, or a few with their chances."""
    rows = torch.full((len(steps), len(model.tokens)), 1e-6)
    for row, step in zip(rows, steps, strict=True):
        for symbol, chance in (step if isinstance(step, dict) else {step: 1}).items():
            row[model.tokens.symbols.index(symbol)] = chance
    return rows.log()


def said(model, log_probs, **options):
    return model.tokens.decode(WordSearch(model, WordOptions(**options))(log_probs, 1))


@pytest.mark.parametrize("order", [2, 3, 4])
def test_kenlm_finds_that_each_historys_probabilities_add_up_to_one(order, tmp_path):
    write_words(TEXTS, None, tmp_path / "lm.arpa", order)
    words = [*sorted({word for text in TEXTS for word in text.split()}), "unseen"]
    lm = _load_lm(tmp_path / "lm.arpa", words)
    for size in range(3):
        for history in product(range(len(words)), repeat=size):
            state = lm.start(False)
            for word in history:
                state, _ = lm.score(state, word)
            scores = [lm.score(state, word)[1] for word in range(len(words))] + [
                lm.finish(state)[1]
            ]
            assert sum(10**score for score in scores) == pytest.approx(1, abs=1e-3)


def test_a_bigram_has_kneser_neys_probability(tmp_path):
    write_words(["a b", "a b", "c b"], None, tmp_path / "lm.arpa", 2)
    # Bigrams: two seen once and two twice, so a discount of 1/3. Unigrams follow a: 1, b: 2, c: 1
    # and the end: 1 distinct words, so a discount of 3/5, shared among 5 entries.
    unigram = (2 - 0.6) / 5 + 0.6 * 4 / 5 / 5
    expected = (2 - 1 / 3) / 2 + (1 / 3) / 2 * unigram
    assert f"{math.log10(expected):.5f}\ta b\n" in (tmp_path / "lm.arpa").read_text()


def test_the_search_finds_the_likeliest_path_that_spells_listed_words(model, tmp_path):
    (tmp_path / "w").write_text("a\nab\nbaa\n")
    search, symbols = WordSearch(model, WordOptions(tmp_path / "w")), model.tokens.symbols
    usable = [symbols.index(one) for one in ("", " ", "a", "b")]
    texts = {
        path: model.tokens.decode(token for token, _ in groupby(path))
        for path in product(usable, repeat=6)
    }
    allowed = [path for path, text in texts.items() if set(text.split()) <= {"a", "ab", "baa"}]
    for seed in range(10):
        torch.manual_seed(seed)
        log_probs = (3 * torch.randn(6, len(symbols))).log_softmax(dim=1)
        best = log_probs[range(6), torch.tensor(allowed)].sum(dim=1).argmax()
        assert model.tokens.decode(search(log_probs, 500)) == texts[allowed[best]]


def test_a_lexicon_mends_spelling_and_a_language_model_chooses_by_context(model, files):
    lexicon, lm = files
    steps = heard(model, *"a b", {"c": 0.5, "e": 0.3, "a": 0.2}, *"d cab")
    assert said(model, steps, lexicon=lexicon) == "a bed cab"
    assert said(model, steps, lexicon=lexicon, lm=lm) == said(model, steps, lm=lm) == "a bad cab"
    assert said(model, steps, lm=lm, lm_weight=0) == "a bed cab"
    assert said(model, steps, lm=lm, favor=["BCD"]) == "a bcd cab"
    assert said(model, steps, favor=["bed"]) == "a bed cab"
    assert said(model, steps, favor=["bed"], favor_score=0.1) == "a bcd cab"
    assert said(model, steps[:0], lm=lm) == ""


def test_files_as_people_have_them_give_the_same_words(model, files, tmp_path):
    steps = heard(model, *"a b", {"c": 0.5, "e": 0.3, "a": 0.2}, *"d cab")
    words = files[0].read_text().upper().split()
    kaldi = tmp_path / "kaldi.txt"
    kaldi.write_bytes(
        "".join(f"{word}\tAH0 B\r\n\r\n" for word in [*words, "ZOO"]).encode("utf-8-sig")
    )
    write_words(map(str.upper, TEXTS), None, tmp_path / "upper.arpa")
    packed = tmp_path / "upper.arpa.gz"
    packed.write_bytes(gzip.compress((tmp_path / "upper.arpa").read_bytes()))
    for options in {"lexicon": kaldi, "lm": files[1]}, {"lm": packed}:
        assert said(model, steps, **options) == "a bad cab"
    assert "such as 'ZOO'" in WordSearch(model, WordOptions(kaldi)).notes[-1]


def test_pieces_and_scripts_without_spaces_are_spelled_too(tmp_path):
    for name, tokens, text in (
        ("pieces", Pieces.train(TEXTS * 3, 12, "unigram", ()), "a bad bed"),
        ("han", Tokens.learn(["今天很好"]), "今天很好"),
    ):
        model = load_model(saved_model(tmp_path / name, TINY, tokens))
        (tmp_path / "w").write_text(
            "a\nbad\nbed\n" if name == "pieces" else "今天\n很好\n", "utf-8"
        )
        steps = [step for token in tokens.encode(text) for step in (token, 0)]
        log_probs = (9.0 * torch.eye(len(tokens))[steps]).log_softmax(dim=1)
        assert said(model, log_probs, lexicon=tmp_path / "w") == text


def test_tuning_moves_only_the_weights_that_were_left_open(model, files):
    steps = heard(model, *"a b", {"e": 0.995, "a": 0.005}, *"d cab")
    dev = [Heard(type("Row", (), {"text": "a bad cab"}), [steps])]
    search = WordSearch(model, WordOptions(*files, word_score=0.25))
    assert model.tokens.decode(search(steps, 1)) == "a bed cab"
    assert tune(model, search, dev, 1) == 0
    assert search.weights.lm_weight > 1.5 and search.weights.word_score == 0.25


def test_each_bad_file_gives_one_clear_message(model, files, tmp_path, monkeypatch, capfd):
    lexicon, lm = files
    (tmp_path / "cut.arpa").write_text(lm.read_text()[:300])
    (tmp_path / "noise.bin").write_bytes(bytes(range(256)) * 9)
    (tmp_path / "empty").touch()
    write_words(["это другой язык"], tmp_path / "ru.txt", tmp_path / "ru.arpa")
    for options, cause in (
        ({"lexicon": lexicon, "lm": tmp_path / "cut.arpa"}, "cut.arpa: damaged"),
        ({"lexicon": lexicon, "lm": tmp_path / "noise.bin"}, "noise.bin: damaged"),
        ({"lexicon": lexicon, "lm": tmp_path / "absent"}, "absent: no such file"),
        ({"lm": lexicon}, "not an ARPA or KenLM"),
        ({"lexicon": lexicon, "lm": tmp_path / "ru.arpa"}, "knows 0 of the 7 listed words"),
        ({"lm": tmp_path / "ru.arpa"}, "cannot spell 3 of its 3 words"),
        ({"lexicon": tmp_path / "empty"}, "holds no words"),
        ({"favor": ["zoo"]}, "cannot spell 'zoo'"),
        ({"lexicon": lexicon, "lm_weight": 2}, "--lm-weight has no effect without --lm"),
    ):
        with pytest.raises(InputError, match=cause) as caught:
            WordSearch(model, WordOptions(**options))
        assert "\n" not in str(caught.value)
    assert not capfd.readouterr().err
    monkeypatch.setattr("trainers.words.search.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install '.\[words\]'"):
        WordSearch(model, WordOptions(lexicon))


def test_the_commands_make_a_lexicon_tune_on_dev_and_never_on_test(tmp_path):
    dev, test = (
        write_manifest(tmp_path / f"{n}.jsonl", 3, s) for n, s in (("a", "train"), ("b", "test"))
    )
    words, lm = tmp_path / "words.txt", tmp_path / "lm.arpa"
    cli_here("data", "lexicon", SPEECH, "-o", words, "--lm", lm)
    lines = (SPEECH / "train.jsonl").read_text().splitlines()
    listed = {word for line in lines for word in json.loads(line)["text"].split()}
    assert words.read_text().split() == sorted(listed)
    with pytest.raises(InputError, match="already exists"):
        make_lexicon(SPEECH, words)
    folder = saved_model(tmp_path / "model", TINY, Tokens.learn([" ".join(listed)]))
    shown = cli_here(
        "evaluate", folder, test, "--lm", lm, "--tune-on", dev, "--beam", 5, "-o", tmp_path / "o"
    )
    assert "--lm-weight" in shown and f"on {dev}" in shown
    found = {word for line in (tmp_path / "o" / "hyp.text").open() for word in line.split()[1:]}
    assert found and found <= listed
    with pytest.raises(InputError, match=r"3 utterances of .* would be scored too"):
        evaluate(folder, test, lexicon=words, tune_on=test)
    audio = SPEECH / "audio" / "synthetic-adam.opus"
    text = cli_here("transcribe", folder, audio, "--lexicon", words, "--beam", 3).split()
    assert text and set(text) <= listed != set(
        branchsweep.load_model(folder).transcribe(audio).split()
    )
