"""The `data` section of a sweep file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationInfo, model_validator

from branchsweep_base.errors import FieldError
from branchsweep_base.records import Count, Positive, Record, Seed, UserPath, as_list, one_of
from trainers.corpora.source import CorpusSource, ReadOptions
from trainers.data.text import TextRules, as_characters, tidy_spaces

_TokenKind = Literal["characters", "words", "sentencepiece"]
_Algorithm = Literal["unigram", "bpe"]
_PATH: TypeAdapter[Path] = TypeAdapter(UserPath)


def _path_or_source(value: Any, info: ValidationInfo) -> Path | CorpusSource:
    if isinstance(value, Mapping | CorpusSource):
        return CorpusSource.model_validate(value, context=info.context)
    return _PATH.validate_python(value, context=info.context)


Corpus = Annotated[Path | CorpusSource, BeforeValidator(_path_or_source)]
Corpora = Annotated[tuple[Corpus, ...], BeforeValidator(as_list), Field(min_length=1)]


def _name_tests(value: Any) -> Any:
    """Return the test sets by name. A mapping with `path` is one corpus, and not a set of names."""
    if value is None:
        return {}
    return value if isinstance(value, Mapping) and "path" not in value else {"test": value}


class TokenConfig(Record):
    """The tokens that a model writes. `tokens: words` is short for `tokens: {kind: words}`.

    Tokens come from the training text alone, and references are never mapped to an unknown token.
    So a dev or test word that the tokens cannot spell is an error, and the data summary counts such
    words. A trained model's folder holds its tokens.
    """

    kind: Annotated[_TokenKind, one_of("kind of token", _TokenKind)] = Field(
        "characters",
        description="`characters` or `words` makes a token of each one in the training text. "
        "`sentencepiece` trains subwords on up to 100,000 of its sentences, sampled evenly, "
        "covering every character and with the same result each time. `size`, `algorithm` and "
        "`model` imply `sentencepiece`.",
    )
    size: Annotated[Count, Field(le=100_000)] | None = Field(
        None,
        description="The number of SentencePiece tokens with the blank: 256 by default, and at "
        "most 100,000. A warning says if the text yields fewer.",
    )
    algorithm: Annotated[_Algorithm, one_of("algorithm", _Algorithm)] | None = Field(
        None, description="SentencePiece's algorithm: `unigram`, which is the default, or `bpe`."
    )
    model: UserPath | None = Field(
        None,
        description="Your own SentencePiece model, in place of `size` and `algorithm`. A blank is "
        "put before its pieces. Transcripts that it cannot spell give a warning, or an error if "
        "they are the majority.",
    )
    symbols: Annotated[tuple[str, ...], BeforeValidator(as_list)] = Field(
        (),
        description="Strings such as `<noise>` that are not normalised and stay in one piece. They "
        "may not hold spaces. They match exactly, also inside a word, but with `words` they need "
        "spaces around them like any word.",
    )

    @model_validator(mode="after")
    def _check_use(self) -> Self:
        for key in ("size", "algorithm", "model"):
            if getattr(self, key) and self.kind != "sentencepiece":
                raise FieldError((key,), f"is for kind: sentencepiece, not {self.kind}")
            if getattr(self, key) and self.model and key != "model":
                raise FieldError((key,), "is fixed by the model. Keep one of the two.")
        for symbol in self.symbols:
            if symbol.split() != [symbol]:
                raise FieldError(("symbols",), f"a symbol is text without spaces, got {symbol!r}")
        return self


def _name_kind(value: Any) -> Any:
    """Expand a bare kind to a mapping, and add the kind that SentencePiece's keys imply."""
    if isinstance(value, Mapping) and any(map(value.get, ("size", "algorithm", "model"))):
        return {"kind": "sentencepiece", **value}
    return {"kind": value} if isinstance(value, str) else value


class DataConfig(ReadOptions):
    """The corpora, and how they are split, filtered and turned into tokens.

    A corpus is a path, or a mapping with `path` and options of its own. `format`, `root`, `channel`
    and `columns` apply to every corpus that does not set its own. From a folder with several parts,
    `train`, `dev` and `test` each take the file or folder that is named for them, such as
    `train.tsv`, `validation/` or `dev-clean/`.
    """

    train: Corpora = Field(
        description="The corpus to train on, or a list of corpora. An utterance may last up to 600 "
        "s."
    )
    dev: Corpora | None = Field(
        None,
        description="The corpus or corpora that are scored after each epoch, and that steer the "
        "search. By default, dev is held out of `train`.",
    )
    test: Annotated[dict[str, Corpora], BeforeValidator(_name_tests)] = Field(
        default_factory=dict,
        description="A corpus, a list of corpora, or `{name: corpus, ...}` for several test sets. "
        "No set can be named `path`. A sweep scores them only after its search has ended, and no "
        "decision reads those scores.",
    )
    allow_commands: bool = Field(
        False, description="Whether to run the shell commands that a corpus gives as its audio."
    )
    skip_bad_rows: bool = Field(
        False,
        description="Whether to go on without bad rows, such as those with missing audio, and "
        "count them. Otherwise they are reported by file and line, and nothing is trained.",
    )
    dev_fraction: Annotated[float, Field(gt=0, lt=1)] = Field(
        0.15,
        description="The share of speakers that is held out when there is no `dev`. Setting both "
        "is an error.\n\n"
        "Whole speakers are held out, and `sp0.9-X` counts as speaker `X`. Utterances without a "
        "speaker, or from a corpus of one speaker, are held out one by one, by their position in "
        "the corpus. Dev is chosen first, so the duration limits and `max_hours` never change it.",
    )
    split_seed: Seed = Field(
        0,
        description="The seed of the dev split and the subsets. It is apart from the training "
        "seed, so that every seed is scored on the same dev set.",
    )
    max_hours: Positive | None = Field(
        None,
        description="Train on a subset of at most this many hours.\n\n"
        "Utterances are taken in a seeded order, each from the speaker who has had the least time "
        "so far. A smaller subset lies within a larger one. Only the chosen utterances are decoded "
        "and cached.",
    )
    max_dev_hours: Positive | None = Field(
        None,
        description="Score a subset of dev of at most this many hours. Set it for a large corpus, "
        "since dev is scored after every epoch.",
    )
    min_seconds: Annotated[float, Field(ge=0)] | None = Field(
        None, description="Train only on utterances that are at least this long."
    )
    max_seconds: Positive | None = Field(
        None, description="Train only on utterances that are at most this long."
    )
    normalize_text: bool = Field(
        True,
        description="Whether to normalise text by the rules in `text`, in the same way for "
        "training and scoring. Spaces are collapsed either way.",
    )
    text: TextRules = Field(TextRules(), description="The rules for normalising and scoring text.")
    tokens: Annotated[TokenConfig, BeforeValidator(_name_kind)] = Field(
        TokenConfig(),
        description="The tokens: `characters`, which is the default, `words`, `sentencepiece` or a "
        "mapping.",
    )
    cache_dir: UserPath | None = Field(
        None,
        description="The folder in which features are cached. The default is "
        "`BRANCHSWEEP_CACHE_DIR`, or else the user's cache folder. On a cluster, every machine "
        "must share it.\n\n"
        "Features are computed once for each utterance, and memory-mapped by every trial. They are "
        "keyed by the audio's path, size and modification time, the span and channel, and the "
        "front end. So new text, tokens or splits compute nothing again. Moved audio is computed "
        "again, but a sweep still knows it as the same data.\n\n"
        "Sweeps can share the cache, and two that need the same data at once compute it once. An "
        "interrupted run keeps what it has done. Nothing expires, so clear the cache with "
        "`branchsweep data cache --clear` when no sweep is using it.",
    )

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.min_seconds and self.max_seconds and self.min_seconds > self.max_seconds:
            raise FieldError(("min_seconds",), f"exceeds max_seconds ({self.max_seconds:g})")
        if self.dev and self.dev_fraction != type(self).model_fields["dev_fraction"].default:
            raise FieldError(("dev_fraction",), "has no effect beside data.dev. Keep one of them.")
        return self

    def clean_text(self, text: str) -> str:
        """Return a transcript as it is trained on and scored."""
        if not self.normalize_text:
            return tidy_spaces(text)
        # A model need not learn spaces that do not count, unless they part its tokens.
        text = self.text.normalize(text, self.tokens.symbols)
        return as_characters(text, self.text.is_mixed and self.tokens.kind != "words")

    def with_earlier_text(self, rules: TextRules) -> Self:
        """Return the section with the normaliser of an earlier run, unless it names one itself."""
        if self.text.model_fields_set:
            return self
        return self.model_copy(update={"text": TextRules(normalizer=rules.normalizer)})

    def source(self, corpus: Path | CorpusSource) -> CorpusSource:
        """Return a corpus with its own options, and this section's where it has none."""
        own = {"path": corpus} if isinstance(corpus, Path) else dict(corpus)
        shared = {key: getattr(self, key) for key in ReadOptions.model_fields}
        return CorpusSource(
            **shared | {key: value for key, value in own.items() if value is not None}
        )
