"""Profiling this machine, so that a sweep on another can forecast `rtf` for it."""

import os
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from branchsweep_base.document import Document
from branchsweep_base.errors import InputError
from branchsweep_base.outputs import check_output, write_output
from search_space.cost import cost
from search_space.specs.architecture import Architecture
from search_space.specs.tally import Tally
from sweeps.config.sweep import SweepConfig, load_sweep
from sweeps.config.target import profile_scope
from sweeps.costs.linear import TERMS, fit_weights, predict
from sweeps.costs.profile import PROFILE_FILE, Profile
from sweeps.plans.search import check_limits, draw_typical, survey_space
from trainers.data.parallel import Progress
from trainers.deployment.timing import real_time_factors
from trainers.machine.devices import choose_device, describe_processor
from trainers.machine.target import Target

MODELS = 40
_LEAST_MODELS = 2
_USUAL_TOKENS = {"characters": 30, "sentencepiece": 256}  # No corpus is read.
SweepFile = str | os.PathLike[str] | Mapping[str, Any] | None


def read_for_profile(sweep: SweepFile, overrides: Sequence[str] = ()) -> SweepConfig:
    """Read a sweep file without its corpora, teacher and earlier profile, which may be absent."""
    if isinstance(sweep, str | os.PathLike):
        document = Document.read(Path(sweep))
    else:
        document = Document("sweep", dict(sweep or {}))
    keys = document.data
    tokens = data.get("tokens") if isinstance(data := keys.get("data"), Mapping) else None
    if isinstance(tokens, Mapping):
        tokens = {key: value for key, value in tokens.items() if key != "model"}
    keys["data"] = {"train": "."} | ({"tokens": tokens} if tokens else {})
    for section, key in ("target", "profile"), ("search", "warm_start"), ("train", "teacher"):
        if isinstance(keys.get(section), Mapping):
            keys[section] = {name: one for name, one in keys[section].items() if name != key}
    device = keys.pop("rtf_device", "auto")
    keys["target"] = keys.get("target") or {"device": "cpu" if device == "auto" else device}
    return load_sweep(document, overrides)


def draw_models(config: SweepConfig, count: int) -> list[Architecture]:
    """Return an ablation's models, or random ones of a space within its counted limits."""
    tokens = config.data.tokens.size or _USUAL_TOKENS.get(config.data.tokens.kind, 256)
    survey, cost_model = survey_space(config, tokens), config.cost_model()
    if config.ablation:
        drawn = [survey.with_head(one.architecture) for one in config.variants()]
    else:
        check_limits(config, survey, cost_model, None)
        drawn = draw_typical(survey, cost_model.admit, count)
        drawn += map(survey.with_head, config.baseline_architectures())
    return list({spec.id: spec for spec in drawn}.values())


def _left_out_error(totals: Sequence[Tally], times: Sequence[float], index: int) -> float:
    rest = [
        (total, time)
        for at, (total, time) in enumerate(zip(totals, times, strict=True))
        if at != index
    ]
    weights = fit_weights([total for total, _ in rest], [time for _, time in rest], fine=True)
    return abs(predict(weights, totals[index]) / times[index] - 1)


def profile_device(
    out: str | os.PathLike[str],
    sweep: SweepFile = None,
    *,
    models: int = MODELS,
    overrides: Sequence[str] = (),
    force: bool = False,
    progress: Progress = lambda done, total: None,
) -> dict[str, Any]:
    """Time random models of a space on this machine, and write what each kind of work costs.

    `sweep` gives the space, the head and the `target`, and by default they are the default ones.
    No corpus is read. Returns what was written.
    """
    config = read_for_profile(sweep, overrides)
    inputs = [sweep] if isinstance(sweep, str | os.PathLike) else []
    check_output(out, PROFILE_FILE, force=force, inputs=inputs)
    if models < len(TERMS):
        raise InputError(f"--models: expected at least {len(TERMS)}, got {models}")
    assert config.target
    target, seconds = Target(**config.target.model_dump(exclude={"profile"})), config.audio_seconds
    specs, device = draw_models(config, models), choose_device(target.device)
    if len(specs) < _LEAST_MODELS:
        raise InputError("the space has one architecture. `branchsweep bench` times one.")
    times = real_time_factors(target, specs, seconds, device, progress)
    totals = [cost(spec, seconds).total for spec in specs]
    profile = Profile(
        processor=describe_processor(device),
        target=target,
        scope=profile_scope(config.space, config.train, seconds),
        rtf_per=dict(zip(TERMS, fit_weights(totals, times, fine=True), strict=True)),
        models=len(specs),
        median_error=statistics.median(
            _left_out_error(totals, times, i) for i in range(len(specs))
        ),
    )
    write_output(out, profile.model_dump_json(indent=1) + "\n", PROFILE_FILE, force=force)
    return profile.model_dump(mode="json") | {"source": profile.source}
