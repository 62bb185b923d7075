"""Qlib's full backtest as a simulator."""

import numpy as np
import pytest
from qlib.rl.contrib import backtest
from qlib.rl.order_execution.simulator_qlib import SingleAssetOrderExecution

from tests.market import MODULE, TWAP, Market, component
from tests.patches.scenarios import order_for


def play(market, order, exchange, shares):
    strategies = {"1day": component(f"{MODULE}.strategy.ProxySAOEStrategy", data_granularity=5), "30min": TWAP}
    executor = backtest._get_multi_level_executor_config(strategies, data_granularity="5min")
    simulator = SingleAssetOrderExecution(order, executor, exchange, {"provider_uri_5min": market.root / "bin"})
    for share in shares:
        if not simulator.done():
            simulator.step(share * simulator.get_state().position)
    levels = simulator.report_dict["indicator_dict"].values()
    trades = [backtest._convert_indicator_to_dataframe(kept.order_indicator_his) for _, kept in levels]
    return simulator.get_state(), [table for table, _ in levels] + [table for table in trades if table is not None]


@pytest.mark.core
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_bar_without_prices_does_not_fail_the_backtest(tmp_path):
    market = Market(tmp_path, stock_count=1, day_count=2).write()
    quotes = market.quotes("S000")
    quotes.iloc[3] = np.nan
    market.save_bins("S000", quotes)
    exchange = {"freq": "5min", "codes": ["S000"], "trade_unit": None}
    state, _ = play(market, order_for(market, amount=1000.0, side=0, last=8), exchange, [0.5, 0.5])
    assert state.metrics["ffr"] == pytest.approx(0.75)
    assert np.isfinite(state.metrics["pa"])
