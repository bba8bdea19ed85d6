"""The cost seam: what a cost declares, and the table of all costs.

Objectives, limits, tables, figures, MLflow and `best` all follow from these declarations.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, Context
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from branchsweep_base.errors import InputError
from branchsweep_base.records import Frozen
from branchsweep_base.registry import Registry
from search_space.specs.architecture import Architecture
from search_space.specs.tally import Tally
from trainers.machine.target import Target

if TYPE_CHECKING:
    import torch

Count = Callable[[Tally], float]
# Given architectures with their heads, the seconds of audio and a device, a value for each.
Measure = Callable[[Sequence[Architecture], float, "torch.device"], Sequence[float]]

COUNTED, FORECAST = "counted", "forecast"
_EXPORT_SECONDS = 20.0
# An ONNX file's bytes beside its weights: for the front end, and for each operator in float and in
# int8. A parameter that stays a float takes 3 more, and a bias goes with a scale and a zero point.
_GRAPH_BYTES, _OPERATOR_BYTES, _INT8_FLOAT_BYTES = 110_000, (1500, 2000), 5
_TIMING_PASSES = 15  # What measuring a real-time factor takes, with building the model.

# The other fields of a point's row in JSON and CSV, and the other metrics of its run in MLflow.
RESERVED_NAMES = frozenset(
    """id mode name trial job baseline variant wer cer head_gflops seeds wer_low wer_high cer_low
    cer_high test_wer tests purpose seed status epochs train_seconds on_front error architecture
    failure rival baselines ties model learned cautions decided_by role proxy full summary
    train_loss dev_loss dev_wer dev_cer over_limits""".split()  # noqa: SIM905
)


class CostValue(NamedTuple):
    """`source` is `counted`, `forecast`, or such as `measured on cpu`."""

    value: float
    source: str


class CostLabel(Frozen):
    """How a cost is shown. A ledger stores it, so that results are read without their plugins."""

    unit: str  # Follows a number in a sentence, and names an axis.
    header: str  # Of a table's column.
    format: str = "#.3g"
    grows_with_audio: bool = True
    is_measured: bool = False

    def show(self, value: float) -> str:
        """Write a value for a table, without its unit, and a large one without an exponent."""
        text = format(value, self.format).removesuffix(".")
        return f"{value:,.0f}" if "e+" in text else text


@dataclass(frozen=True)
class CostMetric:
    """A positive cost that is either counted before training, or measured on a device.

    A measured cost is forecast until the search has ended, since nothing is timed beside a trial.
    """

    label: CostLabel
    count: Count | None = None
    measure: Measure | None = None
    # Given a model's forecast value and the seconds of audio. A time budget keeps this much back.
    seconds_to_measure: Callable[[float, float], float] = lambda value, seconds: 1.0
    is_whole: bool = False  # Whether its limit is a whole number.
    description: str = ""  # For the reference and the schemas.
    # For a cost that depends on where the model is served: what it becomes on a target.
    on_target: "Callable[[CostMetric, Target], CostMetric] | None" = None


def _real_time_factors(
    architectures: Sequence[Architecture], seconds: float, device: "torch.device"
) -> list[float]:
    from trainers.models.speed import real_time_factors  # Reading results must not import torch.

    return real_time_factors(architectures, seconds, device)


def _rtf_on(metric: CostMetric, target: Target) -> CostMetric:
    def measure(
        specs: Sequence[Architecture], seconds: float, device: "torch.device"
    ) -> list[float]:
        from trainers.deployment.timing import real_time_factors

        return real_time_factors(target, specs, seconds, device)

    def seconds_to_measure(rtf: float, seconds: float) -> float:
        exports = target.runtime == "onnxruntime"
        return metric.seconds_to_measure(rtf, seconds) + _EXPORT_SECONDS * exports

    return replace(metric, measure=measure, seconds_to_measure=seconds_to_measure)


def file_mb(total: Tally, target: Target | None = None) -> float:
    """Estimate the size of a model's file: its weights, and for onnxruntime its graph."""
    if target and target.runtime == "torch":
        return 4 * total.parameters / 1e6
    is_int8 = target is not None and target.precision == "int8"
    weights = total.parameters + (
        _INT8_FLOAT_BYTES * total.float_parameters if is_int8 else 3 * total.parameters
    )
    return (weights + _GRAPH_BYTES + _OPERATOR_BYTES[is_int8] * total.operators) / 1e6


COSTS = Registry(
    "cost",
    {
        "gflops": CostMetric(
            CostLabel(unit="GFLOPs", header="GFLOPs"),
            count=lambda total: total.flops / 1e9,
            description="Billions of FLOPs, by formula. One multiply-add is 2 FLOPs. Matrix "
            "products and convolutions count, and biases, norms, activations, softmax and the "
            "front end do not. A front end that pads is charged for the padding. A streaming model "
            "is counted chunk by chunk, without what its stem recomputes where chunks meet.",
        ),
        "params": CostMetric(
            CostLabel(unit="parameters", header="Params", format=",", grows_with_audio=False),
            count=lambda total: total.parameters,
            is_whole=True,
            description="The number of parameters, by formula.",
        ),
        "memory": CostMetric(
            CostLabel(unit="MB of memory", header="MB", format=",.1f"),
            count=lambda total: 4 * (total.parameters + total.activations) / 1e6,
            description="An estimate of the MB that float32 weights take, with the activations "
            "that a training step keeps for the backward pass. Dropout masks are left out.",
        ),
        "rtf": CostMetric(
            CostLabel(unit="real-time factor", header="RTF", is_measured=True),
            measure=_real_time_factors,
            seconds_to_measure=lambda rtf, seconds: _TIMING_PASSES * rtf * seconds,
            description="The seconds of computing for each second of audio, on the `target` or "
            "else on one thread of `rtf_device`. It is the quickest of 12 passes. "
            "Without a `target` it is of eager torch, "
            "and neither the front end nor a head's decoder is timed.",
            on_target=_rtf_on,
        ),
        "latency_ms": CostMetric(
            CostLabel(unit="ms of latency", header="Latency, ms", format=",g"),
            count=lambda total: total.latency_ms,
            description="How long the model waits for audio, however quickly it computes. A "
            "streaming model waits for one chunk, and 2.5 ms more for the default front end's "
            "window. Any other waits for all of `audio_seconds`.",
        ),
    },
    replaceable={
        "file_mb": CostMetric(
            CostLabel(unit="MB of file", header="File, MB", grows_with_audio=False),
            count=file_mb,
            on_target=lambda metric, target: replace(metric, count=partial(file_mb, target=target)),
            description="An estimate of the MB that the exported model takes, at the precision of "
            "the `target`. Without a target it is of a float ONNX file. A result has it only if it "
            "is an objective or a limit.",
        ),
    },
)


def register_cost(
    name: str,
    *,
    unit: str,
    count: Count | None = None,
    measure: Measure | None = None,
    header: str | None = None,
    grows_with_audio: bool = True,
) -> None:
    """Make `name` an objective, and `max_<name>` a limit. Give one of `count` and `measure`.

    `count(total)` computes the cost from a model's `Tally`, and must not fall as any part of that
    grows. `measure(architectures, seconds, device)` returns a cost for each architecture.
    """
    if (count is None) == (measure is None):
        raise InputError(f"cost '{name}': give one of count and measure")
    if name in RESERVED_NAMES or str(name).endswith("_source"):
        raise InputError(f"cost '{name}': reports have a field of that name. Choose another.")
    label = CostLabel(
        unit=unit,
        header=header or name,
        grows_with_audio=grows_with_audio,
        is_measured=measure is not None,
    )
    COSTS.register(name, CostMetric(label, count, measure))


def labels_of(names: Sequence[str]) -> dict[str, CostLabel]:
    return {name: COSTS[name].label for name in names}


def describe_costs(costs: Mapping[str, float], labels: Mapping[str, CostLabel]) -> str:
    """Write costs as in `0.25 GFLOPs, 120,000 parameters`."""
    return ", ".join(f"{format_cost(value)} {labels[name].unit}" for name, value in costs.items())


def show_gflops(value: float) -> str:
    return COSTS["gflops"].label.show(value)


def format_cost(value: float) -> str:
    """Write a cost in four digits, rounded up, so that it never reads as within a lower limit."""
    if isinstance(value, int):
        return f"{value:,}"
    return f"{float(Context(4, ROUND_CEILING).create_decimal(f'{value:.12g}')):,g}"
