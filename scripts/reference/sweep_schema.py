"""The schemas of the sweep file and the architecture file, with their shorthands."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

from pydantic import BaseModel

from branchsweep.schemas import ARCHITECTURE_SCHEMA, SWEEP_SCHEMA
from reference.descriptions import FAMILIES, LIMITS, NAMED_VALUES, Key, Model, hover
from reference.json_forms import (
    NULL,
    PLUGIN_NAME,
    TEXT,
    Schema,
    any_of,
    document,
    list_of,
    mapping,
    one_name,
)
from reference.record_schema import RecordBuilder, accepts
from search_space.cuts.layers import Keep
from search_space.cuts.space import LAYER_TYPES
from search_space.spaces.choices import Range
from search_space.spaces.space import MODEL_KEYS, UNSEARCHED_STEM_KEYS
from search_space.spaces.stages import StageDepth
from search_space.specs.architecture import Architecture, Depth, Width
from search_space.specs.frontend import Frontend
from search_space.specs.layers import Downsample, Layer
from search_space.specs.positions import Positions
from search_space.specs.stems import Stem
from sweeps.config.ablation import OWN, OWN_DESCRIPTION, Ablation
from sweeps.config.objectives import ERROR_RATES, limit_key
from sweeps.config.search import Confirm
from sweeps.config.space import CUT_KEYS, SPACE_KEYS
from sweeps.config.sweep import SweepConfig
from trainers.data.config import Corpora, TokenConfig
from trainers.jobs.choices import RecipeChoices
from trainers.jobs.recipe import Recipe

_INDEX = r"-?\d+"


def _recipe_fields(model: Model = Recipe, prefix: str = "") -> Iterator[tuple[str, Model, str]]:
    """Yield the dotted key, the record and the name of each value in the recipe."""
    for name, info in model.model_fields.items():
        if isinstance(info.default, BaseModel):
            yield from _recipe_fields(type(info.default), f"{prefix}{name}.")
        else:
            yield prefix + name, model, name


@dataclass
class Change:
    """A key that an ablation can change: the value that it takes, and the keys below it."""

    value: Schema | None = None
    below: dict[str, "Change"] = field(default_factory=dict)
    is_open: bool = False  # Whether a plugin's keys may stand below it.

    def descendants(self) -> Iterator[tuple[tuple[str, ...], "Change"]]:
        for name, child in self.below.items():
            yield (name,), child
            yield from (((name, *path), inner) for path, inner in child.descendants())


class SweepBuilder(RecordBuilder):
    """Adds the keys whose forms do not follow from their types, such as spaces and ablations."""

    def special(self, key: str) -> Schema | None:
        match key:
            case "space":
                return self.space()
            case "objectives":
                return list_of(one_name([*ERROR_RATES, *NAMED_VALUES[key]], plugins=self.plugins))
            case "limits":
                return self.limits()
            case "target.profile":
                return any_of(TEXT, {"type": "object"}, NULL)
            case "search.strategy":
                return one_name(NAMED_VALUES[key], plugins=self.plugins)
            case "confirm":
                return any_of(self.value(Confirm), self.value(bool))
            case "data.test":
                corpora = self.value(Corpora)
                return any_of(corpora, mapping({"path": {"not": {}}}, corpora))
            case "data.tokens":
                return any_of(self.value(TokenConfig), self.key(TokenConfig, "kind", f"{key}.kind"))
            case "architecture.train":
                return mapping(self.recorded())
            case "ablation.baseline":
                return any_of(TEXT, self.value(Architecture))
            case "ablation.variants":
                return self.variants()
            case "ablation.grid":
                return self.changes(self.model_changes(), "grid", crossed=True)
            case "ablation.each_layer":
                return self.changes(self.part_changes(Layer), "changes.layers.N")
        return None

    def limits(self) -> Schema:
        keys = self.properties(LIMITS, "limits")
        if not self.plugins:
            return mapping(keys)
        positive = any_of(self.value(float) | {"exclusiveMinimum": 0}, NULL)
        return mapping(keys, patternProperties={f"^{limit_key(PLUGIN_NAME)}$": positive})

    def space_key(self, name: str, schema: Schema) -> Schema:
        return self.described(f"space.{name}", hover(Key(name, "", SPACE_KEYS[name])), schema)

    def model_keys(self) -> dict[str, Schema]:
        """Return the keys that a space draws once for each model, apart from the stem."""
        keys = self.properties(Architecture, "architecture")
        sizes = {"width": self.value(Width), "depth": self.value(Depth)}
        own = {name: self.space_key(name, schema) for name, schema in sizes.items()}
        return own | {name: keys[name] for name in MODEL_KEYS}

    def space(self) -> Schema:
        def factors(base: Model) -> Schema:
            keys = self.members(base)
            if base is Stem:
                keys = {name: one for name, one in keys.items() if name not in UNSEARCHED_STEM_KEYS}
            drawn = {name: self.choices(one, span=name == "rate") for name, one in keys.items()}
            by_key = mapping(drawn, self.plugins and base is Layer)
            return any_of(by_key, drawn[FAMILIES[base].tag], NULL)

        by_index = mapping({}, patternProperties={f"^{_INDEX}$": factors(Layer)})
        keys = {name: self.choices(one) for name, one in self.model_keys().items()}
        keys["stem"] = self.space_key("stem", factors(Stem))
        keys["layers"] = self.space_key("layers", any_of(by_index, NULL))
        of_layer = {name: self.choices(one) for name, one in self.members(Layer).items()}
        depth = self.described(
            "space.stages.depth", "The number of layers.", self.value(StageDepth)
        )
        stage = mapping(of_layer | {"depth": self.choices(depth)}, self.plugins)
        keys["stages"] = self.space_key("stages", {"type": "array", "items": stage, "minItems": 1})
        return mapping(keys | of_layer, self.plugins)

    def cut_keys(self) -> dict[str, Schema]:
        """Return one value of each key of a cut, apart from `layers`."""
        amount = self.value(float) | {"exclusiveMinimum": 0}
        values = {"keep": one_name(get_args(Keep), plugins=False), "heads": amount, "units": amount}
        values |= {"downsample": self.value(Downsample), "stem": amount | {"maximum": 1}}
        return {
            name: self.described(f"cuts.{name}", hover(Key(name, "", CUT_KEYS[name])), schema)
            for name, schema in values.items()
        }

    def cut_space(self) -> Schema:
        keys = {
            name: self.choices(one, span=name != "keep") for name, one in self.cut_keys().items()
        }
        by_index = {f"^{_INDEX}$": mapping({name: keys[name] for name in LAYER_TYPES})}
        layers = any_of(mapping({}, patternProperties=by_index), NULL)
        text = hover(Key("layers", "", CUT_KEYS["layers"]))
        return mapping(keys | {"layers": self.described("cuts.layers", text, layers)})

    def cut_changes(self) -> Change:
        below = {name: Change(one) for name, one in self.cut_keys().items()}
        layer = Change(None, {name: below[name] for name in LAYER_TYPES})
        train = self.model_changes().below["train"]
        return Change(None, below | {"layers": Change(None, {_INDEX: layer}), "train": train})

    def with_parent(self) -> Schema:
        """Return the schema of a sweep file that has a parent."""
        root, own = self.cut_changes(), self.properties(Ablation, "ablation")
        variant = self.changes(root, "cut.changes")
        variant["properties"][OWN] = any_of(TEXT, self.value(Architecture))
        own["variants"] = {"type": "object", "additionalProperties": any_of(variant, TEXT)}
        own["grid"] = self.changes(root, "cut.grid", crossed=True)
        own["each_layer"] = self.changes(root.below["layers"].below[_INDEX], "cut.changes.layers.N")
        keys = self.properties(SweepConfig, "")
        keys |= {"space": any_of(self.cut_space(), NULL), "ablation": mapping(own)}
        return mapping(keys, required=["data"])

    def recorded(self) -> dict[str, Schema]:
        """Return the recipe's keys in which one model may differ from another."""
        with_values = RecipeChoices().with_values
        return {
            key: self.key(model, name, f"train.{key}")
            for key, model, name in _recipe_fields()
            if accepts(with_values, {key: model.model_fields[name].default})
        }

    def part_changes(self, base: Model) -> Change:
        keys = self.members(base)
        below = {name: Change(one) for name, one in keys.items()}
        return Change(keys[FAMILIES[base].tag], below, self.plugins and base is Layer)

    def model_changes(self) -> Change:
        layer, train = self.part_changes(Layer), Change()
        for key, one in self.recorded().items():
            node = train
            for name in key.split("."):
                node = node.below.setdefault(name, Change())
            node.value = one
        below = {name: Change(one) for name, one in self.model_keys().items()} | layer.below
        below |= {FAMILIES[b].section: self.part_changes(b) for b in (Stem, Frontend, Positions)}
        whole = self.key(Architecture, "layers", "architecture.layers")
        below |= {"layers": Change(whole, {_INDEX: layer}, self.plugins), "train": train}
        return Change(None, below, self.plugins)

    def changes(self, root: Change, name: str, *, crossed: bool = False) -> Schema:
        """Accept keys that are nested, dotted or both. In a grid, each takes a list or a range."""

        def forms(node: Change, name: str, crossed: bool) -> Schema:
            one = [node.value] if node.value else []
            if node.below:
                one.append(self.define(name, self.changes(node, name, crossed=crossed)))
            if crossed:
                single = forms(node, name.replace("grid", "changes", 1), False)
                one += [list_of(single, minItems=1), self.value(Range)]
            return any_of(*one)

        named, indexed = {}, {}
        for path, node in root.descendants():
            schema = forms(node, ".".join([name, *path]).replace(_INDEX, "N"), crossed)
            if _INDEX in path:
                indexed["^" + r"\.".join(path) + "$"] = schema
            else:
                named[".".join(path)] = schema
        return mapping(named, root.is_open, **({"patternProperties": indexed} if indexed else {}))

    def variants(self) -> Schema:
        changes = self.changes(self.model_changes(), "changes")
        text, own = hover(Key(OWN, "", OWN_DESCRIPTION)), any_of(TEXT, self.value(Architecture))
        changes["properties"][OWN] = self.described(f"ablation.variants.NAME.{OWN}", text, own)
        return {"type": "object", "additionalProperties": any_of(changes, {"type": "string"})}


def make_schemas() -> dict[Path, str]:
    """Return the text of each schema, by its path. Raises ValueError for an undescribed key."""
    single = SweepBuilder(plugins=True)  # An architecture file does not name its plugins.
    architecture = {"allOf": [single.value(Architecture)]}
    strict = SweepBuilder(plugins=False)
    without_plugins = strict.value(SweepConfig)
    with_plugins = SweepBuilder(plugins=True, definitions=strict.definitions).value(SweepConfig)
    sweep = {"if": {"required": ["plugins"]}, "then": with_plugins, "else": without_plugins}
    cuts = SweepBuilder(plugins=True, definitions=strict.definitions).with_parent()
    has_parent = {"required": ["parent"], "properties": {"parent": {"not": {"type": "null"}}}}
    sweep = {"if": has_parent, "then": cuts, "else": sweep}
    return {
        SWEEP_SCHEMA: document("Branchsweep sweep file", sweep, strict.definitions),
        ARCHITECTURE_SCHEMA: document("Branchsweep architecture", architecture, single.definitions),
    }
