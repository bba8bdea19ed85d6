"""Carrying a ledger's results over to a run whose space, limits, costs or test sets may differ."""

import time
from collections.abc import Iterator
from dataclasses import replace

from sweeps.config.changes import list_changes, recorded_settings
from sweeps.config.sweep import SweepConfig
from sweeps.costs.model import CostModel
from sweeps.ledger.records import Change, History, Settings, State
from sweeps.ledger.store import Ledger
from sweeps.plans.earlier import has_same_basis, stored_config
from sweeps.results.objectives import count_costs
from sweeps.results.results import Results


def restart(
    ledger: Ledger,
    earlier: Results,
    config: SweepConfig,
    settings: Settings,
    state: State,
    cost_model: CostModel,
) -> CostModel:
    """Record a further run with all that follows from its changes, in one transaction.

    Return the cost model to go on with. A measured cost keeps its first forecast, so that limits
    admit the same architectures in each run, unless it is now for other audio or another target.
    """
    known, is_same_basis = earlier.measurements, has_same_basis(config, earlier)
    kept = known.of_costs(cost_model.measured if is_same_basis else ())
    kept = kept.model_copy(update={"forecasts": {**cost_model.forecasts, **kept.forecasts}})
    cost_model = replace(cost_model, forecasts=kept.forecasts)
    is_same_costs = {*earlier.cost_names, *earlier.config.bounds} == set(cost_model.names)
    costs = {} if is_same_basis and is_same_costs else count_costs(earlier.entries, cost_model)
    outdated = known.as_facts()
    facts = {key: value for key, value in earlier.facts.items() if key not in outdated}
    for record in settings, state, kept, _history(earlier, config, settings):
        facts |= record.as_facts()
    ledger.restart(facts, costs)
    return cost_model


def scored_tests(results: Results) -> dict[str, str]:
    """Return the fingerprints of the test sets that any model has been scored on, by name."""
    has_scored = results.measurements.tested or any(results.repeats.values())
    return results.history.removed_tests | (results.settings.tests if has_scored else {})


def _history(earlier: Results, config: SweepConfig, settings: Settings) -> History:
    history, scored = earlier.history, scored_tests(earlier)
    if not (edits := list(_edits(earlier, config, settings))):
        return history
    ended = sum(entry.ended is not None for entry in earlier.entries)
    change = Change(time=time.time(), run=len(earlier.state.runs), edits=edits, kept=ended)
    before = scored | earlier.settings.tests
    # A set that only has a new name is as early, or as late, as it was.
    early = {content for name, content in before.items() if name not in history.late_tests}
    new = [name for name, content in settings.tests.items() if content not in early]
    has_chosen = earlier.state.ending or scored or any(earlier.repeats.values())
    return History(
        changes=[*history.changes, change],
        late_tests=list(dict.fromkeys(history.late_tests + new * bool(has_chosen))),
        removed_tests={name: one for name, one in scored.items() if name not in settings.tests},
    )


def _edits(earlier: Results, config: SweepConfig, settings: Settings) -> Iterator[str]:
    before, stored = earlier.settings, stored_config(earlier)
    if not settings.space.size:  # Nothing is drawn, whatever space a release stored.
        stored = stored.model_copy(update={"space": config.space})
    yield from list_changes(recorded_settings(stored), recorded_settings(config))
    yield from list_changes(before.tests, settings.tests, "data.test")
    for one in settings.config.search.include:
        if one not in before.config.search.include:
            yield f"search.include: has gained {one['name']}"
