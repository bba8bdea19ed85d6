"""What a plan must know of the runs that its folder has had."""

import warnings
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from branchsweep_base.document import Document
from branchsweep_base.errors import InputError, InputWarning, warn
from search_space.specs.frontend import AnyFrontend, Frontend
from search_space.specs.stems import AnyStem, Stem
from sweeps.config.sweep import SweepConfig
from sweeps.ledger.store import Ledger
from sweeps.results.results import Results, load_results
from trainers.data.text import FIRST_RULES, NEWER_RULES, TextRules

Inputs = list[tuple[Frontend, Stem]]
_INPUTS = TypeAdapter(list[tuple[AnyFrontend, AnyStem]])


def results_so_far(folder: Path | None) -> Results | None:
    """Return the folder's results, if a trial has started there."""
    with suppress(InputError):  # It has not started, or `run_plan` will say what is wrong.
        if folder and (results := load_results(folder)).entries:
            return results
    return None


def stored_config(results: Results) -> SweepConfig:
    """Read the last run's sweep file again, so that keys of later releases take their defaults.

    A stored plugin path is never run: only the user's own sweep file can ask for that.
    """
    kept = {k: v for k, v in results.config.as_sweep().items() if k not in ("plugins", "search")}
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # Given at that run.
        return Document(str(Ledger(results.folder).path), kept).validate(SweepConfig)


def has_same_basis(config: SweepConfig, before: Results) -> bool:
    """Whether costs are stated for the same audio and the same target as in the last run."""
    target = config.target and config.target.model_dump(mode="json")
    return (config.audio_seconds, target) == (before.audio_seconds, before.config.target)


def with_text_so_far(config: SweepConfig, before: Results | None) -> SweepConfig:
    """Return the sweep with the text normaliser that it began with, unless it names another."""
    if not before:
        return config
    data = config.data.with_earlier_text(TextRules(**before.config.as_sweep()["data"]["text"]))
    if data.text != config.data.text and data.text == FIRST_RULES:
        warn(f"this sweep {NEWER_RULES}")
    return config.model_copy(update={"data": data})


def inputs_so_far(config: SweepConfig, before: Results | None) -> Inputs:
    """Return the front ends and stems of this run and all before it.

    So the training set stays the same in a narrower space, and earlier trials can be retrained.
    """
    if not before or config.parent or before.config.parent:
        return config.inputs()
    earlier = _INPUTS.validate_python(before.settings.inputs) or stored_config(before).inputs()
    return list(dict.fromkeys([*earlier, *config.inputs()]))


def dump_inputs(inputs: Inputs) -> list[object]:
    return _INPUTS.dump_python(inputs, mode="json")
