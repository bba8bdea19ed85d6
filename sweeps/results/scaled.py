"""A sweep's point at another size, where nothing has been measured."""

import os
from dataclasses import dataclass
from typing import Any

from branchsweep_base.outputs import write_output
from search_space.cost import cost
from search_space.spaces.scaling import scale_architecture
from search_space.spaces.targets import Target
from search_space.specs.architecture import Architecture
from search_space.specs.files import ARCHITECTURE_FILE, dump_architecture
from sweeps.results.points import Point


@dataclass(frozen=True)
class Scaled:
    proxy: Point
    target: Target
    seconds: float
    architecture: Architecture

    @classmethod
    def of(cls, proxy: Point, target: Target, seconds: float, **shape: Any) -> "Scaled":
        spec = scale_architecture(proxy.architecture, target, seconds=seconds, **shape)
        return cls(proxy, target, seconds, spec)

    @property
    def untested(self) -> bool:
        return self.architecture.id != self.proxy.id

    @property
    def note(self) -> str:
        origin = f"trial {self.proxy.trial} ({self.proxy.name})"
        if not self.untested:
            return f"Unchanged: no other size of {origin} is nearer to {self.target}."
        return f"Untested at this size: scaled to {self.target} from {origin}, and never trained."

    def report(self) -> dict[str, Any]:
        """Return what `best --scale-to --json` prints. Only `scaled_from` has error rates."""
        spec, total = self.architecture, cost(self.architecture, self.seconds).total
        amount = self.target.amount
        return {
            "id": spec.id,
            "mode": spec.mode,
            "name": spec.name,
            "untested": self.untested,
            "note": self.note,
            "wer": None,
            "cer": None,
            "gflops": total.flops / 1e9,
            "params": total.parameters,
            "target": {"gflops": amount / 1e9}
            if self.target.unit == "flops"
            else {"params": amount},
            "off_target": self.target.measure(spec, self.seconds) / amount - 1,
            "architecture": spec.model_dump(mode="json"),
            "scaled_from": self.proxy.front_row(),
        }

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        text = f"# {self.note}\n{dump_architecture(self.architecture)}"
        write_output(path, text, ARCHITECTURE_FILE, force=force)
