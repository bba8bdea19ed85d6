"""Opening a sweep's ledger for a run: refuse what may not change, and record what did."""

import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from branchsweep_base.document import dump_yaml
from branchsweep_base.errors import InputError, warn
from branchsweep_base.storage import digest, write_text
from sweeps.config.changes import fixed_settings, list_changes
from sweeps.config.sweep import SweepConfig
from sweeps.config.tracking import without_credentials
from sweeps.costs.model import CostModel
from sweeps.ledger.records import Measurements, Settings, State
from sweeps.ledger.store import RESOLVED_CONFIG, Ledger
from sweeps.plans.earlier import dump_inputs, inputs_so_far, stored_config
from sweeps.plans.plan import Plan
from sweeps.results.results import Results
from sweeps.running.provenance import changed_utterances, describe_run, record_utterances
from sweeps.runs.restarting import restart, scored_tests
from trainers.training.kinds import kinds_of

_START_ANEW = "Undo the change to go on with it, or start a new sweep with another --out."
_NEW_STEM = "(an added model's stem can change which utterances are long enough)"


class IncomparableError(InputError):
    """A sweep's data or recipe has changed. `teaches` is whether a new sweep can learn from it."""

    def __init__(self, message: str, *, teaches: bool = False) -> None:
        super().__init__(message)
        self.teaches = teaches


def open_run(ledger: Ledger, plan: Plan) -> CostModel:
    """Record this run's settings, and return the cost model that the sweep goes on with."""
    facts, entries = ledger.read()
    earlier = Results(ledger.folder, facts, entries, "running") if facts else None
    settings, state = _settings(plan, earlier), earlier.state if earlier else State()
    run: dict[str, Any] = describe_run() | {
        "placement": plan.placement.summary(),
        "rtf_device": settings.rtf_device,
    }
    started, cost_model = (
        State(ending=None, gave_up=False, runs=[*state.runs, run]),
        plan.cost_model,
    )
    if earlier and entries:
        _refuse_changes(earlier, plan, settings)
        _warn_of_changes(earlier, settings, run["versions"])
        cost_model = restart(ledger, earlier, plan.config, settings, started, cost_model)
    else:
        found = Measurements(chance=plan.chance, forecasts=dict(cost_model.forecasts))
        ledger.restart(settings.as_facts() | started.as_facts() | found.as_facts(), {})
    record_utterances(ledger.folder, plan.data)
    write_text(ledger.folder / RESOLVED_CONFIG, dump_yaml(settings.config.as_stored()))
    return cost_model


def _settings(plan: Plan, earlier: Results | None) -> Settings:
    config, summary, uri = plan.config, plan.summary(), plan.config.tracking.chosen_uri()
    known = earlier.settings if earlier else None
    own = {
        "sweep_id": known.sweep_id if known else uuid.uuid4().hex,
        "created": known.created if known else time.time(),
        "config": config.as_stored(),
        "baselines": (known.baselines if known else {}) | summary["baselines"],
        "fingerprint": plan.data.fingerprint,
        "tests": plan.data.test_fingerprint,
        "inputs": dump_inputs(plan.inputs),
        "plugins": [digest(path.read_bytes().hex()) for path in config.plugins],
        "plugin_costs": plan.cost_model.plugin_labels,
        "trial_kinds": list(kinds_of(config.train)),
        "tracking_uri": uri and without_credentials(uri),
    }
    return Settings.read(summary | own)


def _refuse_changes(earlier: Results, plan: Plan, settings: Settings) -> None:
    """Raise InputError if new trials would not compare with the earlier ones."""
    config, folder, before = plan.config, earlier.folder, earlier.settings
    stored = stored_config(earlier)
    fixed = fixed_settings(stored, before.fingerprint), fixed_settings(config, settings.fingerprint)
    if changes := list(list_changes(*fixed)):
        has_new_inputs = not set(config.inputs()) <= set(inputs_so_far(stored, earlier))
        if any(change.startswith("data") for change in changes):
            changes += [_NEW_STEM] * has_new_inputs + list(changed_utterances(folder, plan.data))
        is_same_kind = fixed[0].get("parent") == fixed[1].get("parent")
        is_search = not (config.ablation or earlier.is_ablation) and bool(settings.space.size)
        has_results = any(entry.has_result for entry in earlier.entries)
        message = _refusal(folder, changes, _START_ANEW)
        raise IncomparableError(message, teaches=is_search and is_same_kind and has_results)
    scored = {name: one for name, one in scored_tests(earlier).items() if name in settings.tests}
    if changes := list(list_changes(scored, {k: settings.tests[k] for k in scored}, "data.test")):
        cure = (
            "Models have been scored on the earlier content. Give the new one another name, as in "
            "`test: {NAME: PATH}`, and it is scored from the saved weights."
        )
        raise InputError(_refusal(folder, [*changes, *changed_utterances(folder, plan.data)], cure))
    if changes := _changes_of_device(stored, before, plan):
        raise InputError(_refusal(folder, changes, _START_ANEW))
    epochs = (epoch for entry in earlier.entries for epoch in entry.outcome.curve)
    if config.search.steer_by == "dev_loss" and not all(epoch.dev_loss for epoch in epochs):
        raise InputError(
            f"search.steer_by: {folder} holds trials whose dev loss was not recorded. "
            "Choose another measure, or start a new sweep with another --out."
        )


def _refusal(folder: Path, changes: Sequence[str], cure: str) -> str:
    return "\n  ".join([f"{folder} holds a sweep with other settings:", *changes]) + f"\n{cure}"


def _changes_of_device(stored: SweepConfig, before: Settings, plan: Plan) -> list[str]:
    """List an edit of `rtf_device` that moves the measuring between a CPU and a GPU.

    Left at `auto` it follows the training, which may move to any machine. That gives a warning.
    """
    was, now = before.measuring_device.partition(":")[0], "cuda" if plan.timer else "cpu"
    kept = [name for name in plan.cost_model.measured if name in before.measured_costs]
    if (
        not kept
        or was == now
        or stored.audio_seconds != plan.config.audio_seconds
        or stored.target
        or plan.config.target
    ):
        return []
    if stored.rtf_device != plan.config.rtf_device:
        return [f"rtf_device: was timed on {was}, and would now be timed on {now}"]
    for name in kept:
        warn(
            f"{name} was timed on {was}, and is now timed on {now}. The search and "
            f"limits.max_{name} keep the first forecast. Once another model is trained, all are "
            "timed afresh."
        )
    return []


def _warn_of_changes(earlier: Results, settings: Settings, versions: dict[str, str]) -> None:
    if settings.plugins != earlier.settings.plugins:
        warn(
            "the plugins have changed since this sweep last ran. Earlier trials used the old code."
        )
    runs = earlier.state.runs
    if runs and (newer := list(list_changes(runs[-1]["versions"], versions))):
        warn(f"libraries have changed since this sweep last ran ({'; '.join(newer)})")
