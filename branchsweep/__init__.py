"""Architecture search and ablation for speech-recognition encoders.

The names in `__all__` are the public API. Each is imported on first use, so that those which need
no torch stay quick.
"""

from importlib import import_module
from typing import Any

from branchsweep.shadowing import refuse_shadowed_packages

refuse_shadowed_packages()

_MODULES = {
    "Analysis": "trainers.analysis.report",
    "Architecture": "search_space.specs.architecture",
    "Context": "search_space.modules.context",
    "Cost": "search_space.cost",
    "InputError": "branchsweep_base.errors",
    "InputWarning": "branchsweep_base.errors",
    "Point": "sweeps.results.points",
    "Recognizer": "trainers.models.recognizer",
    "Results": "sweeps.results.results",
    "Tally": "search_space.specs.tally",
    "TrialKind": "trainers.training.kinds",
    "analysis_page": "dashboards.pages.analysis",
    "analyze": "trainers.analysis.run",
    "bench": "trainers.deployment.bench",
    "build_encoder": "search_space.modules.encoder",
    "check_block": "search_space.plugins.contract",
    "check_machine": "branchsweep.machine",
    "check_sweep": "branchsweep.api",
    "clean_sweep": "sweeps.results.cleaning",
    "clear_cache": "trainers.data.store",
    "compare_sweeps": "dashboards.pages.overlay",
    "comparison_table": "dashboards.comparisons",
    "cost": "search_space.cost",
    "describe_cache": "trainers.data.store",
    "download_corpus": "trainers.corpora.download",
    "evaluate": "branchsweep.evaluating",
    "export_model": "branchsweep.exporting",
    "import_encoder": "search_space.importers",
    "import_model": "trainers.models.importing",
    "init_sweep": "branchsweep.template",
    "inspect_corpus": "trainers.data.inspection",
    "load_analysis": "trainers.analysis.report",
    "load_architecture": "search_space.specs.files",
    "load_export": "trainers.models.exported",
    "load_model": "trainers.models.folder",
    "load_results": "sweeps.results.results",
    "make_lexicon": "trainers.words.making",
    "plot_sweeps": "dashboards.paper.plot",
    "pretrain": "branchsweep.api",
    "profile_device": "sweeps.plans.profiling",
    "register_block": "search_space.plugins.registry",
    "register_cost": "sweeps.costs.metrics",
    "register_strategy": "sweeps.strategies.strategy",
    "register_trial": "trainers.training.kinds",
    "rescore_sweep": "sweeps.runs.rescoring",
    "results_table": "dashboards.results_table",
    "run_demo": "branchsweep.api",
    "run_sweep": "branchsweep.api",
    "save_architecture": "search_space.specs.files",
    "scale_architecture": "search_space.spaces.scaling",
    "serve_ui": "dashboards.tracking.ui",
    "sync_sweep": "dashboards.tracking.sync",
    "train": "branchsweep.api",
    "use_words": "trainers.words.search",
    "validate_sweep": "branchsweep.api",
    "write_hypotheses": "sweeps.results.hypotheses",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'branchsweep' has no attribute '{name}'")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
