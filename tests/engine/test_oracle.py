"""The engine against one Qlib simulator for each order."""

import copy
import functools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qlib.backtest.decision import OrderDir
from qlib.rl.order_execution import (
    AllOne,
    CategoricalActionInterpreter,
    CurrentStepStateInterpreter,
    PAPenaltyReward,
    SingleAssetOrderExecutionSimple,
    TwapRelativeActionInterpreter,
)
from qlib.rl.order_execution.interpreter import DummyStateInterpreter
from qlib.rl.order_execution.reward import PPOReward
from qlib.rl.reward import RewardCombination
from qlib.rl.trainer import backtest
from qlib.rl.utils import LogLevel, LogWriter
from qlib.utils import init_instance_by_config
from tianshou.data import Batch

from qlib_rl_compat.execution import NetPAReward, NetPPOReward, SimulatorWithCosts, VolumePaceActionInterpreter
from tests.market import QUOTES, Market
from tests.patches.scenarios import order_for

COSTS = {"fee_bp": 0.5, "sell_tax_bp": 5, "half_spread_bp": 1.5}
ORDERS = st.fixed_dictionaries(
    {
        "stock": st.integers(0, 1),
        "day": st.integers(0, 5),
        "amount": st.sampled_from([100, 60000.0, np.float32(1234567.8), 3e7]),
        "side": st.sampled_from(OrderDir),
        "first": st.sampled_from([0, 0, 3, 4, 6]),
        "last": st.sampled_from([-1, -1, 8, 11, 14]),
    }
)
ACTIONS = [
    CategoricalActionInterpreter(4, 4),
    CategoricalActionInterpreter([0, 0.1, 0.15, 0.3, 0.7]),
    TwapRelativeActionInterpreter(),
    VolumePaceActionInterpreter([0, 0.5, 1, 2, 4], [3, 1, 1.5, 2], 4),
]
QLIBS_REWARDS = [
    PAPenaltyReward(4.0, 0.01),
    PPOReward(4),
    RewardCombination({"a": (PAPenaltyReward(), 0.5), "b": (PAPenaltyReward(1.0), 2.0), "c": (PPOReward(4), 1.0)}),
]
NET_REWARDS = [NetPAReward(), NetPAReward(3.0, 0.1, 0.2), NetPPOReward()]


class QlibsOwn(SingleAssetOrderExecutionSimple):
    """A subclass gets none of this package's shortcuts, so every step runs Qlib's code."""


class Episodes(LogWriter):
    """All that a writer is told, in the order in which the episodes began."""

    def __init__(self):
        super().__init__(LogLevel.DEBUG)
        self.all, self._running = [], {}

    def on_env_reset(self, env_id, obs):
        self._running[env_id] = [dict(obs)]
        self.all.append(self._running[env_id])

    def on_env_step(self, env_id, obs, rew, done, info):
        self._running[env_id].append({"seen": dict(obs), "paid": rew, "done": done})
        self._running[env_id].append({name: value for name, (_, value) in info["log"].items()})


def play(market, orders, state, action, reward, seed, simulator, mode, **options):
    class Lottery(AllOne):
        def forward(self, batch, state=None, **kwargs):
            choices = random.randint(5, size=len(batch.obs))
            return Batch(act=choices * 0.6 if isinstance(action, TwapRelativeActionInterpreter) else choices)

    random, writer = np.random.RandomState(seed), Episodes()
    data = {"data_dir": market.root / "pickle", "feature_columns_today": QUOTES}
    simulator_fn = functools.partial(simulator, **data, data_granularity=15, ticks_per_step=60, **options)
    backtest(simulator_fn, state, action, orders, Lottery(None, None), writer, reward, mode, 2)
    return writer.all


def assert_same(ours, theirs, name=""):
    if isinstance(theirs, list):
        assert len(ours) == len(theirs)
        for pair in zip(ours, theirs):
            assert_same(*pair)
    elif isinstance(theirs, (dict, pd.DataFrame)):
        assert set(ours) == set(theirs)
        assert isinstance(theirs, dict) or list(ours.index) == list(theirs.index)
        for key in theirs:
            assert_same(ours[key], theirs[key], key)
    elif name in ("stock_id", "datetime"):
        assert np.all(ours == theirs)
    else:
        in_float32 = name in ("market_price", "market_volume")  # Qlib adds these up in the data's own type
        scale = 3e7 if name in ("position", "trade_value") else 1
        tolerances = {"rtol": 1e-6 if in_float32 else 1e-12, "atol": 1e-15 * scale + 1e-9}
        np.testing.assert_allclose(np.asarray(ours, float), np.asarray(theirs, float), **tolerances, err_msg=name)


def own(part):
    """The same part as a user's subclass, which overrides the one-order method."""
    name, base = "reward" if hasattr(part, "reward") else "interpret", type(part)
    part.__class__ = type("Mine", (base,), {name: lambda self, *arguments: getattr(base, name)(self, *arguments)})
    return part


def compare(market, data, rewards, ours, theirs, **options):
    full_history = init_instance_by_config(market.agent()["state_interpreter"])
    states = [full_history, full_history, CurrentStepStateInterpreter(4), DummyStateInterpreter()]
    parts = [copy.deepcopy(data.draw(st.sampled_from(each))) for each in (states, ACTIONS, rewards)]
    orders = [order_for(market, **each) for each in data.draw(st.lists(ORDERS, min_size=3, max_size=3))]
    options["vol_threshold"] = data.draw(st.sampled_from([None, 0.01, 0.3]))
    run = functools.partial(play, market, orders, *parts, data.draw(st.integers(0, 99)), **options)
    episodes, expected = run(ours, "batched"), run(theirs, "dummy")
    assert len(episodes) == len(orders)
    assert_same(episodes, expected)
    for position in data.draw(st.sets(st.integers(0, 2), min_size=1)):
        own(parts[position])
    assert_same(run(ours, "batched"), expected)


pytestmark = [pytest.mark.each_numpy, pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:.*Casting input")]


@settings(max_examples=40)
@given(st.data())
def test_without_costs_everything_is_qlibs(rough_market, data):
    compare(
        rough_market, data, [*QLIBS_REWARDS, *QLIBS_REWARDS, *NET_REWARDS], SingleAssetOrderExecutionSimple, QlibsOwn
    )


@settings(max_examples=15)
@given(st.data())
def test_with_costs_each_part_gives_on_arrays_what_it_gives_for_one_order(rough_market, data):
    """Both sides run the engine's simulation. test_cost_formulas.py checks that."""
    options = {
        "objective": data.draw(st.sampled_from(["cost", "tracking", "shortfall"])),
        "lot_size": data.draw(st.sampled_from([None, 100])),
    }
    compare(rough_market, data, [*NET_REWARDS, *QLIBS_REWARDS], *[SimulatorWithCosts] * 2, costs=COSTS, **options)


@pytest.mark.parametrize("simulator", [SingleAssetOrderExecutionSimple, SimulatorWithCosts])
def test_a_day_without_prices_has_no_market_price(tmp_path, simulator):
    market = Market(tmp_path, stock_count=1, bar=15, step=60)
    market.save("backtest", "S000", market.quotes("S000").assign(**{"$close0": np.nan, "$volume0": 0.0}))
    parts = CurrentStepStateInterpreter(4), CategoricalActionInterpreter(4, 4), None
    run = functools.partial(play, market, [order_for(market)], *parts, 0)
    (ours,), (theirs,) = run(simulator, "batched"), run(QlibsOwn, "dummy")
    for logged in (ours[-1], theirs[-1]):
        assert np.isnan(logged["market_price"])
        assert logged["history_steps"]["market_price"].isna().all()


def test_where_every_bar_trades_costs_change_no_figure_of_qlibs(rough_market):
    orders = [order_for(rough_market, stock=stock, first=2, amount=3e7) for stock in (0, 1)]
    parts = CurrentStepStateInterpreter(4), CategoricalActionInterpreter([0.1, 0.15, 0.2, 0.3, 0.7]), QLIBS_REWARDS[0]
    run = functools.partial(play, rough_market, orders, *parts, 1, mode="dummy", vol_threshold=0.3)
    for ours, theirs in zip(run(SimulatorWithCosts, costs=COSTS), run(QlibsOwn)):
        logged = {
            name: value[theirs[-1][name].columns] if "history" in name else value for name, value in ours[-1].items()
        }
        assert_same([*ours[:-1], {name: logged[name] for name in theirs[-1]}], theirs)
        for name in ("history_exec", "history_steps"):
            assert list(logged[name].dtypes) == list(theirs[-1][name].dtypes)
