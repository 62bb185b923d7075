"""Each row is left out in turn: a test of what it does then fails, and other programs give the same numbers, meet
stock's own error, or are refused."""

import contextlib
import importlib
import traceback
import warnings
from pathlib import Path

import numpy as np
import pytest
from qlib.rl.contrib.backtest import backtest
from qlib.rl.order_execution.policy import DQN
from qlib.rl.reward import Reward
from qlib.rl.trainer import Checkpoint
from qlib.rl.utils import CsvWriter

from qlib_rl_compat import stack
from qlib_rl_compat.activation import registry
from qlib_rl_compat.activation.table import PATCHES
from qlib_rl_compat.patches import _changes
from tests import task
from tests.activation import evidence
from tests.activation.expected_errors import ERROR_WITHOUT, describe, is_evidence
from tests.market import Market
from tests.patches.scenarios import evaluate
from tests.processes import run
from tests.switching import switched_to

pytestmark = pytest.mark.one_stack

NEEDED_HERE = [patch for patch in PATCHES if stack.satisfies(patch.condition)]
VITAL = {patch.name for patch in NEEDED_HERE if patch.vital and stack.satisfies(patch.vital)}
# Without these, stock's own code fails the programs below on some stacks.
CURES_AN_ERROR = {
    *("clip_loss_grad", "optional_info", "safe_weights", "weight_file", "index_series", "last_valid_value"),
    *("joblib_options", "backtest_concat", "strategy_history_types", "simulator_history_types"),
}
CHANGES_NUMBERS = {"ppo_numbers"}


def train():
    task.seed()
    for cls in (task.PPO, DQN):
        vessel = task.make_vessel(task.make_policy(cls), cls=task.InOrder)
        task.fit(
            vessel, workers=1, loggers=CsvWriter(Path("log")), callbacks=[Checkpoint(Path("run"), save_latest=None)]
        )
        yield from task.weights(task.make_policy(cls, weight_file=Path("run/001.pth"))).tolist()
    task.fit(vessel, workers=1, resume=Path("run/001.pth"))


@pytest.fixture(scope="module", autouse=True)
def every_row_has_had_its_turn():
    for patch in PATCHES:
        importlib.import_module(patch.trigger)


def run_programs(market, patch=None):
    numbers = [*train(), *evaluate(market, Path("out"))["pa"]]
    if patch is None or not patch.target.startswith(("tianshou", "qlib.rl.trainer", "qlib.rl.utils")):
        numbers += backtest(market.backtest_config("out", learned=True))["pa"].tolist()
    return numbers


@pytest.fixture(scope="module")
def small_market(tmp_path_factory):
    market = Market(tmp_path_factory.mktemp("small"), stock_count=1, day_count=2, bar=5, step=120).write()
    market.save_orders(market.orders(market.days[:1]))
    return market


@pytest.fixture(scope="module")
def expected(small_market, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("expected"))
        return run_programs(small_market)


@pytest.mark.parametrize("patch", [each for each in NEEDED_HERE if each.name not in VITAL], ids=lambda each: each.name)
def test_one_row_left_out(patch, small_market, expected, request):
    if registry.outcome(patch).state == "skipped":
        pytest.skip(registry.outcome(patch).detail)
    with contextlib.ExitStack() as cleanup:
        evidence.prepare(patch.name, request, cleanup)()
    with switched_to(f"-{patch.name}"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        out = {each.name for each in NEEDED_HERE if each.name not in _changes.applied}
        assert patch.name in out
        assert [outcome for outcome in map(registry.outcome, PATCHES) if outcome.state == "failed"] == []
        assert not any(out.intersection(each.needs) for each in PATCHES if each.name in _changes.applied)
        assert not any(out.intersection(rows) for rows in _changes.changed().values())
        with contextlib.ExitStack() as cleanup:
            shows_the_row = evidence.prepare(patch.name, request, cleanup)
            with pytest.raises((Exception, pytest.fail.Exception)) as caught:
                shows_the_row()
        assert is_evidence(patch.name, caught.value), describe(caught.value)
        try:
            numbers = run_programs(small_market, patch)
        except Exception as error:
            assert patch.name in CURES_AN_ERROR, traceback.format_exc()
            assert "qlib_rl_compat" not in traceback.extract_tb(error.__traceback__)[-1].filename
        else:
            same = np.allclose(numbers, expected[: len(numbers)], rtol=0, atol=1e-5)
            assert same or out & CHANGES_NUMBERS


@pytest.mark.parametrize("name", sorted(VITAL))
def test_a_row_that_nothing_can_train_without_is_refused_by_name(name):
    with pytest.raises(ValueError, match=f"{name}, which QLIB_RL_COMPAT leaves out"), switched_to(f"-{name}"):
        pass


def test_an_error_that_follows_leaving_a_row_out_names_the_variable():
    with pytest.raises(AssertionError, match=r"ZeroDivisionError.*\nQLIB_RL_COMPAT leaves out last_day"):
        run("import qlib.utils.index_data; 1 / 0", QLIB_RL_COMPAT="-last_day")


def test_the_evidence_names_no_row_that_is_gone():
    assert {*evidence.EVIDENCE, *ERROR_WITHOUT} <= {patch.name for patch in PATCHES}


def test_an_unrelated_error_is_no_evidence():
    def is_evidence_for_last_day(test):
        with pytest.raises((Exception, pytest.fail.Exception)) as caught:
            test()
        return is_evidence("last_day", caught.value)

    def wrong_value():
        assert len(PATCHES) == 0

    def unrelated_error_where_another_is_expected():
        with pytest.raises(KeyError, match="a clear message"):
            {}["key"]

    assert is_evidence_for_last_day(wrong_value)
    assert not is_evidence_for_last_day(lambda: task.no_such_name)
    assert not is_evidence_for_last_day(lambda: [][0])
    assert not is_evidence_for_last_day(lambda: Reward().log("name", 1.0))  # an assertion of Qlib's
    assert not is_evidence_for_last_day(unrelated_error_where_another_is_expected)
