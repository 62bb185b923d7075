"""Backtests without reinforcement learning. scripts/backtest_reference.py keeps stock Qlib's results for them."""

from pathlib import Path

import numpy as np
from qlib.backtest.high_performance_ds import PandasQuote
from qlib.contrib.strategy.order_generator import OrderGenWInteract

from tests.portfolio import ByScore, Universe, levels, rule

REFERENCE = Path(__file__).with_name("plain_backtests.json")
DAILY = {"executor": levels("day"), "freq": "day"}


def universe(folder):
    return Universe(folder, stock_count=20, day_count=5, bar=30).write_bars()


def almgren_chriss(market):
    inner = rule("ACStrategy", instruments="all", freq="30min", window_size=5, eta=1e-4)
    return market.run(market.top(), levels("day", inner, "30min"))


def tied_scores(market):
    return market.run(market.top(signal=market.scores(levels=3)), **DAILY)


def float32_weights(market):
    return market.run(ByScore(signal=market.scores().loc[:, market.stocks[:3]]), **DAILY)


def float32_weights_at_the_days_prices(market):
    scores = market.scores().loc[:, ["S000", "S004", "S005"]]
    return market.run(ByScore(signal=scores, order_generator_cls_or_obj=OrderGenWInteract), account=1e12, **DAILY)


def float32_position(market):
    account = {"cash": 1e6, "S019": {"amount": 123457, "price": np.float32(41.37)}, "S018": {"amount": 7, "price": 1.1}}
    return market.run(ByScore(signal=market.scores().loc[:, ["S019"]]), account=account, **DAILY)


def float64_price_limit(market):
    return market.run(ByScore(signal=market.scores()), limit_threshold=np.float64(0.005), **DAILY)


def benchmark_over_several_bars(market):
    return market.run(market.top(), levels("2day", generate_portfolio_metrics=True), freq="day")


def pandas_quotes(market):
    return market.run(market.top(), quote_cls=PandasQuote, **DAILY)


PROGRAMS = [
    *(almgren_chriss, tied_scores, float32_weights, float32_weights_at_the_days_prices, float32_position),
    *(float64_price_limit, benchmark_over_several_bars, pandas_quotes),
]
