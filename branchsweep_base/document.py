"""YAML files that remember where each key was written."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from branchsweep_base.errors import FieldError, InputError, KeyPath
from branchsweep_base.records import CommandLineText

Model = TypeVar("Model", bound=BaseModel)

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000  # After aliases are expanded.
MAX_NESTING = 32

_NULL_HINT = "To unset a key, give null."
_QUOTE_HINT = (
    "If it is text, put it in quotes that reach Branchsweep, as in --set \"name='[a] b'\"."
)
_CORE = "tag:yaml.org,2002:"
_NULL, _MERGE, _TEXT = (_CORE + name for name in ("null", "merge", "str"))


class _TextLoader(yaml.SafeLoader):
    """A YAML loader that leaves scalars as text.

    YAML 1.1 would read `no` as false, `010` as 8 and `1e-3` as text.
    """

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if isinstance(node, yaml.ScalarNode) and node.tag != _NULL and node.tag.startswith(_CORE):
            node.tag = _TEXT  # Even after `!!int`: the key's type decides.
        return super().construct_object(node, deep)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag = super().resolve(kind, value, implicit)
        return _TEXT if kind is yaml.ScalarNode and tag not in (_NULL, _MERGE) else tag


class _CommandLineLoader(_TextLoader):
    pass


_CommandLineLoader.add_constructor(_TEXT, lambda _, node: CommandLineText(node.value))


@dataclass
class Document:
    """Unvalidated data, and the place that each of its keys came from."""

    source: str
    data: dict[Any, Any]
    folder: Path = field(default_factory=Path.cwd)
    places: dict[tuple[str, ...], str] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "Document":
        document = cls(str(path), {}, path.absolute().parent)
        try:
            if path.stat().st_size > MAX_BYTES:
                raise InputError(f"{path}: a YAML file may hold at most {MAX_BYTES:,} bytes")
            loader = _TextLoader(path.read_bytes())
            root = loader.get_single_node()
            if not isinstance(root, yaml.MappingNode):
                raise InputError(f"{path}: expected lines of the form 'key: value'")
            document._index(root)
            document.data = loader.construct_document(root)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from error
        except yaml.YAMLError as error:
            raise InputError(_describe_syntax(path, error)) from error
        except RecursionError as error:
            raise InputError(f"{path}: nested more than {MAX_NESTING} levels deep") from error
        return document

    def _index(self, root: yaml.Node) -> None:
        """Note each key's line, and refuse repeated keys and runaway aliases."""
        pending: list[tuple[tuple[str, ...], yaml.Node]] = [((), root)]
        for path, node in pending:
            if len(pending) > MAX_VALUES or len(path) > MAX_NESTING:
                raise InputError(
                    f"{self.source}: with its aliases expanded, a YAML file may hold at most "
                    f"{MAX_VALUES:,} values, nested {MAX_NESTING} levels deep"
                )
            children = []
            if isinstance(node, yaml.MappingNode):
                children = [(str(key.value), key, value) for key, value in node.value]
            elif isinstance(node, yaml.SequenceNode):
                children = [(str(index), item, item) for index, item in enumerate(node.value)]
            for name, marker, child in children:
                below, place = (*path, name), f"{self.source}:{marker.start_mark.line + 1}"
                if below in self.places:
                    raise InputError(
                        f"{place}: {'.'.join(below)} is already set at {self.places[below]}. "
                        "Keep one of the two."
                    )
                self.places[below] = place
                pending.append((below, child))

    def override(self, assignment: str) -> None:
        """Apply one `dotted.key=value`."""
        key, equals, text = assignment.partition("=")
        path = tuple(key.strip().split("."))
        if not equals or not all(path):
            raise InputError(f"--set {assignment}: expected KEY=VALUE, such as search.trials=40")
        value = _read_typed(text, f"--set {key}")
        section = self.data
        for depth, name in enumerate(path[:-1], start=1):
            inner = section.get(name) or {}
            if not isinstance(inner, Mapping):
                parent = ".".join(path[:depth])
                raise InputError(f"--set {key}: {parent} has no keys inside. Set it as a whole.")
            # A copy, since an alias may share this mapping with another key.
            section[name] = {str(inner_key): item for inner_key, item in inner.items()}
            section = section[name]
        section[path[-1]] = value
        self.places = {at: place for at, place in self.places.items() if at[: len(path)] != path}
        for depth in range(1, len(path)):
            self.places.setdefault(path[:depth], "--set")
        self.places[path] = "--set"

    def validate(self, model: type[Model]) -> Model:
        try:
            return model.model_validate(self.data, context={"folder": self.folder})
        except ValidationError as error:
            problems = dict.fromkeys(self.locate(*problem) for problem in list_problems(error))
            raise InputError("\n".join(problems)) from None

    def locate(self, path: KeyPath, message: str) -> str:
        """Put the file, line and key in front of a message."""
        names = tuple(map(str, path))
        prefixes = (names[:length] for length in range(len(names), 0, -1))
        place = next((self.places[at] for at in prefixes if at in self.places), self.source)
        return ": ".join(filter(None, [place, ".".join(names), message]))


def _read_typed(text: str, source: str) -> Any:
    """Read a value from the command line: a YAML list, mapping, quoted text or null, or else text.

    Text is taken as it is typed, although YAML would see a comment, an anchor or a tag in it.
    """
    if not (text := text.strip()):
        raise InputError(f"{source}: has no value, perhaps from an unset variable. {_NULL_HINT}")
    is_marked = text.startswith(("[", "{", "'", '"'))
    try:
        loader = _CommandLineLoader(text)
        root = loader.get_single_node()
        if not (is_marked or isinstance(root, yaml.CollectionNode)):
            return None if text in ("null", "Null", "NULL", "~") else CommandLineText(text)
        assert root
        Document(source, {})._index(root)
        _refuse_lost_text(text, source)
        return loader.construct_document(root)
    except yaml.YAMLError as error:
        if not is_marked:
            return CommandLineText(text)
        raise InputError(f"{_describe_syntax(source, error)}. {_QUOTE_HINT}") from error
    except RecursionError as error:
        raise InputError(f"{source}: nested more than {MAX_NESTING} levels deep") from error


def _refuse_lost_text(text: str, source: str) -> None:
    """Refuse what YAML would drop from a typed value without a word."""
    tokens = list(yaml.scan(text))
    aliases = {token.value for token in tokens if isinstance(token, yaml.AliasToken)}
    ends = yaml.FlowEntryToken, yaml.FlowMappingEndToken, yaml.BlockEndToken, yaml.KeyToken
    for token, after in pairwise(tokens):
        start, end = token.start_mark.index, token.end_mark.index
        lost = text[end : after.start_mark.index].strip()
        if isinstance(token, yaml.AnchorToken) and token.value not in aliases:
            lost = text[start:end]
        if isinstance(token, yaml.TagToken) and token.value[0] != "!!":
            lost = text[start:end]
        if lost:
            raise InputError(f"{source}: YAML would leave out '{lost}'. {_QUOTE_HINT}")
        if isinstance(token, yaml.ValueToken) and isinstance(after, ends):
            raise InputError(f"{source}: a key has no value, after '{text[:end]}'. {_NULL_HINT}")


def list_problems(error: ValidationError) -> list[tuple[KeyPath, str]]:
    """Restate pydantic's errors for someone who is editing YAML."""
    problems: list[tuple[KeyPath, str]] = []
    for item in error.errors():
        if item["type"] == "default_factory_not_called":  # Caused by another field's error.
            continue
        path, cause = item["loc"], item.get("ctx", {}).get("error")
        if isinstance(cause, ValueError):
            path += cause.path if isinstance(cause, FieldError) else ()
            message = str(cause)
        elif item["type"] == "missing":
            message = "this key is required"
        elif item["type"] in ("model_type", "dict_type"):
            message = f"expected keys and values, got {item['input']!r}"
        elif item["type"] == "tuple_type":
            message = f"expected a list, got {item['input']!r}"
        else:
            rule = item["msg"].removeprefix("Input ").split(", unable to")[0]
            message = f"{rule}, got {'nothing' if item['input'] is None else repr(item['input'])}"
        problems.append((path, message))
    return problems


def _describe_syntax(source: object, error: yaml.YAMLError) -> str:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return f"{source}: not UTF-8 text ({str(error).splitlines()[0]}). Save it as UTF-8."
    problem = ", ".join(filter(None, [error.context, error.problem]))
    hint = ". Indent with spaces, not tabs." if "'\\t'" in problem else ""
    return f"{source}:{error.problem_mark.line + 1}: not valid YAML: {problem}{hint}"


def dump_yaml(data: Mapping[str, Any]) -> str:
    """Write YAML with the innermost mappings and lists on one line each."""
    return yaml.safe_dump(
        dict(data), sort_keys=False, default_flow_style=None, width=1000, allow_unicode=True
    )
