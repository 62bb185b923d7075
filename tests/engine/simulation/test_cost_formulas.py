"""Costs, penalties and scores against figures that use no code of the engine's."""

import itertools
import math
import pickle
import statistics
from typing import NamedTuple

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qlib.backtest.decision import OrderDir

from qlib_rl_compat.execution import SimulatorWithCosts
from tests.engine.test_oracle import ORDERS
from tests.market import Market
from tests.patches.scenarios import order_for

pytestmark = pytest.mark.each_numpy
BARS_PER_STEP = 4


def simulate(market, order, shares_of_position, **options):
    simulator = SimulatorWithCosts(
        order, market.root / "pickle", data_granularity=market.bar, ticks_per_step=market.step, **options
    )
    for share in shares_of_position:
        if not simulator.done():
            simulator.step(share * simulator.position)
    assert simulator.done()
    return simulator


@pytest.mark.parametrize(
    ("objective", "risk_bp", "score"),
    [
        ("cost", 0, -102),
        # The market's VWAP is 558,400 / 5,600, and 80% of the order was sold 21.48997 bp below it.
        ("tracking", 17.19198, -17.19198 - 13.4 - 48.6),
        # 80%, 60% and 60% of the order are held through three moves of a whole day's volatility, at 2 bp each.
        ("shortfall", 2.72, -102 - 2.72),
    ],
)
def test_a_sale_worked_out_on_paper(tmp_path, objective, risk_bp, score):
    """Four bars in two steps, on a stock's first day, whose volatility is taken to be 2%.

    The order sells 1,000 shares, and may fill a quarter of a bar. It asks for 400 in the first step, and the last bar
    tries all that is left. The impact is 0.1 * 200 bp * sqrt(participation), and each share pays 1 + 5 + 2 bp.

        price  volume  filled  participation  cost in bp
          100    3200     200           1/16    8 +  5
          102     800     200           1/4     8 + 10
          100       0       0
           98    1600     400           1/4     8 + 10

    So 800 shares fetch 99.5 against a TWAP of 100, and cost 16.75 bp. An unfilled share is charged the worst price's
    200 bp, those 8 bp, a marginal impact of 1.5 * 10 bp and 20 bp more, which is 243 bp.
    """
    market = Market(tmp_path, stock_count=1, day_count=1, sessions=(("10:00", "11:00"),), bar=15, step=30)
    quotes = pd.DataFrame({"$close0": [100.0, 102, 100, 98], "$volume0": [3200.0, 800, 0, 1600]}, market.stamps)
    market.save("backtest", "S000", quotes)
    costs = {"fee_bp": 1, "sell_tax_bp": 5, "half_spread_bp": 2, "impact": 0.1, "impact_exponent": 0.5}
    options = {"costs": {**costs, "unfilled_bp": 20}, "vol_threshold": 0.25, "objective": objective}
    simulator = simulate(market, order_for(market, amount=1000.0, side=OrderDir.SELL), [0.4, 0.5], **options)

    assert simulator.history_exec["deal_amount"].tolist() == pytest.approx([200, 200, 0, 400])
    assert simulator.history_exec["cost_bp"].tolist() == pytest.approx([13, 18, 0, 18])
    expected = {"ffr": 0.8, "pa": -50, "cost_bp": 16.75, "penalty_bp": 48.6, "net_pa": -102}
    expected.update(risk_bp=risk_bp, score=score)
    assert {name: simulator.metrics[name] for name in expected} == pytest.approx(expected)


class Bar(NamedTuple):
    time: pd.Timestamp
    price: float
    volume: float


def stored_days(market, stock):
    with open(market.root / "pickle" / "backtest" / f"{stock}.pkl", "rb") as file:
        table = pickle.load(file).handler.fetch(level=None).astype(float)
    bars = [Bar(time, price, volume) for (_, time), price, volume in table.itertuples()]
    return [list(day) for _, day in itertools.groupby(bars, lambda bar: bar.time.date())]


def volatility_after(earlier_days):
    def variance(day):
        prices = [bar.price for bar in day if bar.price > 0]
        return sum(math.log(after / before) ** 2 for before, after in zip(prices, prices[1:]))

    return max(math.sqrt(statistics.fmean(map(variance, earlier_days))), 0.001) if earlier_days else 0.02


def filled_by_bar(order, day, shares_of_position, vol_limit):
    """Each bar of the order's window, with the shares that it fills."""
    window = [number for number, bar in enumerate(day) if order.start_time <= bar.time < order.end_time]
    steps = [list(step) for _, step in itertools.groupby(window, lambda number: number // BARS_PER_STEP)]
    position, fills = float(order.amount), []
    for step, share in zip(steps, shares_of_position):
        even_part = share * position / len(step)
        for number in step:
            bar = day[number]
            wanted = position if number == window[-1] else even_part
            filled = min(wanted, vol_limit * bar.volume) if bar.volume > 0 and bar.price > 0 else 0.0
            position -= filled
            fills.append((bar, filled))
    return fills


def bar_by_bar(order, days, shares_of_position, costs, vol_limit, objective, risk_aversion):
    """The manual's definitions, in plain Python."""
    today = [day[0].time.date() for day in days].index(order.start_time.date())
    volatility_bp = 1e4 * volatility_after(days[:today])
    amount, is_sale = float(order.amount), order.direction == OrderDir.SELL
    per_share = costs["fee_bp"] + costs["half_spread_bp"] + is_sale * costs["sell_tax_bp"]

    def impact(participation):
        return costs["impact"] * volatility_bp * participation ** costs["impact_exponent"]

    def advantage(price, benchmark):
        return (price / benchmark - 1) * (1e4 if is_sale else -1e4)

    priced = [each for each in filled_by_bar(order, days[today], shares_of_position, vol_limit) if each[0].price > 0]
    window = [bar for bar, _ in priced]
    fills = [(bar, filled / amount) for bar, filled in priced if filled > 0]
    twap = statistics.fmean(bar.price for bar in window)
    ffr = sum(share for _, share in fills)
    cost = sum(share * (per_share + impact(share * amount / bar.volume)) for bar, share in fills)

    def gain_over(benchmark):
        return sum(share * advantage(bar.price, benchmark) for bar, share in fills)

    worst_price = max(-advantage(bar.price, twap) for bar in window)
    largest = min(max((amount / bar.volume for bar in window if bar.volume > 0), default=1), vol_limit)
    marginal_impact = (1 + costs["impact_exponent"]) * impact(largest)
    penalty = (1 - ffr) * (worst_price + per_share + marginal_impact + costs["unfilled_bp"])

    gain, risk = gain_over(twap), 0.0
    if objective == "tracking":
        traded = sum(bar.volume for bar in window)
        gain, risk = 0.0, abs(gain_over(sum(bar.price * bar.volume for bar in window) / traded)) if traded else 0.0
    if objective == "shortfall":
        known = [bar.price for bar in days[today] if bar.time < order.start_time and bar.price > 0]
        arrival = known[-1] if known else window[0].price
        gain = gain_over(arrival) + (1 - ffr) * advantage(twap, arrival)
        held, variance = 1.0, 0.0
        for (before, filled), after in zip(priced, window[1:]):
            held -= filled / amount
            variance += (held * (after.price - before.price) / arrival * 1e4) ** 2
        risk = risk_aversion * 0.01 * volatility_bp * variance / volatility_bp**2
    return {
        "ffr": ffr,
        "pa": gain_over(twap) / ffr if ffr else 0.0,
        "cost_bp": cost / ffr if ffr else 0.0,
        "penalty_bp": penalty,
        "net_pa": gain_over(twap) - cost - penalty,
        "risk_bp": risk,
        "score": gain - cost - penalty - risk,
    }


COSTS = st.fixed_dictionaries(
    {
        "fee_bp": st.sampled_from([0.5, 3]),
        "sell_tax_bp": st.sampled_from([5, 0]),
        "half_spread_bp": st.sampled_from([1.5, 7]),
        "impact": st.sampled_from([0.142, 0.5]),
        "impact_exponent": st.sampled_from([0.6, 1]),
        "unfilled_bp": st.sampled_from([10, 25]),
    }
)
SHARES = st.lists(st.sampled_from([0.25, 0, 0.6, 1]), min_size=4, max_size=4)


@pytest.mark.parametrize("objective", ["cost", "tracking", "shortfall"])
@settings(max_examples=50)
@given(order=ORDERS, shares=SHARES, costs=COSTS, vol_limit=st.sampled_from([None, 1 / 128, 0.25]))
def test_rough_days_worked_out_bar_by_bar(rough_market, objective, order, shares, costs, vol_limit):
    order = order_for(rough_market, **order)
    days = stored_days(rough_market, order.stock_id)
    expected = bar_by_bar(order, days, shares, costs, vol_limit or 1e12, objective, risk_aversion=3)
    options = {"costs": costs, "vol_threshold": vol_limit, "objective": objective, "risk_aversion": 3}
    metrics = simulate(rough_market, order, shares, **options).metrics
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=1e-9, abs=1e-7)
