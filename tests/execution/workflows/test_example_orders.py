import json
from pathlib import Path

import pandas as pd
import pytest
from qlib.rl.contrib.train_onpolicy import LazyLoadDataset

from qlib_rl_compat import cli
from tests.execution.workflows.example_prices import summary, write_prices
from tests.market import Market

pytestmark = pytest.mark.one_stack

REFERENCE = json.loads(Path(__file__).with_name("example_orders.json").read_bytes())
DATA = Path("data")


@pytest.mark.parametrize("stock_count", REFERENCE)
def test_the_orders_are_those_of_qlibs_own_scripts(stock_count, capsys):
    write_prices(DATA, int(stock_count))
    (DATA / "pickle/backtest/tmp_dataset.pkl").touch()
    assert cli.main(["example-orders"]) == 0
    assert summary(DATA) == REFERENCE[stock_count]
    stocks = len(REFERENCE[stock_count])
    assert f"{stocks} train, {stocks} valid, {2 * stocks} test" in capsys.readouterr().out
    orders = LazyLoadDataset(DATA / "pickle", DATA / "orders/valid", 0, 47)
    assert (len(orders), orders[0].start_time) == (stocks, pd.Timestamp("2021-09-30 09:30"))


def test_left_out_stocks_are_named_and_other_orders_are_not_mixed_in(capsys):
    write_prices(DATA, 2)
    assert cli.main(["example-orders"]) == cli.main(["example-orders", "data"]) == 0
    assert "without volume: S001." in capsys.readouterr().out
    (DATA / "orders/train/OLD.pkl.target").touch()
    assert cli.main(["example-orders"]) == 1
    assert "OLD.pkl.target" in capsys.readouterr().err


def test_missing_damaged_or_other_years_prices_are_explained(capsys):
    market, file = Market(DATA), DATA / "pickle/backtest/S000.pkl"
    for change, words in (
        (lambda: None, "Run scripts/gen_pickle_data.py first"),
        (lambda: market.save("backtest", "S000", market.quotes("S000")), "no train days"),
        (lambda: file.write_bytes(b""), f"{file} is not a data set"),
    ):
        change()
        assert cli.main(["example-orders"]) == 1
        assert words in capsys.readouterr().err
    assert not (DATA / "orders").exists()
