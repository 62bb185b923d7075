import dataclasses
import functools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from qlib.backtest.decision import OrderDir

from qlib_rl_compat.engine.data.history import volatilities
from qlib_rl_compat.engine.loader import OrderLoader
from qlib_rl_compat.engine.simulation.costs import per_share_cost
from qlib_rl_compat.engine.simulation.rollout import States, run, twap_amounts
from qlib_rl_compat.execution import Costs, NetPAReward, NetPPOReward, SimulatorWithCosts
from tests.engine.conftest import THIN
from tests.engine.test_oracle import COSTS, ORDERS
from tests.market import NEW_YORK, Market
from tests.patches.scenarios import order_for

pytestmark = pytest.mark.each_numpy


def loader_for(market, vol_limit=None, options=(), **costs):
    steps = {"data_granularity": market.bar, "ticks_per_step": market.step, "vol_threshold": vol_limit, **dict(options)}
    return OrderLoader(functools.partial(SimulatorWithCosts, data_dir=market.root / "pickle", costs=costs, **steps))


def figures(batch):
    return pd.DataFrame(batch.metrics(np.arange(len(batch.orders))))


@pytest.fixture(scope="module")
def steady(tmp_path_factory):
    """13 steps a day, a volatility of 2%, and a million shares a day."""
    market = Market(tmp_path_factory.mktemp("steady"), stock_count=1, sessions=NEW_YORK)
    moves = np.arange(len(market.stamps)) % 2 * 0.02 / np.sqrt(77)
    market.save("backtest", "S000", pd.DataFrame({"$close0": np.exp(moves), "$volume0": 1e6 / 78}, market.stamps))
    return market


def test_impact_is_that_of_almgren_and_others(steady):
    orders = [order_for(steady, day=2, amount=1e4)]
    spread_out = figures(run(loader_for(steady).load(orders), twap_amounts))
    in_one_step = figures(run(loader_for(steady).load(orders), lambda states: states.position))
    assert spread_out["cost_bp"][0] == pytest.approx(1.79, abs=0.005)
    assert in_one_step["cost_bp"][0] == pytest.approx(8.35, abs=0.005)
    assert spread_out["net_pa"][0] == pytest.approx(spread_out["pa"][0] - spread_out["cost_bp"][0])


def test_only_sells_pay_the_tax(steady):
    orders = [order_for(steady, side=side) for side in (OrderDir.BUY, OrderDir.SELL)]
    batch = run(loader_for(steady, impact=0, **COSTS).load(orders), twap_amounts)
    assert figures(batch)["cost_bp"].tolist() == pytest.approx([2, 7])


def test_a_symbol_may_have_its_own_spread_and_fees(rough_market):
    orders = [order_for(rough_market, stock=stock, side=OrderDir.SELL) for stock in (0, 1)]
    own = {orders[1].stock_id: {"half_spread_bp": 4, "sell_tax_bp": 0}}
    batch = run(loader_for(rough_market, impact=0, by_symbol=own, **COSTS).load(orders), twap_amounts)
    assert figures(batch)["cost_bp"].tolist() == pytest.approx([7, 4.5])


def test_another_rate_takes_one_field(rough_market):
    @dataclasses.dataclass(frozen=True)
    class WithStampDuty(Costs):
        stamp_duty_bp: float = per_share_cost("Stamp duty", on_sells=False)

    costs = WithStampDuty.of({"impact": 0, "stamp_duty_bp": 50, "by_symbol": {"S001": {"stamp_duty_bp": 10}}})
    simulator_fn = functools.partial(SimulatorWithCosts, data_dir=rough_market.root / "pickle", costs=costs)
    orders = [order_for(rough_market), order_for(rough_market, 1), order_for(rough_market, side=OrderDir.SELL)]
    batch = run(OrderLoader(simulator_fn).load(orders), twap_amounts)
    assert figures(batch)["cost_bp"].tolist() == pytest.approx([50, 10, 0])
    with pytest.raises(ValueError, match="stamp_duty_bp is -1"):
        WithStampDuty(stamp_duty_bp=-1)


@pytest.mark.parametrize(("first_step", "reward"), [(1 / 13, 0), (0.08, -1), (0.5, -1)])
def test_the_ppo_reward_compares_with_twap_under_the_same_costs(steady, first_step, reward):
    batch = loader_for(steady, half_spread_bp=5).load([order_for(steady, day=2, amount=1e4)])
    run(batch, lambda states: twap_amounts(states) if states.cur_step.any() else states.position * first_step)
    assert figures(batch)["net_pa"][0] < -5
    assert NetPPOReward().on_arrays(States(batch, np.array([0]))).tolist() == [reward]


@given(ORDERS, st.sampled_from([None, 0.25]), st.sampled_from([1, 100]))
def test_with_lots_only_an_orders_last_bar_fills_an_odd_amount(rough_market, order, vol_limit, lot):
    batch = loader_for(rough_market, vol_limit, {"lot_size": lot}).load([order_for(rough_market, **order)])
    run(batch, twap_amounts)
    assert not (batch.dealt[0, : batch.orders.stop[0] - 1] % lot).any()
    assert (batch.dealt <= batch.caps).all()
    assert batch.dealt.sum() + batch.position[0] == pytest.approx(float(order["amount"]))


def test_an_order_of_a_few_lots_keeps_to_its_schedule(steady):
    batch = run(loader_for(steady, options={"lot_size": 100}).load([order_for(steady, amount=300)]), twap_amounts)
    assert (np.flatnonzero(batch.dealt[0]) // 6).tolist() == [2, 6, 10]


def test_tracking_charges_the_distance_from_the_markets_vwap(rough_market):
    batch = loader_for(rough_market, options={"objective": "tracking"}, **COSTS).load([order_for(rough_market)])
    (row,) = figures(run(batch, twap_amounts)).itertuples()
    vwap = np.average(batch.orders.price[0], weights=batch.orders.volume[0])
    assert row.risk_bp == pytest.approx(abs(row.trade_price / vwap - 1) * 1e4)
    assert row.score == pytest.approx(-row.risk_bp - row.cost_bp)


def test_shortfall_charges_for_what_is_held_by_each_orders_own_aversion(steady):
    orders = [order_for(steady, day=2, amount=1e4, side=OrderDir.BUY) for _ in range(2)]
    orders[1].risk_aversion = 6.0
    options = {"objective": "shortfall", "risk_aversion": 2.0}
    batch = run(loader_for(steady, options=options).load(orders), lambda states: 0 * states.position)
    found = figures(batch)
    # Holding all of it through a usual day, with a volatility of 200 bp.
    assert found["risk_bp"].tolist() == pytest.approx([4, 12], rel=0.005)
    over_arrival = (batch.orders.price[0, -1] / batch.orders.price[0, 0] - 1) * 1e4
    assert found["score"].tolist() == pytest.approx((-over_arrival - found["cost_bp"] - found["risk_bp"]).tolist())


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
    batch = loader_for(rough_market, vol_limit).load([order_for(rough_market, day=THIN, amount=3e7)])
    run(batch, twap_amounts)
    volume = batch.orders.volume
    assert not batch.dealt[volume == 0].any()
    assert vol_limit is None or (batch.dealt == vol_limit * volume).all()
    (row,) = figures(batch).itertuples()
    assert row.ffr == pytest.approx(1 - row.position / 3e7)
    assert row.ffr < 1
    assert row.net_pa == pytest.approx(row.ffr * (row.pa - row.cost_bp) - row.penalty_bp)


@given(ORDERS, st.sampled_from([None, 0.01, 0.25]), st.integers(0, 99))
def test_rewards_add_up_to_net_pa_and_any_fill_beats_leaving_it(rough_market, order, vol_limit, seed):
    batch = loader_for(rough_market, vol_limit, **COSTS).load([order_for(rough_market, **order)])
    row, random, paid = np.array([0]), np.random.RandomState(seed), 0.0
    while not batch.done(row)[0]:
        batch.step(row, batch.position * random.rand() ** 2)
        paid += NetPAReward().on_arrays(States(batch, row))[0]
    net_pa = figures(batch)["net_pa"][0]
    assert paid == pytest.approx(net_pa, abs=1e-8)

    for bar in np.flatnonzero(batch.dealt[0] > 1):
        held_back = batch.dealt[0, bar] * random.uniform(0.1, 1)
        batch.dealt[0, bar] -= held_back
        batch.position += held_back
        orders = batch.orders
        batch.cost_bp = batch.settings.costs.of_fills(batch.dealt, orders.volume, orders.volatility, batch.per_share_bp)
        batch.tick = orders.stop
        before, net_pa = net_pa, figures(batch)["net_pa"][0]
        assert net_pa < before


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"fee": 1}, "Unknown key costs.fee"),
        ({"fee_bp": -1}, "from 0"),
        ({"impact": "x"}, "from 0"),
        ({"impact_exponent": float("nan")}, "costs.impact_exponent is nan"),
        ({"by_symbol": {"A": {"fee_bp": float("nan")}}}, "costs.by_symbol.A.fee_bp is nan"),
        (True, "mapping"),
        ({"by_symbol": {"A": {"impact": 1}}}, "Unknown key costs.by_symbol.A.impact"),
        ({"by_symbol": {1: {}}}, "quotes"),
    ],
)
def test_wrong_costs_are_named(given, message):
    with pytest.raises(ValueError, match=message):
        Costs.of(given)
