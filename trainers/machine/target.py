"""Where a model will run once it is shipped. No torch."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from branchsweep_base.errors import FieldError
from branchsweep_base.records import Count, Record, one_of
from trainers.machine.device_names import DeviceName

_Runtime = Literal["torch", "onnxruntime"]
_Precision = Literal["float32", "int8"]


class Target(Record):
    """The runtime and the device that will serve a model."""

    runtime: Annotated[_Runtime, one_of("runtime", _Runtime)] = Field(
        "onnxruntime", description="`onnxruntime`, which runs the model's export, or eager `torch`."
    )
    precision: Annotated[_Precision, one_of("precision", _Precision)] = Field(
        "float32", description="`float32`, or `int8` as `export --int8` writes it."
    )
    threads: Annotated[Count, Field(le=1024)] = Field(1, description="The runtime's threads.")
    device: DeviceName = Field(
        "cpu",
        description="`cpu`, `cuda` or one GPU such as `cuda:1`. It replaces `rtf_device`.",
    )

    @model_validator(mode="after")
    def _check_precision(self) -> Self:
        if self.device == "auto":
            raise FieldError(("device",), "a target is one kind of device. Give cpu or cuda.")
        if self.precision == "int8" and (self.runtime, self.device) != ("onnxruntime", "cpu"):
            raise FieldError(("precision",), "int8 is for onnxruntime on a CPU")
        return self

    def describe(self, processor: str) -> str:
        threads = f"{self.threads} thread{'s' * (self.threads > 1)}"
        return f"{processor}, {self.runtime} {self.precision}, {threads}"
