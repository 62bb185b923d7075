import functools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from qlib.backtest.decision import OrderDir

from qlib_rl_compat.engine.costs import volatilities
from qlib_rl_compat.engine.engine import Engine
from qlib_rl_compat.engine.rewards import pay
from qlib_rl_compat.engine.rollout import run_schedule
from qlib_rl_compat.execution import Costs, NetPAReward, SimulatorWithCosts
from tests.engine.conftest import THIN
from tests.engine.test_oracle import COSTS, ORDERS
from tests.market import NEW_YORK, Market
from tests.patches.scenarios import order_for


def engine_for(market, vol_limit=None, **costs):
    steps = {"data_granularity": market.bar, "ticks_per_step": market.step, "vol_threshold": vol_limit}
    return Engine(functools.partial(SimulatorWithCosts, data_dir=market.root / "pickle", costs=costs, **steps))


def figures(book):
    return pd.DataFrame(book.metrics(np.arange(len(book.orders))))


@pytest.fixture(scope="module")
def steady(tmp_path_factory):
    """13 steps a day, a volatility of 2%, and a million shares a day."""
    market = Market(tmp_path_factory.mktemp("steady"), stock_count=1, sessions=NEW_YORK)
    moves = np.arange(len(market.stamps)) % 2 * 0.02 / np.sqrt(77)
    market.save("backtest", "S000", pd.DataFrame({"$close0": np.exp(moves), "$volume0": 1e6 / 78}, market.stamps))
    return market


def test_impact_is_that_of_almgren_and_others(steady):
    orders = [order_for(steady, day=2, amount=1e4)]
    spread_out = figures(run_schedule(engine_for(steady).book(orders)))
    in_one_step = figures(run_schedule(engine_for(steady).book(orders), np.arange(78) < 6))
    assert spread_out["cost_bp"][0] == pytest.approx(1.79, abs=0.005)
    assert in_one_step["cost_bp"][0] == pytest.approx(8.35, abs=0.005)
    assert spread_out["net_pa"][0] == pytest.approx(spread_out["pa"][0] - spread_out["cost_bp"][0])


def test_only_sells_pay_the_tax(steady):
    orders = [order_for(steady, side=side) for side in (OrderDir.BUY, OrderDir.SELL)]
    book = run_schedule(engine_for(steady, impact=0, **COSTS).book(orders))
    assert figures(book)["cost_bp"].tolist() == pytest.approx([2, 7])


@given(st.integers(0, 29))
def test_volatility_comes_from_earlier_days_only(day):
    price = np.exp(np.random.RandomState(0).normal(0, 0.003, 300).cumsum())
    starts, changed = np.arange(0, 300, 10), price.copy()
    changed[starts[day] :: 2] *= 1.1
    before, after = volatilities(price, starts), volatilities(changed, starts)
    assert (before[: day + 1] == after[: day + 1]).all()
    assert (before[day + 1 :] < after[day + 1 :]).all()


@pytest.mark.parametrize("vol_limit", [None, 0.25])
def test_fills_keep_to_the_volume_in_the_last_step_too(rough_market, vol_limit):
    book = engine_for(rough_market, vol_limit).book([order_for(rough_market, day=THIN, amount=3e7)])
    run_schedule(book)
    volume = book.orders.volume
    assert not book.dealt[volume == 0].any()
    assert vol_limit is None or (book.dealt == vol_limit * volume).all()
    (row,) = figures(book).itertuples()
    assert row.ffr == pytest.approx(1 - row.position / 3e7)
    assert row.ffr < 1
    assert row.net_pa == pytest.approx(row.ffr * (row.pa - row.cost_bp) - row.penalty_bp)


@given(ORDERS, st.sampled_from([None, 0.01, 0.25]), st.integers(0, 99))
def test_rewards_add_up_to_net_pa_and_any_fill_beats_leaving_it(rough_market, order, vol_limit, seed):
    book = engine_for(rough_market, vol_limit, **COSTS).book([order_for(rough_market, **order)])
    row, random, paid = np.array([0]), np.random.RandomState(seed), 0.0
    while not book.done(row)[0]:
        book.step(row, book.position * random.rand() ** 2)
        paid += pay(NetPAReward(), book, row, {})[0]
    net_pa = figures(book)["net_pa"][0]
    assert paid == pytest.approx(net_pa, abs=1e-8)

    for bar in np.flatnonzero(book.dealt[0] > 1):
        held_back = book.dealt[0, bar] * random.uniform(0.1, 1)
        book.dealt[0, bar] -= held_back
        book.position += held_back
        orders = book.orders
        book.cost_bp = book.rules.costs.of_fills(book.dealt, orders.volume, orders.volatility, orders.buying)
        book.tick = orders.stop
        before, net_pa = net_pa, figures(book)["net_pa"][0]
        assert net_pa < before


@pytest.mark.parametrize(
    ("given", "message"),
    [({"fee": 1}, "Unknown key costs.fee"), ({"fee_bp": -1}, "from 0"), ({"impact": "x"}, "from 0"), (True, "mapping")],
)
def test_wrong_costs_are_named(given, message):
    with pytest.raises(ValueError, match=message):
        Costs.of(given)
