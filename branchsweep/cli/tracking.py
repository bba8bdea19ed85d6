"""Commands that show a sweep in MLflow."""

import json
from typing import Annotated

import typer

from branchsweep.cli.output import AsJson, err, out, print_json
from branchsweep.cli.results import Folder


def ui(
    folder: Folder,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Default: the first free one from 5000.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Serve the sweep's dashboard and MLflow, on this machine only, and print a link."""
    from dashboards.tracking.ui import serve_ui

    err.print("Starting MLflow. Ctrl-C stops it.")
    with serve_ui(folder, port) as served:
        if served.tunnel:
            err.print(f"On your own machine, run this, and then open the link:\n  {served.tunnel}")
        report = {"url": served.url, "tunnel": served.tunnel, "mlflow_url": served.mlflow_url}
        print(json.dumps(report) if as_json else served.url, flush=True)
        served.process.wait()
    raise typer.Exit(1)


def sync(
    folder: Folder,
    uri: Annotated[
        str | None,
        typer.Option(
            help="An MLflow server or database. Default: MLFLOW_TRACKING_URI, else the folder's."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Bring MLflow up to date with a sweep, after its store was down or its driver killed."""
    from dashboards.tracking.sync import sync_sweep

    report = sync_sweep(folder, uri)
    if as_json:
        return print_json(report)
    place = report["url"] or report["uri"]
    return out.print(f"{report['runs']} training(s) are up to date at {place}")
