"""SAOEIntStrategy executes a portfolio strategy's orders."""

import copy

import numpy as np
import pandas as pd
import pytest
from qlib.backtest import get_exchange
from qlib.backtest.decision import Order, TradeDecisionWO, TradeRangeByTime
from qlib.rl.order_execution.strategy import SAOEIntStrategy
from qlib.strategy.base import BaseStrategy

from tests.portfolio import HALTED, LATE, SUSPENDED, ByScore, Universe, levels, rule

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return Universe(tmp_path_factory.mktemp("universe"), 6, 5, bar=30, step=60).write_bars().write_agent()


@pytest.fixture
def universe(written):
    return written.start()


class Watched(SAOEIntStrategy):
    """Keeps the last state of each order."""

    def __init__(self, market, **options):
        super().__init__(**{"data_granularity": market.bar, **market.agent(), **options})
        self.states = []

    def post_upper_level_exe_step(self):
        super().post_upper_level_exe_step()
        self.states += [adapter.saoe_state for adapter in self.adapter_dict.values()]


class Buys(BaseStrategy):
    """Buys these (stock, amount) at each step; with `hours`, in orders that have their own times."""

    def __init__(self, *orders, trade_range=None, hours=None):
        super().__init__()
        self.orders, self.trade_range, self.hours = orders, trade_range, hours

    def generate_trade_decision(self, execute_result=None):
        times = self.trade_calendar.get_step_time()
        times = [times[0] + pd.Timedelta(f"{hour}:00") for hour in self.hours] if self.hours else times
        orders = [Order(stock, amount, Order.BUY, *times) for stock, amount in self.orders]
        return TradeDecisionWO(orders, self, self.trade_range)


def execute(market, portfolio, step="day", policy=None, executor=(), **options):
    policy = policy or Watched(market)
    executors = levels(step, policy, "60min", rule("TWAPStrategy"), "30min", **dict(executor))
    return policy.states, market.run(portfolio, executors, **options)


@pytest.mark.core
def test_top_k_buys_and_sells_each_stock_at_its_own_prices(universe):
    states, (reports, indicators) = execute(
        universe, universe.top(4, 2), last=-1, open_cost=0, close_cost=0, min_cost=0
    )
    assert {state.order.direction for state in states} == {Order.BUY, Order.SELL}
    assert len({state.order.stock_id for state in states}) > 4
    spent = 0
    for state in states:
        trades = state.history_exec
        closes = universe.bars(state.order.stock_id)["close"].reindex(trades.index).dropna()
        assert list(trades.index) == list(state.order.date + universe.clock)
        assert trades["market_price"][closes.index].tolist() == closes.tolist()
        assert state.metrics["ffr"] == pytest.approx(1)
        spent += state.order.sign * (trades["deal_amount"] * closes).sum()
    assert reports["1day"][0]["cash"].iloc[-1] == pytest.approx(1e7 - spent)
    assert indicators["1day"][0]["ffr"].dropna().tolist() == pytest.approx([1] * 4)


def test_an_order_is_executed_among_others_as_it_is_alone(universe):
    """Alone, with a trade range, is the case that Qlib was written for."""
    orders = [("S000", 3000.0), (HALTED, 5000.0), ("S004", 700.0)]
    together, _ = execute(universe, Buys(*orders), last=1)
    assert len({tuple(state.history_steps["ffr"].round(6)) for state in together}) > 1
    for order, state in zip(orders, together):
        whole_day = TradeRangeByTime("9:30", "14:59")
        (alone,), _ = execute(universe, Buys(order, trade_range=whole_day), last=1, codes=[order[0]])
        pd.testing.assert_frame_equal(state.history_exec, alone.history_exec)
        pd.testing.assert_frame_equal(state.history_steps, alone.history_steps)


def test_suspended_unlisted_and_empty_orders_stay_unfilled_and_the_others_trade(universe):
    orders = Buys(("S000", 100.0), (SUSPENDED, 100.0), (LATE, 100.0), ("S004", 0.0), ("UNKNOWN", 100.0))
    states, (reports, _) = execute(universe, orders, last=2)
    left = {(state.order.stock_id, state.order.date): state.position for state in states if state.position > 1e-9}
    first, second = universe.days[1:3]
    assert left == {(LATE, first): 100, (SUSPENDED, second): 100, ("UNKNOWN", first): 100, ("UNKNOWN", second): 100}
    holdings = reports["1day"][1][second].get_stock_amount_dict()
    assert holdings == pytest.approx({"S000": 200, SUSPENDED: 100, LATE: 100})


@pytest.mark.parametrize("skip", [True, False])
def test_a_day_without_orders_passes(universe, skip):
    portfolio = universe.top(signal=universe.scores().drop(universe.days[1]))
    states, (reports, _) = execute(universe, portfolio, executor={"skip_empty_decision": skip})
    assert {state.order.date for state in states} == {universe.days[1], universe.days[3]}
    assert (np.diff(reports["1day"][0]["cash"], prepend=1e7) != 0).tolist() == [True, False, True]


def test_target_weights_in_lots_with_a_daily_exchange_of_their_own(universe):
    daily = get_exchange(freq="day", deal_price="close", trade_unit=100)
    portfolio = ByScore(signal=universe.scores().loc[:, ["S000", "S004"]], trade_exchange=daily)
    states, _ = execute(universe, portfolio, last=2, trade_unit=100)
    assert [state.metrics["ffr"] for state in states] == pytest.approx([1] * 4)


def test_orders_that_start_after_the_opening_are_placed_on_their_own_bars(universe):
    late = Buys(
        ("S000", 100.0), ("S004", 100.0), hours=("10:30", "13:59"), trade_range=TradeRangeByTime("10:30", "13:59")
    )
    for portfolio, step, first in ((late, "day", 2), (Buys(("S000", 100.0)), "120min", 4)):
        states, _ = execute(universe, copy.deepcopy(portfolio), step, last=1)
        trades = states[-1].history_exec
        expected = universe.bars(states[-1].order.stock_id)["close"].iloc[8 + first : 12 + first]
        assert list(trades.index) == list(expected.index)
        assert np.array_equal(trades["market_price"], expected)


@pytest.mark.parametrize(
    ("portfolio", "step", "bar", "message"),
    [
        (Buys(("S000", 1.0), ("S000", 2.0)), "day", 30, "S000 on 2023-03-03: .* two orders"),
        (Buys(("S000", 1.0), hours=("10:30", "14:59")), "day", 30, "TradeRangeByTime with the order's hours"),
        (Buys(("S000", 1.0), hours=("09:30", "11:00")), "day", 30, "TradeRangeByTime with the order's hours"),
        (Buys(("S000", 1.0), trade_range=(1, 2)), "day", 30, "Use a TradeRangeByTime"),
        (Buys(("S000", 1.0), trade_range=TradeRangeByTime("12:00", "12:30")), "day", 30, "has no bar"),
        (Buys(("S000", 1.0)), "week", 30, "several days"),
        (Buys(("S000", 1.0)), "day", 1, "data_granularity=1, but the exchange has freq=30min"),
    ],
)
def test_orders_that_would_land_on_the_wrong_bars_are_refused(universe, portfolio, step, bar, message):
    with pytest.raises(ValueError, match=message):
        execute(universe, portfolio, step, Watched(universe, data_granularity=bar))
