from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from qlib.rl.contrib.backtest import backtest

from tests.patches.scenarios import evaluate, order_for, simulate

pytestmark = pytest.mark.two_stacks

OUT = Path("out")


def with_order(market, position, date="2023-03-03", instrument="S000", amount=1e5):
    orders = market.orders().reset_index()
    orders.loc[position, ["date", "instrument", "amount"]] = [pd.Timestamp(date), instrument, amount]
    market.save_orders(orders.set_index(["date", "instrument"]))


def doubled(table):
    return pd.concat([table, table.iloc[50:51]]).sort_index()


@pytest.mark.parametrize("position", [0, 5], ids=["first", "last"])
@pytest.mark.parametrize(
    ("order", "message"),
    [
        ({"instrument": "S999"}, r"S999 on 2023-03-03.*S999\.pkl does not exist"),
        ({"date": "2023-03-04"}, r"S000 on 2023-03-04.*S000\.pkl has no bars on that day \(a holiday"),
        ({"amount": 0.0}, r"S000 on 2023-03-03.*amount is 0"),
    ],
)
def test_a_bad_order_fails_the_evaluation(own_market, position, order, message):
    with_order(own_market, position, **order)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        evaluate(own_market, OUT)


@pytest.mark.parametrize(
    ("kind", "damage", "message"),
    [
        ("backtest", doubled, "more than one bar at 2023-03-03 09:40"),
        ("feature", doubled, "more than one bar at 2023-03-03 09:40"),
        ("feature", lambda table: table.drop(table.index[50]), "gives 47 bars of 5 features.*data_ticks=48"),
        ("feature", lambda table: table.drop(table.index[48:96]), "no bars on that day"),
        ("feature", lambda table: table.mask(table.index.to_series() == table.index[50], axis=0), r"no value for \$"),
    ],
)
def test_bad_bars_fail_the_evaluation(own_market, kind, damage, message):
    own_market.save(
        kind, "S001", damage(own_market.quotes("S001") if kind == "backtest" else own_market.features("S001"))
    )
    with pytest.raises(ValueError, match=rf"S001 on 2023-03-03.*{kind}.S001\.pkl.*{message}") as error:
        evaluate(own_market, OUT)
    assert len(str(error.value)) < 500


def test_missing_features_are_named(own_market):
    (own_market.root / "pickle/feature/S001.pkl").unlink()
    with pytest.raises(FileNotFoundError, match=r"S001 on 2023-03-0.*feature.S001\.pkl does not exist"):
        evaluate(own_market, OUT)


def test_an_order_outside_trading_hours(market):
    order = order_for(market)
    order.start_time, order.end_time = pd.Timestamp("2023-03-02 12:00"), pd.Timestamp("2023-03-02 12:30")
    with pytest.raises(ValueError, match=r"S000 on 2023-03-02.*no bars from 12:00:00 to 12:30:00"):
        simulate(market, order)


@pytest.mark.parametrize(
    ("order", "message"),
    [
        ({"instrument": "S999"}, r"S999 on 2023-03-03.*s999 does not exist.*test\.pkl"),
        ({"date": "2023-03-04"}, r"S000 on 2023-03-04.*5min\.txt has no bars on that day"),
        ({"date": "2024-01-02"}, r"S000 on 2024-01-02.*5min\.txt has no bars on that day"),
        ({"date": "2023-03-03 10:00"}, "gives it the time 10:00"),
        ({"amount": np.nan}, "amount is nan"),
    ],
)
def test_a_bad_order_fails_the_backtest_before_it_starts(own_market, order, message):
    with_order(own_market, 2, **order)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        backtest(own_market.backtest_config(OUT))
    assert not OUT.exists()


def test_duplicated_bars_fail_the_backtest(own_market):
    own_market.save("feature", "S000", doubled(own_market.features("S000")))
    with pytest.raises(ValueError, match=r"S000 on 2023-03-03.*S000\.pkl has more than one bar"):
        backtest(own_market.backtest_config(OUT, learned=True))
    stamps = own_market.stamps.insert(50, own_market.stamps[50])
    (own_market.root / "bin/calendars/5min.txt").write_text("\n".join(map(str, stamps)))
    with pytest.raises(ValueError, match=r"S000 on 2023-03-03.*5min\.txt has more than one bar at 2023-03-03 09:40"):
        backtest(own_market.backtest_config(OUT))


def test_two_orders_on_a_day_cannot_share_a_cash_limit(own_market):
    with_order(own_market, 0)
    config = own_market.backtest_config(OUT)
    config["exchange"]["cash_limit"] = 1e9
    with pytest.raises(ValueError, match=r"S000 on 2023-03-03.*only one order a day"):
        backtest(config)
