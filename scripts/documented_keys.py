"""What the pages under docs/ say of each key, so that an editor's hover can say the same."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token

# By a table's first header, the section that its keys are in. Or else "Key under `section`".
_SECTIONS = {"Key": "", "Field": "architecture", "Fields": "layers"}
_CODE = re.compile(r"`([^`]+)`")


class Docs:
    """A key is documented by a row of a table that ends in "Meaning", or by its full name in a
    sentence."""

    def __init__(self, folder: Path) -> None:
        self._texts: dict[str, str] = {}
        parser = MarkdownIt("commonmark").enable("table")
        found = []
        for page in sorted(folder.glob("*.md")):
            tokens = parser.parse(page.read_text(encoding="utf-8"))
            for rank, key, text in (*_from_tables(tokens), *_from_sentences(tokens)):
                found.append((rank, key, _plain(text, page)))
        for _, key, text in sorted(found, key=lambda one: one[0]):
            self._texts.setdefault(key, text)

    def describe(self, key: str) -> str | None:
        return self._texts.get(key)


def _rows(tokens: list[Token]) -> Iterator[tuple[list[str], list[str]]]:
    """Each row of a table's body, with the table's header."""
    header, cells = [], []
    for token in tokens:
        if token.type == "tr_open":
            cells = []
        elif token.type == "inline":
            cells = [*cells, token.content]
        elif token.type == "thead_close":
            header = cells
        elif token.type == "tr_close" and header:
            yield header, cells
        elif token.type == "table_close":
            header = []


def _from_tables(tokens: list[Token]) -> Iterator[tuple[int, str, str]]:
    """A row that only points elsewhere ranks below one that explains."""
    for header, cells in _rows(tokens):
        under = re.fullmatch(r"(?:Key|Field) under `(.+)`", header[0])
        section = under[1] if under else _SECTIONS.get(header[0])
        if section is None or header[-1] != "Meaning":
            continue
        row = dict(zip(header, cells, strict=True))
        names, default = _CODE.findall(cells[0]), row.get("Default")
        parts = [row["Meaning"], default and f"Default: {default}".replace("Default: req", "Req")]
        text = " ".join(f"{part.rstrip('.')}." for part in parts if part)
        text = f"{', '.join(names)}: {text}" if names[1:] else text
        for name in names:
            if name.startswith("."):  # As in `limits.max_gflops`, `.max_params`.
                name = names[0].rpartition(".")[0] + name
            yield int(row["Meaning"].startswith("See ")), f"{section}.{name}".lstrip("."), text


def _from_sentences(tokens: list[Token]) -> Iterator[tuple[int, str, str]]:
    for opening, token in pairwise(tokens):
        if opening.type == "paragraph_open":
            for sentence in re.split(r"(?<=\.)\s+", token.content):
                for key in re.findall(r"`(\w+(?:\.\w+)+)[`:]", sentence):
                    yield 2, key, sentence


def _plain(text: str, page: Path) -> str:
    """Links name their page, since a hover cannot follow them."""
    text = text.replace("`", "")
    return re.sub(
        r"\[([^\]]+)\]\(([^)#]*)[^)]*\)", lambda m: f"{m[1]} (docs/{m[2] or page.name})", text
    )
