"""The array simulator, interpreters and rewards against Qlib's own code, bit for bit."""

import copy
import inspect
import pickle
import tempfile
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qlib.backtest.decision import OrderDir
from qlib.rl.contrib.train_onpolicy import LazyLoadDataset
from qlib.rl.data.native import DataframeIntradayBacktestData, HandlerProcessedDataProvider
from qlib.rl.interpreter import GymSpaceValidationError
from qlib.rl.order_execution import (
    CategoricalActionInterpreter,
    CurrentStepStateInterpreter,
    FullHistoryStateInterpreter,
    PAPenaltyReward,
    SAOEState,
    TwapRelativeActionInterpreter,
)
from qlib.rl.order_execution import SingleAssetOrderExecutionSimple as Simulator
from qlib.rl.order_execution.interpreter import FullHistoryObs
from qlib.rl.order_execution.reward import PPOReward
from qlib.rl.order_execution.simulator_simple import price_advantage
from qlib.rl.utils import LogCollector, LogLevel, LogWriter
from qlib.utils import init_instance_by_config

from qlib_rl_compat.execution import history
from qlib_rl_compat.execution.numpy_compat import widen
from tests.execution.market import TODAY, YESTERDAY, Market, save_dataset
from tests.execution.scenarios import order_for, simulate

stock = inspect.unwrap


class Plain(Simulator):
    """Qlib's own methods. Overriding one of them keeps the step, which other patches wrap, off the fast path."""

    __init__ = stock(Simulator.__init__)
    get_state = stock(Simulator.get_state)
    _metrics_collect = stock(Simulator._metrics_collect)
    _get_ticks_slice = stock(Simulator._get_ticks_slice)


def on(quotes, kind):
    return type("OnQuotes", (kind,), {"get_backtest_data": lambda self: DataframeIntradayBacktestData(quotes)})


def attach(simulator, *others, level=LogLevel.PERIODIC):
    env = SimpleNamespace(logger=LogCollector(level))
    for each in (simulator, *others):
        each.env = env
    env.logger.reset()
    return env.logger


def assert_same(fast, plain):
    if isinstance(plain, dict):
        assert list(fast) == list(plain)
        for key in plain:
            assert_same(fast[key], plain[key])
    else:
        assert type(fast) is type(plain) or (isinstance(fast, float) and isinstance(plain, float))
        assert getattr(fast, "dtype", None) == getattr(plain, "dtype", None) or isinstance(plain, float)
        np.testing.assert_array_equal(fast, plain)


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Casting input")
@settings(max_examples=30)
@given(
    amount=st.floats(1, 1e7).flatmap(lambda x: st.sampled_from([x, np.float32(x), int(x)])),
    side=st.sampled_from(OrderDir),
    hours=st.tuples(st.integers(0, 15), st.integers(25, 47)),
    vol_limit=st.none() | st.floats(1e-4, 0.3),
    missing=st.sets(st.integers(0, 47), max_size=6),
    blank=st.sets(st.integers(0, 47), max_size=2),
    halted=st.sets(st.integers(0, 47), max_size=8),
    precision=st.sampled_from(["float32", "float64"]),
    actions=st.lists(st.integers(0, 4) | st.floats(0, 3, width=32).map(np.float32), min_size=8, max_size=8),
    read_at=st.integers(0, 20),
    from_file=st.booleans(),
)
def test_episodes(
    market, amount, side, hours, vol_limit, missing, blank, halted, precision, actions, read_at, from_file
):
    quotes = market.quotes("S000").iloc[:48].astype(precision)
    quotes.iloc[sorted(blank), 0], quotes.iloc[sorted(halted), 1] = np.nan, 0
    quotes = quotes.drop(quotes.index[sorted(missing)])
    order = order_for(market, amount=amount, side=side, first=hours[0], last=hours[1])
    scratch = Market(Path(tempfile.mkdtemp(dir=".")))
    scratch.save("backtest", "S000", quotes)
    for copy_name in ("fast", "plain"):  # Or they would share one cached day, which the plain path has built.
        save_dataset(scratch.root / copy_name / "feature/S000.pkl", "S000", market.features("S000").loc[quotes.index])
    fast = simulate(scratch, order, vol_limit, Simulator if from_file else on(quotes, Simulator))
    plain = simulate(market, order, vol_limit, on(quotes, Plain))
    observer, plain_observer = (
        FullHistoryStateInterpreter(8, 48, 5, HandlerProcessedDataProvider(scratch.root / name, TODAY, YESTERDAY))
        for name in ("fast", "plain")
    )
    rewards = [[PAPenaltyReward(4.0, 0.01), PPOReward(max_step=3)] for _ in range(2)]
    logs = [attach(simulator, *own) for simulator, own in zip((fast, plain), rewards)]

    for number, action in enumerate(actions):
        assert_same(
            observer.interpret(fast.get_state()), stock(type(observer).interpret)(plain_observer, plain.get_state())
        )
        assert fast.done() == plain.done()
        if plain.done():
            break
        state = plain.get_state()
        relative = not isinstance(action, int) and number < len(state.ticks_for_order) / 6
        chooser = TwapRelativeActionInterpreter() if relative else CategoricalActionInterpreter(4)
        for simulator, log in zip((fast, plain), logs):
            log.reset()
            simulator.step(widen(chooser.interpret(simulator.get_state(), action if relative else int(action))))
        for ours, theirs in zip(*rewards):
            assert_same(ours(fast.get_state()), stock(type(theirs).reward)(theirs, plain.get_state()))
        assert_same(*({name: value for name, (_, value) in log._logged.items()} for log in logs))
        for name in ("position", "cur_time", "cur_step", "twap_price", "metrics", "market_price", "market_vol"):
            assert_same(getattr(fast, name), getattr(plain, name))
        if number == read_at:
            assert len(fast.history_steps) == number + 1
        elif number < read_at and not blank and not plain.done():
            assert len(history.unread_steps(fast, "history_steps")) == number + 1, "the fast path was not taken"

    assert history.unread_steps(plain, "history_exec") is None
    for table in history.TABLES:
        pd.testing.assert_frame_equal(getattr(fast.get_state(), table), getattr(plain, table), check_exact=True)


@pytest.mark.parametrize(
    "name", ["_split_exec_vol", "_next_time", "_metrics_collect", "_dataframe_append", "_get_ticks_slice", "done"]
)
@pytest.mark.parametrize("where", ["subclass", "instance", "class"])
def test_an_overridden_method_is_called(market, monkeypatch, name, where):
    original, calls, is_static = getattr(Simulator, name), [], name == "_dataframe_append"

    def spy(*args):
        calls.append(args)
        return original(*args)

    kind = type("Own", (Simulator,), {}) if where == "subclass" else Simulator
    simulator = simulate(market, order_for(market), kind=kind)
    if where == "instance":
        setattr(simulator, name, spy if is_static else spy.__get__(simulator))
    else:
        monkeypatch.setattr(kind, name, staticmethod(spy) if is_static else spy)
    simulator.step(600.0)
    assert calls and simulator.position == 59400


def test_a_subclass_may_move_the_market_and_extend_the_history(market):
    class Impact(Simulator):
        def step(self, amount):
            super().step(amount)
            self.backtest_data = DataframeIntradayBacktestData(self.backtest_data.df * 2)
            self.history_steps["note"] = "seen"

    simulator = simulate(market, order_for(market), kind=Impact)
    simulator.step(600.0)
    Simulator.step(simulator, 600.0)
    assert simulator.history_exec["market_price"].iloc[6] == market.quotes("S000")["$close0"].iloc[6] * 2
    assert simulator.get_state().history_steps["note"].notna().tolist() == [True, False]


def test_an_overridden_mask_is_called(market):
    class Clairvoyant(FullHistoryStateInterpreter):
        _mask_future_info = staticmethod(lambda arr, current: arr)

    observer = Clairvoyant(**market.agent()["state_interpreter"]["kwargs"])
    seen = observer(simulate(market, order_for(market)).get_state())
    assert np.array_equal(seen["data_processed"], market.features("S000").iloc[:48, :5])


def test_a_state_is_a_snapshot_of_dataframes_however_it_is_read(market):
    simulator = simulate(market, order_for(market))
    simulator.step(600.0)
    readers = [
        lambda state: state.history_exec,
        lambda state: state[4],
        lambda state: [*state][4],
        lambda state: state._asdict()["history_exec"],
        lambda state: state._replace(position=1.0).history_exec,
        lambda state: copy.deepcopy(state).history_exec,
    ]
    state = simulator.get_state()
    simulator.step(600.0)
    assert isinstance(state, SAOEState)
    for read in readers:
        assert type(read(state)) is pd.DataFrame and len(read(state)) == 6


def test_pickles_hold_nothing_of_this_package(market):
    simulator = simulate(market, order_for(market))
    simulator.step(600.0)
    observer = init_instance_by_config(market.agent()["state_interpreter"])
    observer(simulator.get_state())
    data = pickle.dumps((simulator, simulator.get_state(), observer))
    assert b"qlib_rl_compat" not in data
    copied, state, _ = pickle.loads(data)
    copied.step(600.0)
    assert type(state) is SAOEState and len(copied.history_steps) == 2


def test_debug_logs_get_the_history(market):
    simulator = simulate(market, order_for(market))
    log = attach(simulator, level=LogLevel.DEBUG)
    simulator.step(60000.0)
    assert log._logged["history_exec"][1]["deal_amount"].tolist() == [10000.0] * 6


@given(price=st.floats(0, 1e4) | st.just(np.nan), baseline=st.sampled_from([0.0, 33.3, np.nan]), side=st.integers(0, 1))
def test_price_advantage(price, baseline, side):
    assert_same(price_advantage(price, baseline, side), stock(price_advantage)(price, baseline, side))


def test_too_large_a_step_is_refused(market):
    with pytest.raises(ValueError, match="Execution volume is invalid"):
        simulate(market, order_for(market)).step(70000.0)


def test_a_space_is_built_once_and_follows_its_settings():
    class Wider(CurrentStepStateInterpreter):
        @property
        def observation_space(self):
            space = super().observation_space
            space.spaces["size"] = space.spaces.pop("target")
            return space

    interpreter, wider = CurrentStepStateInterpreter(8), Wider(8)
    assert interpreter.observation_space is interpreter.observation_space
    interpreter.max_step = 4
    assert interpreter.observation_space["cur_step"].high == 3
    assert wider.observation_space == wider.observation_space


@pytest.mark.filterwarnings("ignore:.*Casting input")
def test_the_last_current_step_observation_is_valid(market):
    simulator = simulate(market, order_for(market))
    while not simulator.done():
        simulator.step(0.0)
    assert CurrentStepStateInterpreter(max_step=8)(simulator.get_state())["cur_step"] == 7


@settings(max_examples=150)
@given(
    key=st.sampled_from(list(FullHistoryObs.__annotations__)),
    value=st.sampled_from([np.nan, np.inf, -np.inf, -1.0, -1e-13, 0, 1, 2, 7, 8, 47, 48]),
    damage=st.sampled_from(["value", "value", "value", "type", "shape", "missing"]),
)
@pytest.mark.filterwarnings("ignore")
def test_validation_gives_the_spaces_verdict(market, key, value, damage):
    observer = init_instance_by_config(market.agent()["state_interpreter"])
    seen = observer(simulate(market, order_for(market)).get_state())
    if damage == "value":
        seen[key].flat[-1] = np.array(value).astype(seen[key].dtype)
    elif damage == "missing":
        del seen[key]
    else:
        seen[key] = seen[key].astype(float) if damage == "type" else seen[key][None]
    with nullcontext() if observer.observation_space.contains(seen) else pytest.raises(GymSpaceValidationError):
        observer.validate(seen)


@settings(max_examples=100)
@given(
    values=st.lists(st.floats(-1e9, 1e9) | st.sampled_from([-0.0, np.nan, np.float64(1.5), "text"]), min_size=1),
    name=st.sampled_from(["reward", "pa"]),
)
def test_logged_averages(values, name):
    assert repr(LogWriter.aggregation(values, name)) == repr(stock(LogWriter.aggregation)(values, name))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_orders_are_read_and_copied_as_qlib_does(own_market, dtype):
    own_market.save_orders(own_market.orders(dtype=dtype))
    orders = LazyLoadDataset(own_market.root / "pickle", own_market.root / "orders/test", 2, 40)
    for index in range(-1, len(orders)):
        fast, plain = copy.deepcopy(orders[index]), stock(LazyLoadDataset.__getitem__)(orders, index)
        assert_same(vars(fast), vars(plain))
    fast.notes = []
    assert copy.deepcopy(fast).notes is not fast.notes
