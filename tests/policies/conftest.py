import pytest

from qlib_rl_compat.policies import generation


@pytest.fixture(autouse=True)
def no_native_policy_yet(monkeypatch):
    """As in a new process, whatever other tests have built."""
    monkeypatch.setattr(generation, "is_old_by_default", True)
