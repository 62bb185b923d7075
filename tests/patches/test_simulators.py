"""Qlib's two simulators, its interpreters and its policies on minute bars, against values worked out from the bars."""

import numpy as np
import pandas as pd
import pytest
from qlib.backtest.decision import Order
from qlib.rl import order_execution as oe
from qlib.rl.contrib.backtest import _get_multi_level_executor_config
from qlib.rl.data import pickle_styled
from qlib.rl.order_execution.simulator_qlib import SingleAssetOrderExecution
from qlib.rl.trainer import backtest, train
from qlib.rl.utils import CsvWriter
from tianshou.data import Batch

from tests.market import MODULE, TWAP, Market, component
from tests.patches.scenarios import order_for, simulate

FEATURES = ["$high", "$low", "$open", "$close", "$volume"]
SIZE = 2400.0


class DataFrameMarket(Market):
    """Also in the format of Qlib's quick start: a pickled DataFrame for each stock."""

    def save(self, kind, stock, table):
        if kind == "feature":
            table = table.set_axis(FEATURES + [f"{name}_1" for name in FEATURES], axis=1)
        index = [[stock] * len(table), table.index, table.index.normalize()]
        table = table.set_axis(pd.MultiIndex.from_arrays(index, names=["instrument", "datetime", "date"]))
        (self.root / "pickle" / kind).mkdir(parents=True, exist_ok=True)
        table.to_pickle(self.root / "pickle" / kind / f"{stock}.pkl")

    def observer(self):
        provider = pickle_styled.PickleProcessedDataProvider(self.root / "pickle" / "feature")
        return oe.FullHistoryStateInterpreter(self.max_step, len(self.clock), len(FEATURES), provider)

    def simple(self, order):
        return oe.SingleAssetOrderExecutionSimple(order, self.root / "pickle")

    def full(self, order, **exchange):
        strategies = {"1day": component(f"{MODULE}.strategy.ProxySAOEStrategy"), "30min": TWAP}
        exchange = {"freq": "1min", "codes": [order.stock_id], "trade_unit": None, **exchange}
        executors = _get_multi_level_executor_config(strategies)
        return SingleAssetOrderExecution(order, executors, exchange, {"provider_uri_1min": self.root / "bin"})


@pytest.fixture(scope="module")
def minutes(tmp_path_factory):
    return DataFrameMarket(tmp_path_factory.mktemp("minutes"), bar=1).write()


def start(market, kind, **order):
    order = order_for(market, amount=SIZE, **order)
    if kind == "full":  # There the order's end is its last bar.
        order.end_time -= pd.Timedelta(minutes=1)
    return getattr(market, kind)(order)


def day_of(market):
    quotes = market.quotes("S000").iloc[:240].astype(float)
    return quotes["$close0"], quotes["$volume0"]


def test_a_day_of_prices_and_features_is_read(minutes):
    data = pickle_styled.load_simple_intraday_backtest_data(minutes.root / "pickle/backtest", "S000", minutes.days[0])
    assert [data.get_deal_price().tolist(), data.get_volume().tolist()] == [part.tolist() for part in day_of(minutes)]
    assert list(data.get_time_index()) == list(minutes.stamps[:240])
    day = minutes.observer().processed_data_provider.get_data("S000", minutes.days[1], 5, minutes.stamps[240:480])
    assert np.array_equal(np.hstack([day.today, day.yesterday]), minutes.features("S000").iloc[240:480])


@pytest.mark.parametrize("kind", ["simple", "full"])
@pytest.mark.parametrize(("side", "sign"), [(Order.BUY, -1), (Order.SELL, 1)])
def test_a_step_is_spread_evenly_over_its_bars(minutes, kind, side, sign):
    simulator = start(minutes, kind, side=side)
    assert (simulator.get_state().cur_time, simulator.get_state().position) == (minutes.stamps[0], SIZE)
    simulator.step(600.0)
    state, (price, volume) = simulator.get_state(), day_of(minutes)
    assert (state.cur_time, state.position) == (minutes.stamps[30], pytest.approx(1800))
    assert list(state.history_exec.index) == list(minutes.stamps[:30])
    by_bar = {"market_price": price[:30], "market_volume": volume[:30], "trade_value": 20 * price[:30]}
    by_bar.update(deal_amount=[20] * 30, ffr=[20 / SIZE] * 30, position=SIZE - 20 * np.arange(1, 31))
    for name, values in by_bar.items():
        assert state.history_exec[name].tolist() == pytest.approx(list(values)), name
    (step,) = state.history_steps.itertuples()
    assert (step.ffr, step.market_volume, step.trade_price) == pytest.approx(
        (0.25, volume[:30].sum(), price[:30].mean())
    )
    assert step.pa == pytest.approx(sign * 1e4 * (price[:30].mean() / price.mean() - 1))


@pytest.mark.parametrize("kind", ["simple", "full"])
def test_equal_steps_pay_the_mean_price(minutes, kind):
    simulator = start(minutes, kind, last=89)
    for _ in range(3):
        assert not simulator.done()
        simulator.step(SIZE / 3)
    assert simulator.done()
    metrics, (price, volume) = simulator.get_state().metrics, day_of(minutes)
    assert (metrics["ffr"], metrics["pa"], metrics["position"] <= 1e-6) == (
        pytest.approx(1),
        pytest.approx(0, abs=1e-3),
        True,
    )
    assert (metrics["trade_price"], metrics["market_volume"]) == pytest.approx((price[:90].mean(), volume[:90].sum()))


def test_the_simple_simulator_refuses_too_much_and_ends_when_filled(minutes):
    with pytest.raises(ValueError, match="invalid"):
        start(minutes, "simple").step(SIZE + 1)
    simulator = start(minutes, "simple")
    simulator.step(SIZE)
    assert simulator.done()
    with pytest.raises(AssertionError):
        simulator.step(0.0)


def test_an_order_that_starts_within_a_step_trades_its_rest_on_the_last_bar(minutes):
    simulator = start(minutes, "simple", first=50, last=69)
    simulator.step(400.0)
    assert simulator.cur_time == minutes.stamps[60]
    simulator.step(100.0)
    assert simulator.history_exec["deal_amount"].tolist() == pytest.approx([40] * 10 + [10] * 9 + [1910])


def test_the_full_simulator_keeps_to_the_exchanges_volume_limit(minutes):
    order = order_for(minutes, amount=1e9, last=28)
    simulator = minutes.full(order, volume_threshold=("current", "0.25 * $volume"))
    simulator.step(1e9)
    assert simulator.get_state().history_exec["deal_amount"].tolist() == (day_of(minutes)[1][:30] / 4).tolist()


@pytest.mark.parametrize("kind", ["simple", "full"])
def test_the_interpreters_show_the_past_alone_and_turn_actions_into_amounts(minutes, kind):
    simulator, observe = start(minutes, kind, last=119), minutes.observer()
    thirds, features = oe.CategoricalActionInterpreter(3), minutes.features("S000").to_numpy()[:240]
    for step in range(3):
        state = simulator.get_state()
        seen, left = observe(state), SIZE * (1 - step / 3)
        assert np.array_equal(seen["data_processed"][: 30 * step], features[: 30 * step, :5])
        assert not seen["data_processed"][30 * step :].any()
        assert np.array_equal(seen["data_processed_prev"], features[:, 5:])
        assert (seen["cur_tick"], seen["cur_step"], seen["position"]) == pytest.approx((30 * step, step, left))
        assert seen["position_history"][: step + 2].tolist() == pytest.approx([*[2400, 1600, 800][: step + 1], 0])
        assert oe.CurrentStepStateInterpreter(8).interpret(state)["position"] == pytest.approx(left)
        assert oe.TwapRelativeActionInterpreter().interpret(state, 1.0) == pytest.approx(left / (4 - step))
        assert thirds(state, 3) == pytest.approx(left)
        simulator.step(thirds(state, 1))
    assert simulator.get_state().position == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("workers", ["dummy", "subproc", "shmem"])
def test_twap_has_no_price_advantage_in_any_kind_of_worker(minutes, workers, tmp_path):
    orders = [order_for(minutes, stock, day, side=day % 2) for stock in range(2) for day in range(3)]
    observe, act = minutes.observer(), oe.TwapRelativeActionInterpreter()
    policy = oe.AllOne(observe.observation_space, act.action_space)
    backtest(minutes.simple, observe, act, orders, policy, CsvWriter(tmp_path), finite_env_type=workers, concurrency=2)
    results = pd.read_csv(tmp_path / "result.csv")
    assert results["ffr"].tolist() == pytest.approx([1] * 6)
    assert results["pa"].tolist() == pytest.approx([0] * 6, abs=1e-3)


def test_ppo_trains_and_its_backtest_is_what_its_actions_give(minutes, tmp_path):
    orders = [order_for(minutes, day=day) for day in range(3)]
    observe, act = minutes.observer(), oe.CategoricalActionInterpreter(4, 8)
    policy = oe.PPO(oe.Recurrent(observe.observation_space, 8, 8), observe.observation_space, act.action_space, 1e-2)
    before = policy.actor.layer_out[0].bias.tolist()
    trainer = {"max_iters": 1, "finite_env_type": "dummy", "concurrency": 1}
    vessel = {"episode_per_iter": 4, "update_kwargs": {"batch_size": 16, "repeat": 1}}
    train(minutes.simple, observe, act, orders, policy, oe.PAPenaltyReward(), vessel, trainer)
    assert policy.actor.layer_out[0].bias.tolist() != before

    backtest(minutes.simple, observe, act, orders[:1], policy, CsvWriter(tmp_path), finite_env_type="dummy")
    simulator = minutes.simple(orders[0])
    while not simulator.done():
        state = simulator.get_state()
        simulator.step(act(state, int(policy.eval()(Batch([{"obs": observe(state)}])).act[0])))
    assert pd.read_csv(tmp_path / "result.csv")["pa"].tolist() == pytest.approx([simulator.metrics["pa"]])


def test_a_subclass_may_move_the_market_and_extend_the_history(own_market):
    class Impact(oe.SingleAssetOrderExecutionSimple):
        def _split_exec_vol(self, exec_vol_sum):
            volumes = super()._split_exec_vol(exec_vol_sum)
            self.market_price *= 2
            return volumes

        def step(self, amount):
            super().step(amount)
            self.history_steps["note"] = "seen"

    simulator = simulate(own_market, order_for(own_market), kind=Impact)
    simulator.step(600.0)
    oe.SingleAssetOrderExecutionSimple.step(simulator, 600.0)
    assert simulator.history_exec["market_price"].iloc[6] == own_market.quotes("S000")["$close0"].iloc[6] * 2
    assert simulator.get_state().history_steps["note"].notna().tolist() == [True, False]


@pytest.mark.filterwarnings("ignore:.*Casting input")
def test_the_last_current_step_observation_is_valid(market):
    simulator = simulate(market, order_for(market))
    while not simulator.done():
        simulator.step(0.0)
    assert oe.CurrentStepStateInterpreter(max_step=8)(simulator.get_state())["cur_step"] == 7


def test_float32_action_values_stay_the_users_array_and_give_amounts_in_float64(market):
    state = simulate(market, order_for(market, amount=100001.0)).get_state()
    interpreter = oe.CategoricalActionInterpreter(np.array([0, 0.1], np.float32))
    interpreter.action_values *= 2
    assert interpreter.action_values.dtype == np.float32
    assert float(interpreter.interpret(state, 1)) == 100001.0 * float(np.float32(0.2))


def test_a_float32_action_gives_an_amount_in_float64(market):
    state = simulate(market, order_for(market, amount=100001.0)).get_state()
    amount = oe.TwapRelativeActionInterpreter().interpret(state, np.float32(0.1))
    assert float(amount) == 100001.0 / 8 * float(np.float32(0.1))
