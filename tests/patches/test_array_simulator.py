"""The array simulator, interpreter and rewards against Qlib's own code, bit for bit."""

import copy
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qlib.backtest.decision import OrderDir
from qlib.rl import Reward
from qlib.rl.data.native import DataframeIntradayBacktestData, HandlerProcessedDataProvider
from qlib.rl.order_execution import (
    CategoricalActionInterpreter,
    CurrentStepStateInterpreter,
    FullHistoryStateInterpreter,
    PAPenaltyReward,
    SAOEState,
    TwapRelativeActionInterpreter,
    simulator_simple,
)
from qlib.rl.order_execution import SingleAssetOrderExecutionSimple as Simulator
from qlib.rl.order_execution.reward import PPOReward
from qlib.rl.utils import EnvWrapper, LogCollector, LogLevel

from qlib_rl_compat.patches.qlib.rl.order_execution._array_steps import TABLES, unread_steps
from tests.market import TODAY, YESTERDAY, Market
from tests.patches.scenarios import order_for, simulate
from tests.switching import without_speed_patches


def assert_same(fast, plain):
    assert type(fast) is type(plain)
    if isinstance(plain, dict):
        assert list(fast) == list(plain)
        fast, plain = list(fast.values()), list(plain.values())
    if isinstance(plain, (list, tuple)):
        assert len(fast) == len(plain)
        for pair in zip(fast, plain):
            assert_same(*pair)
    elif isinstance(plain, pd.DataFrame):
        pd.testing.assert_frame_equal(fast, plain, check_exact=True)
    else:
        assert getattr(fast, "dtype", None) == getattr(plain, "dtype", None)
        np.testing.assert_array_equal(fast, plain)


def make_env(market, order, vol_limit=None, bars=48, chooser=None, reward=None, level=LogLevel.PERIODIC):
    provider = HandlerProcessedDataProvider(market.root / "pickle", TODAY, YESTERDAY)
    return EnvWrapper(
        lambda order: simulate(market, order, vol_limit),
        FullHistoryStateInterpreter(8, bars, 5, provider),
        chooser or CategoricalActionInterpreter(4),
        [order],
        reward or PAPenaltyReward(4.0, 0.01),
        logger=LogCollector(level),
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:.*Casting input")
@settings(max_examples=30)
@given(
    amount=st.floats(1, 1e7).flatmap(lambda x: st.sampled_from([x, np.float64(x), np.float32(x), int(x)])),
    side=st.sampled_from(OrderDir),
    hours=st.tuples(st.integers(0, 15), st.integers(25, 47)),
    vol_limit=st.none() | st.floats(1e-4, 0.3),
    missing=st.sets(st.integers(0, 47), max_size=6),
    blank=st.just(set()) | st.sets(st.integers(0, 47), max_size=2),
    halted=st.sets(st.integers(0, 47), max_size=8),
    precision=st.sampled_from(["float32", "float64"]),
    actions=st.lists(st.integers(0, 4), min_size=8, max_size=8),
    relative=st.booleans(),
    final_reward=st.booleans(),
    read_at=st.integers(0, 20),
)
def test_episodes(
    market, amount, side, hours, vol_limit, missing, blank, halted, precision, actions, relative, final_reward, read_at
):
    quotes = market.quotes("S000").iloc[:48].astype(precision)
    quotes.iloc[sorted(blank), 0], quotes.iloc[sorted(halted), 1] = np.nan, 0
    quotes = quotes.drop(quotes.index[sorted(missing)])
    own = Market(Path(tempfile.mkdtemp(dir=".")))
    own.save("backtest", "S000", quotes)
    own.save("feature", "S000", market.features("S000").loc[quotes.index])
    on_arrays = []

    def play():
        order = order_for(market, amount=amount, side=side, first=hours[0], last=hours[1])
        chooser = TwapRelativeActionInterpreter() if relative and not hours[0] else None
        env = make_env(own, order, vol_limit, len(quotes), chooser, PPOReward(max_step=3) if final_reward else None)
        seen = [env.reset()]
        simulator = env.simulator
        for number, action in enumerate(actions):
            if simulator.done():
                break
            observation, reward, done, _ = env.step(np.float32(action / 2) if chooser else np.int64(action))
            seen += [observation, reward, done, dict(env.logger._logged)]
            seen += [getattr(simulator, name) for name in ("position", "cur_time", "cur_step", "twap_price", "metrics")]
            if number == read_at:
                seen += [simulator.history_steps, simulator.market_price, simulator.market_vol]
            elif number < read_at and not (blank or done or isinstance(amount, int)):
                on_arrays.append(unread_steps(simulator) is not None)
        return [*seen, simulator.ticks_for_order, *(getattr(simulator.get_state(), table) for table in TABLES)]

    fast = play()
    assert all(on_arrays), "the fast path was not taken"
    with without_speed_patches():
        assert_same(fast, play())


METHODS = [
    *((Simulator, name) for name in ("_split_exec_vol", "_next_time", "_metrics_collect", "_get_ticks_slice", "done")),
    *((FullHistoryStateInterpreter, name) for name in ("interpret", "validate")),
    *((DataframeIntradayBacktestData, name) for name in ("get_deal_price", "get_volume")),
    (PAPenaltyReward, "reward"),
    (CategoricalActionInterpreter, "interpret"),
]


@pytest.mark.parametrize(("cls", "name"), METHODS)
@pytest.mark.parametrize("where", ["subclass", "instance", "class"])
def test_an_overridden_method_is_called_and_gets_dataframes(own_market, monkeypatch, cls, name, where):
    original, calls = getattr(cls, name), []

    def spy(self, *args):
        calls.append([type(table) for state in args if type(state) is SAOEState for table in state[4:6]])
        return original(self, *args)

    env = make_env(own_market, order_for(own_market))
    env.reset()
    parts = env.simulator, env.simulator.backtest_data, env.state_interpreter, env.action_interpreter, env.reward_fn
    (instance,) = (part for part in parts if type(part) is cls)
    if where == "subclass":
        instance.__class__ = type("Own", (cls,), {name: spy})
    else:
        monkeypatch.setattr(*((cls, name, spy) if where == "class" else (instance, name, spy.__get__(instance))))
    env.step(1)
    assert calls
    assert {kind for call in calls for kind in call} <= {pd.DataFrame}
    assert env.simulator.position == 45000


def test_a_replaced_function_of_the_module_counts(market, monkeypatch):
    monkeypatch.setattr(simulator_simple, "price_advantage", lambda *args: 7.0)
    simulator = simulate(market, order_for(market))
    simulator.step(60000.0)
    assert simulator.metrics["pa"] == 7.0


def test_a_users_reward_gets_qlibs_own_state_with_the_simulators_own_tables(market):
    class Curious(Reward):
        def reward(self, state):
            seen.append((type(state), tuple.__getitem__(state, 4) is env.simulator.history_exec))
            return 0.0

    seen, env = [], make_env(market, order_for(market), reward=Curious())
    env.reset()
    env.step(1)
    assert seen == [(SAOEState, True)]


def test_a_history_that_is_read_late_is_the_history_of_its_time(market):
    def finished():
        simulator = simulate(market, order_for(market))
        simulator.step(60000.0)
        return simulator

    early, late = finished().history_exec, finished()
    late.order.direction, late.order.amount, late.order.stock_id, late.twap_price = OrderDir.SELL, 1.0, "other", 1.0
    assert_same(late.history_exec, early)


def test_a_subclass_may_move_the_market_and_extend_the_history(own_market):
    class Impact(Simulator):
        def _split_exec_vol(self, exec_vol_sum):
            volumes = super()._split_exec_vol(exec_vol_sum)
            self.market_price *= 2
            return volumes

        def step(self, amount):
            super().step(amount)
            self.history_steps["note"] = "seen"

    simulator = simulate(own_market, order_for(own_market), kind=Impact)
    simulator.step(600.0)
    Simulator.step(simulator, 600.0)
    assert simulator.history_exec["market_price"].iloc[6] == own_market.quotes("S000")["$close0"].iloc[6] * 2
    assert simulator.get_state().history_steps["note"].notna().tolist() == [True, False]


def test_a_day_that_is_edited_in_place_is_shared_by_its_simulators(own_market):
    first, second = (simulate(own_market, order_for(own_market)) for _ in range(2))
    first.backtest_data.df["$close0"] = np.float32(5)
    second.step(60000.0)
    assert second.metrics["trade_price"] == 5


def test_copies_and_pickles_hold_nothing_of_this_package(market):
    simulator = simulate(market, order_for(market))
    simulator.step(600.0)
    data = pickle.dumps(simulator)
    assert b"qlib_rl_compat" not in data
    for copied in (pickle.loads(data), copy.deepcopy(simulator)):
        copied.step(600.0)
        assert (len(copied.history_steps), len(simulator.history_steps)) == (2, 1)


def test_debug_logs_get_the_history(market):
    env = make_env(market, order_for(market), level=LogLevel.DEBUG)
    env.reset()
    env.step(4)
    assert env.logger._logged["history_exec"][1]["deal_amount"].tolist() == [10000.0] * 6


def test_too_large_a_step_is_refused(market):
    with pytest.raises(ValueError, match="Execution volume is invalid"):
        simulate(market, order_for(market)).step(70000.0)


def test_each_caller_gets_a_space_of_its_own():
    interpreter = CurrentStepStateInterpreter(8)
    assert interpreter.observation_space is not interpreter.observation_space


@pytest.mark.filterwarnings("ignore:.*Casting input")
def test_the_last_current_step_observation_is_valid(market):
    simulator = simulate(market, order_for(market))
    while not simulator.done():
        simulator.step(0.0)
    assert CurrentStepStateInterpreter(max_step=8)(simulator.get_state())["cur_step"] == 7
