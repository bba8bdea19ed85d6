"""Text, tokens, and the model folders that carry them."""

import json
import pickle
import random
from pathlib import Path

import pytest
import sentencepiece
import torch
from corpora.samples import make_corpus, prepare, write

from branchsweep_base.errors import InputError, InputWarning
from search_space.specs.files import load_architecture
from trainers.data.pieces import Pieces
from trainers.data.text import FIRST_RULES
from trainers.data.tokens import Tokens, Words, outputs_needed
from trainers.jobs.job import Job
from trainers.jobs.recipe import Recipe
from trainers.models.folder import load_model
from trainers.scoring.decoding import score
from trainers.trials.runner import run_job

TEXTS = ["<unk> the cat sat", "[NOISE] the hat", "नमस्ते ½ ｆ", "你好[NOISE]世界", "that cat"]
SYMBOLS = ("<unk>", "[NOISE]")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("Don’t\tSTOP -- 'now'!\0", "don't stop now"),
        ("Cafe\u0301, STRAẞE", "café straße"),
        ("«Привет», Йод!", "привет йод"),
        ("नमस्ते, दुनिया।", "नमस्ते दुनिया"),
        ("你好，世界。", "你好 世界"),
        ("می\u200cروم؟", "می\u200cروم"),
        ("Yes,[NOISE] no [noise]", "yes [NOISE] no noise"),
    ],
)
def test_the_first_normaliser_stays_as_it_was_released(given, expected):
    assert (
        FIRST_RULES.normalize(given, SYMBOLS)
        == expected
        == FIRST_RULES.normalize(expected, SYMBOLS)
    )


def test_normalisation_can_be_turned_off(tmp_path):
    path, _ = make_corpus(tmp_path, texts=["Hi,\tYou"])
    assert prepare(path).dev[0].utterance.text == "hi you"
    assert prepare(path, normalize_text=False).dev[0].utterance.text == "Hi, You"


@pytest.mark.parametrize(
    "learn",
    [
        Tokens.learn,
        Words.learn,
        lambda texts, whole: Pieces.train(texts, 40, "unigram", whole),
        lambda texts, whole: Pieces.train(texts, 40, "bpe", whole),
    ],
)
def test_tokens_give_the_text_back_and_keep_symbols_whole(learn):
    tokens = pickle.loads(pickle.dumps(learn(TEXTS, SYMBOLS)))
    assert tokens.symbols[0] == ""
    for text in TEXTS:
        ids = tokens.encode(text)
        assert min(ids) > 0 and max(ids) < len(tokens)
        assert tokens.decode(ids) == text == "".join(tokens.symbols[i] for i in ids).strip()
    for symbol in SYMBOLS:
        assert symbol in [tokens.symbols[index].strip() for index in tokens.encode(symbol)]


def test_repeats_need_a_blank_between_them():
    assert outputs_needed(Tokens.learn(["hello"]).encode("hello")) == 6


@pytest.mark.parametrize("algorithm", ["unigram", "bpe"])
def test_sentencepiece_training_gives_one_result(algorithm):
    manifest = Path(__file__).parents[2] / "branchsweep/demo/synthetic_speech/train.jsonl"
    texts = [json.loads(line)["text"] for line in manifest.read_text().splitlines()]
    first = Pieces.train(texts, 40, algorithm, ())
    random.Random(0).shuffle(texts)
    assert Pieces.train(texts, 40, algorithm, ()) == first
    assert len(first) == 40


def test_sizes_that_the_text_cannot_meet(tmp_path):
    path, _ = make_corpus(tmp_path, texts=["abc def"])
    with pytest.raises(InputError, match=r"data\.tokens\.size: .*need 9 tokens"):
        prepare(path, tokens={"size": 8})
    assert len(prepare(path, tokens={"size": 9}).tokens) == 9
    with pytest.warns(InputWarning, match="of the 256 asked for"):
        prepare(path, tokens="sentencepiece")


def test_the_users_own_model(tmp_path):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["THE CAT SAT", "THE HAT"]),
        model_prefix=str(tmp_path / "own"),
        model_type="bpe",
        vocab_size=16,
        minloglevel=2,
    )
    model, path = tmp_path / "own.model", make_corpus(tmp_path, texts=["THE CAT"])[0]
    tokens = prepare(path, tokens={"model": model}, normalize_text=False).tokens
    own = sentencepiece.SentencePieceProcessor(model_file=str(model))
    assert (len(tokens), tokens.encode("HAT")) == (17, [i + 1 for i in own.encode("HAT")])
    with pytest.raises(InputError, match=r"cannot spell 9 of 9.*normalize_text: false"):
        prepare(path, tokens={"model": model})
    with pytest.raises(InputError, match="has no piece 'CATS'"):
        Pieces.read(model, ["CATS"])
    for other in (tmp_path / "own.vocab", write(tmp_path / "empty.model", "")):
        with pytest.raises(InputError, match="not a SentencePiece model"):
            Pieces.read(other)


def test_unseen_words_stay_in_the_references_as_errors(tmp_path):
    dev, _ = make_corpus(tmp_path, ["a zebra"], name="dev", speakers=1, hz=900)
    data = prepare(make_corpus(tmp_path)[0], dev=dev, tokens="words")
    assert data.tokens.symbols == ("", " a", " b")
    assert score([data.dev[0].utterance.text], [data.tokens.decode([1])]).wer == 0.5
    assert any("cannot spell 3 of the 6 words in data.dev" in note for note in data.notes)


@pytest.mark.slow
@pytest.mark.parametrize(
    "tokens", [{}, {"kind": "words"}, {"size": 12}], ids=["characters", "words", "pieces"]
)
def test_each_kind_trains_and_is_saved_with_its_model(tmp_path, tokens):
    path, _ = make_corpus(tmp_path, texts=["<hum> the cat", "the hat"])
    data, recipe = prepare(path, tokens=tokens | {"symbols": ["<hum>"]}), Recipe(epochs=3)
    encoder = load_architecture({"width": 32, "stem": "conv1d", "layers": [{"block": "cgmlp"}]})
    architecture = encoder.replace(head=recipe.head_for(encoder, len(data.tokens)))
    job = Job(architecture=architecture, recipe=recipe, seed=0, epochs=3, purpose="train")
    folder = tmp_path / "model"
    curve = run_job(job, data, folder, torch.device("cpu"), lambda curve: None).curve
    assert curve[-1].loss < curve[0].loss
    assert load_model(folder).tokens == data.tokens

    (folder / "weights.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match=r"weights\.safetensors: missing or damaged"):
        load_model(folder)
    (folder / "model.json").unlink()
    with pytest.raises(InputError, match=r"an encoder without a head.*train\.init"):
        load_model(folder)
