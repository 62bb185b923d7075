"""Qlib's backtest and its simple simulator share no code for time, so each checks the other."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import qlib
from qlib.rl.contrib.backtest import backtest
from qlib.rl.data.integration import init_qlib
from qlib.utils import resam

from tests.market import CHINA, HONG_KONG, MODULE, NEW_YORK, TWAP, Market, component
from tests.patches.scenarios import evaluate

pytestmark = pytest.mark.each_numpy

OUT = Path("out")


@pytest.mark.parametrize(
    ("sessions", "bar", "step"),
    [
        (NEW_YORK, 5, 30),
        (NEW_YORK, 15, 75),  # The last step is one bar.
        (NEW_YORK, 30, 30),  # Every step is.
        (NEW_YORK, 1, 119),  # A step starts at 11:29.
        (HONG_KONG, 10, 60),  # A step spans the break.
        (CHINA, 5, 45),
        ((("10:00", "11:30"), ("13:00", "15:00")), 5, 60),
        ((("00:00", "24:00"),), 60, 240),
    ],
)
def test_both_commands_agree(tmp_path, sessions, bar, step):
    market = Market(tmp_path, stock_count=1, day_count=2, sessions=sessions, bar=bar, step=step).write()
    simple = evaluate(market, OUT)
    assert simple["steps_per_episode"].max() > 1
    config = market.backtest_config(OUT, learned=True)
    full = backtest(config)
    assert full["ffr"].tolist() == pytest.approx([1, 1])
    assert full["pa"].tolist() == pytest.approx(simple["pa"].tolist(), abs=1e-6)
    assert full["base_volume"].tolist() == [len(market.clock)] * 2


def test_an_order_from_1129_sees_the_bars_that_follow(tmp_path):
    from qlib.backtest.exchange import Exchange

    market = Market(tmp_path, stock_count=1, day_count=1, sessions=NEW_YORK, bar=1).write()
    init_qlib({"provider_uri_1min": tmp_path / "bin"})
    start, end = market.stamps[119], market.stamps[125]
    volume = Exchange("1min", codes=["S000"]).get_volume("S000", start, end)
    assert volume == market.quotes("S000").loc[start:end, "$volume0"].sum()


@pytest.mark.parametrize("minutes_late", [0, 1])
def test_chinese_hours_are_grouped_as_qlib_groups_them(tmp_path, minutes_late):
    stamps = Market(tmp_path, bar=1).stamps.delete(7) + pd.Timedelta(minutes=minutes_late)
    init_qlib({"provider_uri_1min": tmp_path})
    assert is_grouped_as_in_stock(stamps.insert(0, stamps[0] + pd.Timedelta("5h35min")).sort_values())  # a stray bar


def is_grouped_as_in_stock(stamps):
    arguments = (stamps.to_numpy(dtype=object), "1min", "30min", "cn")
    return np.array_equal(resam.resam_calendar(*arguments), resam.resam_calendar.__wrapped__(*arguments))


def test_a_program_that_calls_qlib_init_itself_keeps_stocks_steps(tmp_path):
    stamps = Market(tmp_path, sessions=NEW_YORK, bar=1).stamps
    init_qlib({"provider_uri_1min": tmp_path})
    assert not is_grouped_as_in_stock(stamps)
    qlib.init(provider_uri={"1min": str(tmp_path)}, region="cn")
    assert is_grouped_as_in_stock(stamps)


def test_twap_relative_actions_of_one_are_twap(market):
    from qlib.rl.order_execution import AllOne

    strategy = component(
        f"{MODULE}.strategy.SAOEIntStrategy",
        data_granularity=5,
        policy=AllOne(None, None),
        state_interpreter=component(f"{MODULE}.interpreter.CurrentStepStateInterpreter", max_step=8),
        action_interpreter=component(f"{MODULE}.interpreter.TwapRelativeActionInterpreter"),
    )
    records = backtest(market.backtest_config(OUT, strategies={"1day": strategy, "30min": TWAP}))
    assert records["pa"].tolist() == pytest.approx([0] * 6, abs=1e-6)
