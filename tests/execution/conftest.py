import pytest

from tests.execution.market import Market


@pytest.fixture(scope="session")
def market(tmp_path_factory):
    """Shared, so not to be changed."""
    return Market(tmp_path_factory.mktemp("market")).write()


@pytest.fixture
def own_market(tmp_path):
    return Market(tmp_path / "market").write()
