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


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all that torch and Qlib imported


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def local_ray():
    from qlib_rl_compat.envs.workers import ray_cluster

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
