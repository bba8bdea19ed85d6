"""The `doctor` command."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from branchsweep.cli.output import AsJson, out, print_json

_SHOWN = ("python", "branchsweep", "torch", "torchaudio", "ray", "optuna", "mlflow")


def doctor(
    folder: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="Where sweep folders would go.")
    ] = Path("runs"),
    as_json: AsJson = False,
) -> None:
    """Say what a sweep would use here, and what is wrong. If anything is, exit with 1."""
    from branchsweep.machine import check_machine

    report = check_machine(folder)
    if as_json:
        print_json(report)
    else:
        for label, text in _rows(report):
            out.print(f"{label:<10}{text}")
        out.print()
        for problem in report["problems"]:
            out.print(f"Problem: {problem}", style="red")
        if report["ok"]:
            out.print("Nothing is wrong.")
    raise typer.Exit(0 if report["ok"] else 1)


def _size(count: int) -> str:
    return f"{count / 2**30:,.1f} GiB"


def _describe_gpu(gpu: dict[str, Any]) -> str:
    name = f"cuda:{gpu['index']}" + (f" ({gpu['name']})" if gpu["name"] else "")
    if gpu["problem"]:
        return f"{name}: cannot be used"
    free = f"{_size(gpu['free_bytes'])} of {_size(gpu['total_bytes'])} free"
    return f"{name}: works, {free}" + ", in exclusive mode" * gpu["exclusive"]


def _rows(report: dict[str, Any]) -> Iterator[tuple[str, str]]:
    versions, cores, memory = report["versions"], report["cores"], report["memory"]
    yield "Host", report["host"]
    yield "Versions", ", ".join(f"{name} {versions[name]}" for name in _SHOWN if name in versions)
    build = f"torch is built for CUDA {report['cuda']}" if report["cuda"] else "CUDA is not loaded"
    yield "Driver", f"{report['gpu_driver'] or 'none from NVIDIA'}; {build}"
    if report["visible_gpus"] is not None:
        yield "Visible", f"CUDA_VISIBLE_DEVICES={report['visible_gpus']}"
    for text in list(map(_describe_gpu, report["gpus"])) or ["none"]:
        yield "GPU", text
    yield (
        "Cores",
        f"{cores['granted']} granted of {cores['machine']}; the load is {cores['load']:.1f}",
    )
    yield "Memory", "{} granted, {} available".format(*map(_size, memory.values()))
    for name, disk in report["disks"].items():
        yield "Disk", f"{_size(disk['free_bytes'])} free for {disk['folder']} ({name})"
    seconds = report["ray"]["start_seconds"]
    yield "Ray", "does not start" if seconds is None else f"started and ran a task in {seconds:g} s"
    placement = report["placement"]
    where = f"{len(placement['devices'])} GPU(s)" if placement["devices"] else "the CPU"
    workers = f"{placement['parallel']} trial(s) at a time"
    yield "A sweep", f"up to {workers} on {where}, each with {placement['threads']} thread(s)"
