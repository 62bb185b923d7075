"""The backtest with its speed patches against the same with Qlib's own functions put back."""

import inspect

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from qlib.backtest.high_performance_ds import BaseOrderIndicator, NumpyQuote
from qlib.rl.contrib import backtest
from qlib.rl.order_execution import SAOEStateAdapter
from qlib.rl.order_execution.simulator_qlib import SingleAssetOrderExecution
from qlib.utils.index_data import SingleData

from qlib_rl_compat.execution import history
from tests.execution.market import MODULE, TWAP, Market, component
from tests.execution.scenarios import order_for

PATCHED = [
    (SingleData, "__init__"),
    (BaseOrderIndicator, "transfer"),
    (NumpyQuote, "get_data"),
    (SAOEStateAdapter, "__init__"),
    (SAOEStateAdapter, "update"),
    (SAOEStateAdapter, "generate_metrics_after_done"),
]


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


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=8)
@example(amount=4e5, side=0, last=12, blank=set(), trade_unit=100, limit=None, shares=[0.5] * 8)
@given(
    amount=st.floats(1e3, 1e6),
    side=st.integers(0, 1),
    last=st.integers(8, 47),
    blank=st.sets(st.integers(0, 47), max_size=3),
    trade_unit=st.sampled_from([None, 100]),
    limit=st.sampled_from([None, ("current", "0.01 * $volume")]),
    shares=st.lists(st.floats(0.01, 0.9), min_size=8, max_size=8),
)
def test_orders(tmp_path_factory, amount, side, last, blank, trade_unit, limit, shares):
    market = Market(tmp_path_factory.mktemp("backtest"), stock_count=1, day_count=2).write()
    quotes = market.quotes("S000")
    quotes.iloc[sorted(blank)] = np.nan
    market.save_bins("S000", quotes)
    exchange = {"freq": "5min", "codes": ["S000"], "trade_unit": trade_unit, "volume_threshold": limit}
    arguments = (market, order_for(market, amount=amount, side=side, last=last), exchange, shares)

    fast, fast_tables = play(*arguments)
    with pytest.MonkeyPatch.context() as patch:
        for owner, name in PATCHED:
            patch.setattr(owner, name, inspect.unwrap(getattr(owner, name)))
        plain, plain_tables = play(*arguments)

    assert history.unread_steps(plain, "history_exec") is None
    left_to_qlib = blank or last % 6 == 0  # a step with a missing bar, or of one bar only
    assert left_to_qlib or history.unread_steps(fast, "history_exec"), "the fast path was not taken"
    np.testing.assert_equal(fast.metrics, plain.metrics)
    assert (fast.position, fast.cur_time, fast.cur_step) == (plain.position, plain.cur_time, plain.cur_step)
    fast_tables += [fast.history_exec, fast.history_steps]
    plain_tables += [plain.history_exec, plain.history_steps]
    assert len(fast_tables) == len(plain_tables)
    for ours, theirs in zip(fast_tables, plain_tables):
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True)
