"""Writing tables as CSV, Markdown or LaTeX, in which users' text stays text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from branchsweep_base.errors import InputError, unknown

TableFormat = Literal["markdown", "csv", "latex"]
SUFFIXES: dict[TableFormat, str] = {"markdown": "md", "csv": "csv", "latex": "tex"}

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # At a row's start, `\\` would take them as its own.
}


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    alignment: str  # `l` or `r` for each column.


def check_format(format: str) -> None:
    if format not in SUFFIXES:
        raise InputError(unknown("format", format, SUFFIXES))


def to_text(
    format: TableFormat, cautions: Sequence[str], tables: Sequence[Table], notes: Sequence[str]
) -> str:
    """Write tables in Markdown or LaTeX, between sentences that LaTeX gets as comments."""

    def sentences(lines: Sequence[str]) -> str:
        return "".join(f"{_comment(line) if format == 'latex' else line}\n" for line in lines)

    written = map(_latex if format == "latex" else _markdown, tables)
    return "\n".join(filter(None, [sentences(cautions), *written, sentences(notes)]))


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|~&$]", r"\\\g<0>", " ".join(text.split()))


def _markdown(table: Table) -> str:
    rule = ["---:" if side == "r" else "---" for side in table.alignment]
    header, *rows = (map(escape_markdown, row) for row in (table.header, *table.rows))
    lines = "".join(f"| {' | '.join(line)} |\n" for line in (header, rule, *rows))
    return f"**{escape_markdown(table.title)}**\n\n{lines}"


def _comment(text: str) -> str:
    return f"% {' '.join(text.split())}"


def _latex(table: Table) -> str:
    def line(texts: list[str]) -> str:
        name, *figures = (" ".join(one.split()).translate(str.maketrans(_LATEX)) for one in texts)
        signed = re.sub(r"(?<![^ (])-(?=\d)", "$-$", " & ".join(figures))
        ranges = re.sub(r"(\(\d+\.\d)-(?=\d+\.\d\))", r"\1--", signed)
        # Hyphens in a row, such as those of a cut's name, would be set as one dash.
        return re.sub("-(?=-)", "-{}", name) + rf" & {ranges} \\"

    top = [rf"\begin{{tabular}}{{{table.alignment}}}", r"\toprule", line(table.header), r"\midrule"]
    return "\n".join([*top, *map(line, table.rows), r"\bottomrule", "\\end{tabular}\n"])


def to_csv(rows: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_as_text(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _as_text(value: Any) -> Any:
    """Keep a spreadsheet from running text as a formula."""
    risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if risky else value
