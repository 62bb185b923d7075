import json
import warnings

import pytest

from tests.patches import scenarios

EXPECTED = json.loads(scenarios.REFERENCE.read_text())
CORE = (scenarios.evaluation, scenarios.policy_backtest)


def assert_matches(results, name):
    assert list(results) == list(EXPECTED[name])
    # The normalisation's float32 sums round differently from one NumPy release to the next.
    tolerance = 1e-4 if name == "prepared_features" else 1e-6
    for key, values in results.items():
        assert values == pytest.approx(EXPECTED[name][key], abs=tolerance), key


@pytest.mark.parametrize(
    "scenario", [pytest.param(each, marks=[pytest.mark.core] * (each in CORE)) for each in scenarios.SCENARIOS]
)
def test_the_numbers_are_the_reference_stacks(scenario, tmp_path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = scenario(tmp_path)
    assert_matches(results, scenario.__name__)
    assert [str(each.message) for each in caught if issubclass(each.category, FutureWarning)] == []


@pytest.mark.parametrize(("name", "learned"), [("twap_backtest", False), ("policy_backtest", True)])
def test_the_simulator_backend_gives_the_same(name, learned, tmp_path):
    assert_matches(scenarios.backtest_with(tmp_path, learned, with_simulator=True), name)
