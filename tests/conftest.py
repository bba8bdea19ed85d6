import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    """The folder of real speech and reference outputs that lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        if os.environ.get("BRANCHSWEEP_REQUIRE_SHARED"):
            pytest.fail(f"{folder} is required but missing")
        pytest.skip("needs the reference data in ../shared")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """Keep tests out of the user's feature cache and tracking server."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BRANCHSWEEP_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        yield


@pytest.fixture
def own_plugins():
    """Forget the blocks, costs, strategies and kinds of trial that a test registers."""
    from search_space.plugins.registry import REGISTRATIONS
    from search_space.specs.layers import BLOCKS
    from sweeps.costs.metrics import COSTS
    from sweeps.strategies.strategy import STRATEGIES
    from trainers.training.kinds import TRIAL_KINDS

    yield
    for name in list(REGISTRATIONS):
        del BLOCKS[name], REGISTRATIONS[name]
    for table in COSTS, STRATEGIES, TRIAL_KINDS:
        table.clear()
        table.update(table.shipped)
