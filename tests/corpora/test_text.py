"""A right transcript scores 0, in every script."""

import json
import shutil
import subprocess
from unittest import mock

import pytest
import yaml
from corpora.samples import make_corpus, write_rows
from helpers import ROOT, cli_here, run_without_ray, write_manifest
from hypothesis import given, settings
from hypothesis import strategies as st

from branchsweep import (
    InputError,
    InputWarning,
    evaluate,
    init_sweep,
    inspect_corpus,
    load_model,
    train,
)
from trainers.data.text import FIRST_RULES, TextRules
from trainers.scoring.decoding import count_errors, score

STORED = ROOT / "tests/stored/format_1"


def rates(reference, hypothesis, **rules):
    texts = ([TextRules(**rules).normalize(text)] for text in (reference, hypothesis))
    return tuple(dict(score(*texts, mixed=True)).values())


@pytest.mark.parametrize(
    ("reference", "hypothesis", "language"),
    [
        ("今天 天气 很好，我们 去 公园。", "今天天气很好我们去公园", None),
        ("我用 iPhone １２ 打 电话", "我用iphone 12打电话", None),
        ("ｺｰﾋｰ を、飲みます。", "コーヒーを飲みます", None),
        ("ฉัน กิน น้ำ\u200bแข็ง", "ฉันกินน้ำแข็ง", None),
        ("yes <COMMA> no [noise] <unk>", "yes no", None),
        ("yes<PERIOD>no", "yes no", None),
        ("!SIL yes [background noise] {BREATH} ++UM++ ＜unk＞ no!", "yes no", None),
        ("50\u202f % à \u22125", "50% à -5", None),
        *((f"Don{mark}t, dogs{mark}", "don't dogs", None) for mark in "’ʼ´`‘＇′"),
        ("soft\u00adware\ufeff zero\u200bwidth\u00a0\u200eﬁne", "software zerowidth fine", None),
        ("ＨＥＬＬＯ\u3000ｗｏｒｌｄ！", "hello world", None),
        ("\u0441at M\u043escow", "cat moscow", None),
        ("M\u043ec\u043a\u0432a п\u0070ивет", "москва привет", None),
        ("ΟΔΟΣ ΟΔΟΣ", "οδοσ οδος", None),
        ("İstanbul", "istanbul", None),
        ("IŞIK İçin", "ışık için", "tr"),
        ("ár nAthair", "ár n-athair", "ga"),
        ("şi ţara", "și țara", "ro"),
        ("مي\u200cروم كتـاب", "میروم کتاب", "fa"),
        ("togʻ oʻzbek", "tog' o‘zbek", "uz"),
        ("അവന്\u200d", "അവൻ", None),
    ],
)
def test_a_right_transcript_has_no_errors(reference, hypothesis, language):
    assert rates(reference, hypothesis, language=language) == (0, 0)


@pytest.mark.parametrize(
    ("text", "normalised"),
    [
        ("It is 3.5, or 1,000 at 10:30; 50%.", "it is 3.5 or 1,000 at 10:30 50%"),
        ("3½ m²", "3 1/2 m2"),
        ("Maße, Masse; résumé", "maße masse résumé"),
        ("नमस्ते, दुनिया।", "नमस्ते दुनिया"),
        ("น้ำ", "น้ำ"),
        ("Привет, hello", "привет hello"),
        ("a < b > c (aside) [four words are read]", "a b c aside four words are read"),
        ("-5 to 3-5, C++ or C++!", "-5 to 3 5 c++ or c++"),
        ("col·legi", "col·legi"),
    ],
)
def test_what_is_spoken_stays(text, normalised):
    assert TextRules().normalize(text) == normalised


def test_mixed_text_counts_each_character_or_word_as_its_field_does():
    counted = count_errors("我用 my iphone 打电话", "你用my phone打电话", mixed=True)
    assert (counted["words"], counted["substitutions"]) == (7, 2)
    assert (counted["characters"], counted["character_errors"]) == (14, 2)
    assert count_errors("今天 天气", "今天天气")["character_errors"] == 1  # By the first rules.


LETTERS = "aIİıiΣσςßẞnAtсcоoГгΑ1３½².,'’ʼ´`<>[]{}(+!-%·l/ "
LETTERS += "\t\u0307\u0301\u200d\u00ad\u0e33\u0e4d\u0e32ｶﾞ今ـيﷺᄀ가ㄱന്"


@settings(max_examples=400, derandomize=True, deadline=None)
@given(
    st.text(
        st.sampled_from(LETTERS) | st.characters(max_codepoint=0x1FFFF, exclude_categories=["Cs"]),
        max_size=12,
    ),
    st.sampled_from([None, "tr", "ga", "fa", "uz"]),
    st.booleans(),
)
def test_normalising_twice_changes_nothing(text, language, keep_tags):
    rules = TextRules(language=language, keep_tags=keep_tags)
    assert rules.normalize(once := rules.normalize(text)) == once


def test_inspect_points_out_tags_digits_and_a_missing_language(tmp_path):
    path, _ = make_corpus(
        tmp_path, ["yes <COMMA> no [noise]", "3.5 ışık (güler)"], speakers=2, each=2
    )
    report = inspect_corpus(path)
    assert report["tags"] == {"<COMMA>": 2, "[noise]": 2} and "<" not in report["characters"]
    said = cli_here("data", "inspect", path)
    assert all(
        words in said for words in ("Tags are left out", "Digits are not", "such as tr", "(güler)")
    )
    assert inspect_corpus(path, text={"keep_tags": True})["words"] == report["words"] + 4


def test_a_stored_model_is_scored_by_its_own_rules_unless_others_are_asked_for(tmp_path):
    path, _ = make_corpus(tmp_path, ["Mr. Smith won't pay twenty dollars [noise]"], 1, 1)

    def wer(**text):
        with mock.patch("trainers.models.recognizer.Recognizer.decode") as decode:
            decode.return_value = ["mister smith will not pay $20"]
            return evaluate(STORED / "model", path, text=text)["wer"]

    assert load_model(STORED / "model").text_rules == FIRST_RULES
    assert [wer(), wer(normalizer="v2"), wer(normalizer="whisper_english")] == [6 / 7, 5 / 6, 0]
    with pytest.raises(InputError, match="language: is for the normalizer v2"):
        wer(language="tr")


@pytest.mark.slow
def test_a_stored_sweep_and_training_go_on_with_the_text_that_they_began_with(tmp_path):
    home = shutil.copytree(STORED, tmp_path / "home")
    write_manifest(home / "train.jsonl"), write_manifest(home / "test.jsonl", 3, "test")
    for _ in range(2):
        with pytest.warns(InputWarning, match="keeps the text normaliser that it began with"):
            results = run_without_ray(home / "sweep.yaml", home / "sweep", "confirm.seeds=3")
    folder = home / "sweep/jobs" / results.entries[-1].id
    assert load_model(folder).text_rules == FIRST_RULES
    with pytest.raises(InputError, match=r"data\.text\.normalizer: was v1, is now v2"):
        run_without_ray(home / "sweep.yaml", home / "sweep", "data.text.normalizer=v2")
    train(home / "best.yaml", home / "sweep.yaml", home / "new")
    assert load_model(home / "new").text_rules == TextRules()


@pytest.mark.slow
def test_a_sweep_runs_on_synthetic_mandarin_by_its_characters(tmp_path):
    words, rows = ["今天", "天气", "很好", "我们", "公园"], []
    for index in range(20):
        chosen = [words[(index + step * (1 + index // 5)) % 5] for step in range(3)]
        command = ["espeak-ng", "-v", "cmn", "-s", str(150 + index), "-w", f"{index}.wav"]
        subprocess.run([*command, "".join(chosen)], cwd=tmp_path, check=True)
        rows.append(
            {"audio": f"{index}.wav", "text": " ".join(chosen) + "。", "speaker": index % 5}
        )
    sweep = init_sweep(tmp_path / "sweep.yaml", write_rows(tmp_path / "train.jsonl", rows))
    assert yaml.safe_load(sweep.read_text())["objectives"] == ["cer", "gflops"]
    small = "space={width: 16, depth: 1, block: cgmlp}", "search={trials: 1}", "confirm=false"
    results = run_without_ray(sweep, tmp_path / "sweep", *small, "train.epochs=2")
    data, best = results.settings.data.as_stored(), results.best()
    assert (data["tokens"], data["dev"]["words"]) == (10, 6 * data["dev"]["utterances"])
    assert best.wer == best.cer
    lines = (tmp_path / "sweep/jobs" / best.job / "hypotheses.jsonl").read_text().splitlines()
    assert {len(json.loads(line)["reference"].split()) for line in lines} == {6}
