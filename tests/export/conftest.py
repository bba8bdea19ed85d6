import logging

import pytest


@pytest.fixture(autouse=True)
def no_trace_log(monkeypatch):
    """With pytest's handler on this logger, torch spends much of an export describing it."""
    log = logging.getLogger("torch.__trace")
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "addHandler", lambda handler: None)


@pytest.fixture
def untraced(monkeypatch):
    """Make an export's graphs run as the modules that they are, since tracing takes seconds."""
    modules = {}

    def save(source, graph, path, form):
        path.write_text(str(len(modules)))
        modules[path.read_text()] = graph.module.eval().requires_grad_(False)

    monkeypatch.setattr("trainers.export.programs.save_graph", save)
    monkeypatch.setattr(
        "trainers.models.exported.open_onnx", lambda path, _: modules[path.read_text()]
    )
