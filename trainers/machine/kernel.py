"""Running a real kernel on a GPU. As a script, it does so on the first and prints JSON.

It imports nothing of Branchsweep's, so that the script needs only torch on its path.
"""

import json
import warnings
from typing import Any

import torch


def run_kernel(index: int) -> dict[str, Any]:
    """Return what is known of the GPU, with the `problem` if it cannot compute.

    Nothing less proves it: torch counts GPUs whose driver is too old, and starts on those that it
    has no kernels for. This process keeps a CUDA context on the GPU.
    """
    found: dict[str, Any] = {}
    try:
        with warnings.catch_warnings(action="ignore"):  # Pages of what the error says in a line.
            card = torch.cuda.get_device_properties(index)
            found |= {"name": card.name, "uuid": f"GPU-{card.uuid}"}
            found["capability"] = f"{card.major}.{card.minor}"
            ones = torch.ones(64, 64, device=torch.device("cuda", index))
            if (total := (ones @ ones).sum().item()) != 64**3:
                raise RuntimeError(f"a product of matrices gave {total:g} for {64**3}")
            found["free_bytes"], found["total_bytes"] = torch.cuda.mem_get_info(index)
    except Exception as error:  # A build without CUDA raises AssertionError.
        line = (str(error).strip() or repr(error)).splitlines()[0]
        found["problem"] = line.partition(" Please ")[0].rstrip(".")
    return found


if __name__ == "__main__":
    print(json.dumps(run_kernel(0)))
