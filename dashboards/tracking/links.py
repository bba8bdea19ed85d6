"""Addresses in MLflow's UI, after the server's own."""

from dashboards.pages.dashboard import DASHBOARD

_TRAINING_PAGES = "?workflowType=machine_learning"  # Otherwise it opens those for GenAI.


def runs_path(experiment: str) -> str:
    return f"#/experiments/{experiment}/runs{_TRAINING_PAGES}"


def run_path(experiment: str, run: str) -> str:
    return f"#/experiments/{experiment}/runs/{run}{_TRAINING_PAGES}"


def page_path(experiment: str, parent: str) -> str:
    """Return the dashboard's. `ui` gives it a whole window, and any other server a frame."""
    return f"#/experiments/{experiment}/runs/{parent}/artifacts/{DASHBOARD}{_TRAINING_PAGES}"
