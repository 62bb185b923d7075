"""A backtest without reinforcement learning gives the reference stack's results, and runs on bars of any size."""

import json

import numpy as np
import pytest
from qlib.backtest.decision import Order
from qlib.backtest.high_performance_ds import PandasOrderIndicator

from tests.patches.backtest.plain_backtests import PROGRAMS, REFERENCE, universe
from tests.portfolio import Universe, figures, levels, rule

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(scope="module")
def twenty_stocks(tmp_path_factory):
    return universe(tmp_path_factory.mktemp("universe"))


@pytest.mark.core
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_accounts_holdings_and_indicators_are_the_reference_stacks(program, twenty_stocks):
    expected = json.loads(REFERENCE.read_bytes())[program.__name__]
    got = figures(program(twenty_stocks.start()))
    assert list(got) == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(got[name], values, rtol=1e-10, atol=1e-13, err_msg=name)


def test_pandas_indicators_add_up_to_floats():
    total, step = PandasOrderIndicator(), PandasOrderIndicator()
    step.assign("amount", {"S000": 1.5})
    PandasOrderIndicator.sum_all_indicators(total, [step, step], "amount")
    amounts = total.get_metric_series("amount")
    assert (amounts.to_dict(), amounts.dtype) == ({"S000": 3.0}, np.float64)


@pytest.mark.parametrize("bar", [15, 30])
def test_intraday_bars_alone_give_what_they_give_beside_daily_bars(bar, tmp_path):
    reports = []
    for daily in (True, False):
        market = Universe(tmp_path / str(daily), stock_count=5, day_count=4, bar=bar).write_bars(daily).start()
        executors = levels("day", rule("TWAPStrategy"), "60min")
        executors["kwargs"]["inner_executor"]["kwargs"]["generate_portfolio_metrics"] = True
        reports.append(market.run(market.top(), executors, last=-1)[0])
    beside, alone = (report["1day"][0] for report in reports)
    assert alone["account"].tolist() == pytest.approx(beside["account"].tolist(), rel=1e-12)
    assert alone["bench"].tolist() == pytest.approx(beside["bench"].tolist(), abs=1e-6)
    hourly = market.bars("S000")["close"].iloc[60 // bar - 1 :: 60 // bar].pct_change()
    assert reports[1]["60min"][0]["bench"].tolist() == pytest.approx(hourly.iloc[4:].tolist(), abs=1e-6)


def test_an_unknown_benchmark_is_still_named(tmp_path):
    market = Universe(tmp_path, day_count=3, bar=30).write_bars(daily=False).start()
    with pytest.raises(ValueError, match=r"benchmark \['NONE'\] does not exist"):
        market.run(market.top(), levels("30min"), benchmark="NONE")


def test_a_float32_amount_is_worked_with_in_float64():
    assert Order("S000", np.float32(2**24), Order.BUY, None, None).amount + 1.0 - 2**24 == 1
