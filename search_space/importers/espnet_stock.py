"""The reverse of importing: finding the ESPnet `encoder_conf` for a given architecture."""

from typing import Any

from pydantic import ValidationError

from branchsweep_base.document import list_problems
from search_space.importers.espnet_encoders import ATTENTIONS, ENCODERS, MERGES, RATES, Fields
from search_space.importers.names import first_few
from search_space.importers.stock import cut_keys, differences
from search_space.specs import layers
from search_space.specs.architecture import Architecture


class NotBuiltIn(Exception):
    """None of ESPnet's built-in encoders matches this architecture. The message says why."""


def _espnet_name(table: dict[str, Any], ours: object) -> str:
    return next(theirs for theirs, own in table.items() if own == ours)


def _family(layer: layers.Layer) -> str:
    one_branch = isinstance(layer, layers.AttentionLayer | layers.CgmlpLayer)
    return "branchformer" if one_branch or isinstance(layer, layers.ParallelLayer) else layer.block


def _branchformer(stack: list[layers.Layer]) -> Fields:
    first = stack[0]
    conf: Fields = {}
    if isinstance(first, layers.AttentionLayer | layers.CgmlpLayer) and not first.merge_projection:
        conf = {"use_attn": first.block == "attention", "use_cgmlp": first.block == "cgmlp"}
    elif isinstance(first, layers.ConcatLayer | layers.WeightedLayer):
        conf = {"merge_method": _espnet_name(MERGES, first.block)}
        if isinstance(first, layers.WeightedLayer):
            conf["attn_branch_drop_rate"] = [getattr(one, "branch_dropout", 0.0) for one in stack]
    else:  # A fixed weight of 0 or 1 leaves one branch and the projection.
        weights = [getattr(one, "cgmlp_weight", float(one.block == "cgmlp")) for one in stack]
        conf = {"merge_method": "fixed_ave", "cgmlp_weight": weights}
    return conf


def _propose(spec: Architecture, family: str) -> Fields:
    """Return a candidate `encoder_conf`. Shared options come from the first layer that has them."""
    stack, width, first = list(spec.layers), spec.width, spec.layers[0]
    absolute = spec.positions.kind != "none"
    with_attention = next((one for one in stack if isinstance(one, layers.WithAttention)), None)
    default_attention = "absolute" if absolute else "relative"
    attention = with_attention.attention if with_attention else default_attention
    conf: Fields = {
        "output_size": width,
        "num_blocks": len(stack),
        "input_layer": _espnet_name(RATES, spec.stem.rate),
        "attention_heads": with_attention.heads if with_attention else 1,
        "pos_enc_layer_type": "abs_pos" if absolute else "rel_pos",
    }
    if key := getattr(ENCODERS[family], "attention_key", None):
        conf |= {
            key: _espnet_name(ATTENTIONS, attention),
            "rel_pos_type": "legacy" if attention == "legacy_relative" else "latest",
        }
    if gated := next((one for one in stack if isinstance(one, layers.WithCgmlp)), None):
        conf |= {"cgmlp_linear_units": gated.hidden_units(width), "cgmlp_conv_kernel": gated.kernel}
    if family in ("branchformer", "conformer"):
        conf["stochastic_depth_rate"] = [getattr(one, "stochastic_depth", 0.0) for one in stack]
    match first:
        case layers.EBranchformerLayer():
            conf |= {"merge_conv_kernel": first.merge_kernel, "use_ffn": first.feed_forward}
            if first.feed_forward:
                conf |= {"macaron_ffn": first.macaron, "ffn_activation_type": first.activation}
                conf["linear_units"] = first.feed_forward_units(width)
        case layers.ConformerLayer():
            conf |= {"macaron_style": first.macaron, "activation_type": first.activation}
            conf |= {"use_cnn_module": first.convolution, "cnn_module_kernel": first.kernel}
            conf["linear_units"] = first.hidden_units(width)
        case layers.TransformerLayer():
            conf["normalize_before"] = first.norm == "pre"
            conf["linear_units"] = first.hidden_units(width)
        case _:
            return conf | _branchformer(stack)
    return conf | {"layer_drop_rate": first.layer_drop}


def built_in_encoder(spec: Architecture) -> tuple[str, Fields]:
    """Return ESPnet's `encoder` and `encoder_conf` for a `full`-mode architecture.

    Raises `NotBuiltIn` unless importing the result gives the architecture back. The meaning of each
    option is thus defined in the importer alone.
    """
    families = sorted(set(map(_family, spec.layers)))
    if len(families) > 1 or families[0] not in ENCODERS:
        blocks = dict.fromkeys(layer.block for layer in spec.layers)
        raise NotBuiltIn(f"none is a stack of {' and '.join(blocks)} layers")
    if spec.stem.kind != "conv2d":
        raise NotBuiltIn(f"none is exported with a {spec.stem.kind} stem")
    if any(getattr(layer, "activation", None) == "gelu" for layer in spec.layers):
        raise NotBuiltIn("release 202511 has no gelu")
    family = families[0]
    cut = [cut_keys(layer, spec.width) for layer in spec.layers]
    if found := [f"layers.{index}.{key}" for index, keys in enumerate(cut) for key in keys]:
        raise NotBuiltIn(f"its {family} encoder cannot match {first_few(found)}")
    conf = _propose(spec, family)
    try:
        described = ENCODERS[family].model_validate(conf).describe()
    except ValidationError as error:
        path, _ = list_problems(error)[0]
        raise NotBuiltIn(f"its {family} encoder has no matching {path[0]}") from None
    imported = Architecture.model_validate(described | {"frontend": spec.frontend})
    if found := differences(spec, imported):
        raise NotBuiltIn(f"its {family} encoder cannot match {first_few(found)}")
    return family, conf
