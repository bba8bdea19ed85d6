"""What the code says of each section and key. The schemas and the keys page both read it here."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel

from reference.markdown import code_list, join, unwrap
from search_space.spaces.choices import Range
from search_space.specs.architecture import Architecture
from search_space.specs.frontend import FRONTENDS, Frontend
from search_space.specs.head import Decoder, Head
from search_space.specs.layers import BLOCKS, Layer, ResidualLayer
from search_space.specs.positions import POSITIONS, Positions
from search_space.specs.stems import STEMS, Stem
from sweeps.config.ablation import Ablation
from sweeps.config.baselines import Baseline
from sweeps.config.objectives import limits_record
from sweeps.config.resources import Resources
from sweeps.config.search import Confirm, Search
from sweeps.config.sweep import SweepConfig
from sweeps.config.target import TargetSection
from sweeps.config.tracking import Tracking
from sweeps.costs.metrics import COSTS
from sweeps.strategies.strategy import STRATEGIES
from trainers.corpora.source import Columns, CorpusSource
from trainers.data.config import DataConfig, TokenConfig
from trainers.data.text import TextRules
from trainers.jobs.choices import RecipeChoices
from trainers.jobs.parent import Parent
from trainers.jobs.pretraining import Pretraining
from trainers.jobs.recipe import Recipe, SpecAugment

Model = type[BaseModel]

LIMITS = limits_record(tuple(COSTS.shipped))

# The name of each record's section. A record that users write needs a line here.
SECTIONS: dict[Model, str] = {
    SweepConfig: "",
    DataConfig: "data",
    Columns: "data.columns",
    TextRules: "data.text",
    TokenConfig: "data.tokens",
    CorpusSource: "corpus",
    Parent: "parent",
    Range: "range",
    TargetSection: "target",
    LIMITS: "limits",
    Baseline: "baselines",
    Search: "search",
    Confirm: "confirm",
    Ablation: "ablation",
    RecipeChoices: "train",
    Decoder: "train.decoder",
    SpecAugment: "train.spec_augment",
    Pretraining: "pretrain",
    Resources: "resources",
    Tracking: "tracking",
    Architecture: "architecture",
    Head: "head",
}

# The keys whose values name members of a registry, with each built-in member's description.
NAMED_VALUES = {
    "objectives": {name: one.description for name, one in COSTS.shipped.items()},
    "search.strategy": {name: STRATEGIES[name].description for name in STRATEGIES.built_in},
}


class Family(NamedTuple):
    """Records of several kinds, of which the key `tag` selects one."""

    section: str
    tag: str
    members: Mapping[str, Model]


FAMILIES: dict[Model, Family] = {
    Layer: Family(
        "layers", "block", {k: v for k, v in BLOCKS.items() if issubclass(v, ResidualLayer)}
    ),
    Stem: Family("stem", "kind", STEMS),
    Frontend: Family("frontend", "kind", FRONTENDS),
    Positions: Family("positions", "kind", POSITIONS),
}
TAG_REQUIRED = (Layer, Positions)  # The others have a default kind.


class Key(NamedTuple):
    """`kinds` names the members of a family that have the key, unless they all do."""

    name: str
    default: str
    meaning: str
    kinds: tuple[str, ...] = ()


def record_text(model: Model) -> str:
    """Return a record's docstring. A searchable recipe adds its own to the recipe's."""
    return join(unwrap(Recipe.__doc__) if model is RecipeChoices else "", unwrap(model.__doc__))


def field_text(model: Model, name: str) -> str:
    """Return a field's description. One that only overrides a default or a type inherits it."""
    fields = (getattr(base, "model_fields", {}).get(name) for base in model.__mro__)
    return next((field.description for field in fields if field and field.description), "")


def show(value: Any) -> str:
    """Write a value as YAML does, in backticks."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "`" + json.dumps(value).replace('"', "") + "`"


def field_default(model: Model, name: str) -> str:
    """Write a field's default. A section has none, since each of its keys has its own."""
    field = model.model_fields[name]
    if (model, name) == (Parent, "architecture"):  # It is read from the folder.
        return "unset"
    if field.is_required():
        return "required"
    if isinstance(field.default, Stem):
        return show(field.default.kind)
    if isinstance(field.default, BaseModel):
        return ""
    return "unset" if field.default_factory or field.default in (None, ()) else show(field.default)


def record_key(model: Model, name: str) -> Key:
    return Key(name, field_default(model, name), field_text(model, name))


def family_keys(base: Model) -> list[Key]:
    """Return the keys of every member. A key is listed once for each meaning that it has."""
    _, tag, members = FAMILIES[base]
    found: dict[tuple[str, str], dict[str, str]] = {}
    for kind, member in members.items():
        for name in member.model_fields:
            if name != tag:
                defaults = found.setdefault((name, field_text(member, name)), {})
                defaults[kind] = field_default(member, name)
    keys = [Key(tag, "required" if base in TAG_REQUIRED else "", field_text(base, tag))]
    for (name, meaning), defaults in found.items():
        kinds = tuple(defaults) if len(defaults) < len(members) else ()
        keys.append(Key(name, _defaults_by_kind(defaults), meaning, kinds))
    names = [key.name for key in keys]
    return sorted(keys, key=lambda key: names.index(key.name))


def _defaults_by_kind(defaults: Mapping[str, str]) -> str:
    """Write the commonest default, and then the kinds that have another."""
    values = list(defaults.values())
    usual = max(values, key=values.count)
    others = [f"{value} for `{kind}`" for kind, value in defaults.items() if value != usual]
    return ", ".join([usual, *others])


def hover(key: Key, *more: str) -> str:
    """Write the plain text that an editor shows for a key, or nothing if it has no description."""
    if not key.meaning:
        return ""
    kinds = f"Only for {code_list(key.kinds)}." if key.kinds else ""
    notes = {"": "", "unset": "", "required": "Required."}
    default = notes.get(key.default, f"Default: {key.default}.")
    return join(key.meaning, *more, f"{kinds} {default}".strip()).replace("`", "")
