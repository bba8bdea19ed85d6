"""Making a lexicon and a language model from a corpus's transcripts."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from branchsweep_base.document import Document
from branchsweep_base.errors import InputError
from branchsweep_base.outputs import Kind, check_output
from trainers.corpora.source import CorpusSource
from trainers.data.scored import own_part, read_part, refuse_bad_rows
from trainers.data.selection import Findings
from trainers.data.text import TextRules, as_words
from trainers.words.files import ORDER, write_words

PathLike = str | os.PathLike[str]
_MAX_ORDER = 6  # KenLM's, as it is usually built.


def make_lexicon(
    corpus: PathLike | Mapping[str, Any],
    out: PathLike,
    *,
    lm: PathLike | None = None,
    order: int = ORDER,
    normalize_text: bool = True,
    text: Mapping[str, Any] | None = None,
    allow_commands: bool = False,
    skip_bad_rows: bool = False,
    force: bool = False,
) -> dict[str, Any]:
    """Write the words of a corpus's transcripts to `out`, and with `lm` an ARPA model of them.

    Of a corpus that is divided into parts, only the training part is read.
    """
    keys = dict(corpus) if isinstance(corpus, Mapping) else {"path": Path(corpus)}
    source, findings = Document("corpus", keys).validate(CorpusSource), Findings()
    lexicon, model = Path(out), Path(lm) if lm else None
    if not 2 <= order <= _MAX_ORDER:
        raise InputError(f"order: expected 2 to {_MAX_ORDER}, got {order}")
    if model and (model.resolve() == lexicon.resolve() or model.suffix.lower() == ".gz"):
        raise InputError(f"{model}: name a plain file of its own, such as lm.arpa")
    for path in filter(None, (lexicon, model)):  # Nothing marks either as ours.
        check_output(path, Kind("a file", None), force=force, inputs=[source.path])
    split = own_part(source, "train", allow_commands)
    rows = read_part(source, split, allow_commands, findings).utterances
    refuse_bad_rows(findings, skip_bad_rows, usable=bool(rows))
    findings.count_skipped()
    rules = TextRules().changed(**text or {})
    texts = (rules.normalize(row.text, ()) if normalize_text else row.text for row in rows)
    sizes = write_words((as_words(one, rules.is_mixed) for one in texts), lexicon, model, order)
    files = {"lexicon": str(lexicon), "lm": model and str(model)}
    return files | sizes | {"split": split, "notes": findings.notes}
