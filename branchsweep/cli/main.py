"""The `branchsweep` command: its subcommands, and how each way of ending is reported."""

import errno
import sys
import warnings
from collections.abc import Callable
from typing import Any

import typer

from branchsweep.cli import (
    analysis,
    blocks,
    data,
    doctor,
    exporting,
    importing,
    models,
    presets,
    publishing,
    recognition,
    results,
    serving,
    sweeping,
    tracking,
)
from branchsweep.cli.output import err
from branchsweep.cli.torchrun import run_as_launched
from branchsweep_base.errors import InputError, InputWarning
from sweeps.running.interrupts import Interrupted, Interrupts
from trainers.jobs.errors import DivergedError

app = typer.Typer(
    help="Search for the speech encoder with the lowest WER for its compute.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_PANELS: dict[str, dict[str, Callable[..., None]]] = {
    "Run a sweep": {
        "doctor": doctor.doctor,
        "demo": sweeping.demo,
        "init": sweeping.init,
        "profile": serving.profile,
        "check": sweeping.check,
        "run": sweeping.run,
        "validate": sweeping.validate,
    },
    "Read its results": {
        "show": results.show,
        "ui": tracking.ui,
        "sync": tracking.sync,
        "best": results.best,
        "compare": publishing.compare,
        "plot": publishing.plot,
        "table": publishing.table,
        "rescore": serving.rescore,
        "hypotheses": results.hypotheses,
        "clean": results.clean,
    },
    "Architectures and models": {
        "cost": models.cost,
        "presets": presets.presets_command,
        "import": importing.import_command,
        "export": exporting.export_command,
        "pretrain": models.pretrain,
        "train": models.train,
        "evaluate": recognition.evaluate,
        "transcribe": recognition.transcribe,
        "bench": serving.bench,
        "analyze": analysis.analyze,
        "check-block": blocks.check_block,
    },
}
for panel, commands in _PANELS.items():
    for name, command in commands.items():
        app.command(name, rich_help_panel=panel)(command)
app.add_typer(data.app, name="data", rich_help_panel="Corpora")

_RESUMABLE = {"demo", "run", "pretrain", "train", "validate"}
_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}  # No fault of the user's input.


def _show_warning(message: Warning | str, category: type[Warning], *place: Any) -> None:
    source = "" if issubclass(category, InputWarning) else f"{category.__name__}: "
    err.print(f"warning: {source}{message}", style="yellow")


def main() -> None:
    """Exit with 0 when done, 2 on bad input, 130 or 143 when interrupted, and 1 otherwise."""
    run_as_launched(_run)


def _run() -> None:
    warnings.showwarning = _show_warning  # type: ignore[assignment]
    try:
        with Interrupts():
            app(prog_name="branchsweep")
    except InputError as error:
        _fail(str(error), 2)
    except OSError as error:
        place = f"{error.filename2 or error.filename}: " if error.filename else ""
        _fail(
            f"{place}{error.strerror or error}",
            2 if error.filename and error.errno not in _NO_ROOM else 1,
        )
    except DivergedError as error:
        _fail(str(error), 1)
    except Interrupted as interruption:
        if _RESUMABLE & set(sys.argv[1:2]):
            err.print("Interrupted. Nothing is lost: run the same command again to go on.")
        sys.exit(interruption.exit_status)


def _fail(message: str, status: int) -> None:
    err.print(f"error: {message}", style="red")
    sys.exit(status)
