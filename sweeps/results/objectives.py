"""Viewing a ledger's results by other objectives than its own."""

from collections.abc import Sequence
from dataclasses import replace

from branchsweep_base.errors import InputError, unknown
from search_space.specs.files import load_architecture
from sweeps.config.objectives import ERROR_RATES, put_in_order
from sweeps.config.target import TargetSection
from sweeps.costs.metrics import COSTS
from sweeps.costs.model import CostModel, Costs
from sweeps.ledger.entries import Entry
from sweeps.ledger.records import Facts, Settings


def count_costs(entries: Sequence[Entry], cost_model: CostModel) -> dict[str, dict[str, Costs]]:
    """Count each job's costs afresh, by job and then by mode."""
    specs = {entry.architecture_id: entry.spec for entry in entries}
    costs = {key: cost_model.by_mode(load_architecture(spec)) for key, spec in specs.items()}
    return {entry.id: costs[entry.architecture_id] for entry in entries}


def with_objectives(
    facts: Facts, entries: list[Entry], objectives: str | Sequence[str]
) -> tuple[Facts, list[Entry]]:
    """Return copies with other objectives. The error rate stays, unless one is named."""
    settings = Settings.read(facts)
    names = _read_names(objectives, settings)
    lacking = tuple(name for name in names[1:] if name not in settings.cost_labels)
    if lacking:  # The sweep counted only the built-in ones and its own.
        target = (stored := settings.config.target) and TargetSection.model_validate(stored)
        cost_model = CostModel({}, settings.config.audio_seconds, lacking, target=target or None)
        counted = count_costs(entries, cost_model)
        entries = [
            replace(
                e, costs={mode: {**counted[e.id][mode], **own} for mode, own in e.costs.items()}
            )
            for e in entries
        ]
        labels = settings.plugin_costs | cost_model.plugin_labels
        facts = facts | {"plugin_costs": {name: one.model_dump() for name, one in labels.items()}}
    return facts | {"config": facts["config"] | {"objectives": list(names)}}, entries


def _read_names(objectives: str | Sequence[str], settings: Settings) -> tuple[str, ...]:
    names = objectives.replace(",", " ").split() if isinstance(objectives, str) else [*objectives]
    labels = {name: COSTS[name].label for name in COSTS} | settings.cost_labels
    for name in (name for name in names if name not in ERROR_RATES):
        if name not in labels:
            raise InputError(f"objectives: {unknown('objective', name, [*ERROR_RATES, *labels])}")
        if labels[name].is_measured and name not in settings.measured_costs:
            raise InputError(
                f"objectives: this sweep has not measured {name}. Add it to the objectives of the "
                "sweep file and run that again, which keeps every result."
            )
    if not set(names) & set(ERROR_RATES):
        names.append(settings.config.error_rate)
    try:
        return put_in_order(tuple(names))
    except ValueError as error:
        raise InputError(f"objectives: {error}") from None
