import gc
import os

os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="true", RAY_USAGE_STATS_ENABLED="0")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
from hypothesis import HealthCheck, settings

from qlib_rl_compat import stack
from tests.market import Market

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

collect_ignore = [] if stack.has("keyword_policies") else ["policies/test_native.py"]


# Slow tests that the matrix need not repeat on each of its four fuller stacks, by the marker that they get.
SLOW = {
    "one_stack": (
        *("activation/test_leaving_out", "activation/test_hook", "test_examples", "test_layout", "test_manual"),
        *("workflows/test_load", "workflows/test_nothing_is_lost", "workflows/test_prepare", "workflows/test_report"),
        *("workflows/test_baselines", "workflows/test_evaluate", "workflows/test_example_orders"),
        *("workflows/test_costs", "::test_spawned_workers", "::test_a_spawned_worker", "::test_busy_workers"),
        *("::test_each_project_has_its_own_modules", "::test_the_backtest_command_with_workers"),
    ),
    "two_stacks": ("execution/workflows", "patches/test_commands", "patches/test_bad_data", "envs/test_workers"),
    "each_numpy": (
        *("market_data/test_reading", "market_data/test_trading_days", "engine/test_oracle"),
        *("patches/test_array_simulator", "patches/test_trading_hours", "::test_an_evaluation_gives_the_rows"),
    ),
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for marker, paths in SLOW.items():
            if any(path in item.nodeid for path in paths):
                item.add_marker(marker)


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all that torch and Qlib imported


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def local_ray():
    from qlib_rl_compat.envs import ray_cluster

    os.environ.pop("RAY_ADDRESS", None)
    ray = ray_cluster.connect()
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    yield ray
    ray.shutdown()


@pytest.fixture(scope="session")
def market(tmp_path_factory):
    """Shared, so not to be changed."""
    return Market(tmp_path_factory.mktemp("market")).write()


@pytest.fixture
def own_market(tmp_path):
    return Market(tmp_path / "market").write()
