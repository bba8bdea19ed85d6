"""What `--set` makes of what users type."""

import pytest

from branchsweep import InputError
from branchsweep_base.document import Document


def value_of(text):
    document = Document("file", {})
    document.override(f"key={text}")
    return document.data["key"]


@pytest.mark.parametrize(
    "text",
    [
        "take #2/train.jsonl",
        "&a b",
        "*a",
        "#1",
        "!x y",
        "@home",
        "%d",
        "| a",
        "--- a",
        "a\\b",
        "it's",
        "1:30:00",
        "C:/a",
    ],
)
def test_text_is_taken_as_it_is_typed(text):
    assert value_of(text) == text


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("null", None),
        ("''", ""),
        ("'a #1'", "a #1"),
        ("[a, 'b #2', c#3]", ["a", "b #2", "c#3"]),
        ("kind: conv2d", {"kind": "conv2d"}),
        ("{a: null, b: &x [1], c: *x}", {"a": None, "b": ["1"], "c": ["1"]}),
    ],
)
def test_yaml_that_is_marked_as_such_stays_yaml(text, value):
    assert value_of(text) == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no value.*give null"),
        ("{max_gflops: }", "has no value"),
        ("{a: 1, a: 2}", "a is already set"),
        ("[{b: {a: 1, a: 2}}]", "a is already set"),
        ("[&a b]", "leave out '&a'"),
        ("'take' #2", "leave out '#2'"),
        ("path: take #2", "leave out '#2'"),
        ("[draft] notes", "put it in quotes"),
    ],
)
def test_what_would_be_lost_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        value_of(text)
