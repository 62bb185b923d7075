import pickle
from pathlib import Path

import numpy as np
import pytest
from qlib.backtest import Exchange
from qlib.backtest.decision import TradeRangeByTime
from qlib.rl.contrib.backtest import backtest, single_with_collect_data_loop
from qlib.rl.contrib.utils import read_order_file
from qlib.rl.data import native, pickle_styled
from qlib.rl.data.integration import init_qlib

from qlib_rl_compat.patches.qlib.rl.data.native import EXAMPLE_CLASSES
from tests.market import QUOTES, Market
from tests.patches.scenarios import order_for, simulate


def load(market, day=0, columns=QUOTES):
    folder = market.root / "pickle"
    return native.load_handler_intraday_processed_data(folder, "S000", market.days[day], columns, [], True, False).today


def test_a_second_data_set_gets_its_own_prices(market, tmp_path):
    other = Market(tmp_path, seed=5).write()
    for each in (market, other):
        assert load(each)["$close0"].tolist() == each.quotes("S000")["$close0"].iloc[:48].tolist()
    assert list(load(market, columns=QUOTES[:1])) == QUOTES[:1]


def test_a_second_data_set_gets_its_own_backtest(market, tmp_path):
    for each in (market, Market(tmp_path, seed=5).write()):
        config = each.backtest_config("out", learned=True)
        del config["exchange"]["cash_limit"]
        records = single_with_collect_data_loop(config, read_order_file(config["order_file"]).iloc[:1].copy())
        assert records["base_price"].item() == pytest.approx(each.quotes("S000")["$close0"].iloc[:48].mean())


def test_an_order_has_each_of_its_bars_once_among_other_stocks(market):
    init_qlib({"provider_uri_5min": market.root / "bin"})
    exchange = Exchange("5min", codes=market.stocks, deal_price="$close")
    data = native.load_backtest_data(order_for(market), exchange, TradeRangeByTime("09:30", "14:59"))
    assert data.ticks_for_order.tolist() == market.stamps[:48].tolist()


def test_a_changed_file_is_noticed(own_market):
    own_market.save_orders(own_market.orders().iloc[:1])
    config = own_market.backtest_config("out")
    before = load(own_market), backtest(config)
    own_market.save("backtest", "S000", own_market.quotes("S000") * 2)
    own_market.save_bins("S000", own_market.quotes("S000") * 2)
    assert load(own_market).equals(before[0] * 2)
    assert backtest(config)["base_price"].item() == before[1]["base_price"].item() * 2


def test_the_older_file_format(tmp_path):
    market = Market(tmp_path)
    (tmp_path / "pickle/backtest").mkdir(parents=True)
    for factor in (1, 2):
        table = (market.quotes("S000") * factor).rename_axis("datetime").reset_index()
        table = table.assign(instrument="S000", date=table["datetime"].dt.normalize())
        table.set_index(["instrument", "datetime", "date"]).to_pickle(tmp_path / "pickle/backtest/S000.pkl")
        simulator = simulate(market, order_for(market))
        assert isinstance(simulator.backtest_data, pickle_styled.SimpleIntradayBacktestData)
        simulator.step(60000.0)
        assert simulator.metrics["trade_price"] == pytest.approx(table["$close0"].iloc[:6].mean())


def test_the_listed_classes_are_enough_for_the_examples_pickles(own_market):
    from qlib.contrib.data.highfreq_handler import HighFreqGeneralBacktestHandler, HighFreqGeneralHandler
    from qlib.data.dataset import DatasetH
    from qlib.data.dataset.processor import TimeRangeFlt
    from qlib.rl.data.integration import init_qlib

    asked = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            asked.add((module, name))
            return super().find_class(module, name)

    init_qlib({"provider_uri_5min": own_market.root / "bin"})
    options = {"day_length": 24, "freq": "5min", "columns": ["$close"], "inst_processors": [TimeRangeFlt(freq="5min")]}
    norm = {"feature_save_dir": "statistics/", "norm_groups": {"price": 2, "volume": 2}}
    processor = {"class": "HighFreqNorm", "module_path": "qlib.contrib.data.highfreq_processor", "kwargs": norm}
    fitting = {"fit_start_time": "2023", "fit_end_time": "2024", "infer_processors": [processor]}
    for handler in (
        HighFreqGeneralHandler(["S000"], **fitting, **options),
        HighFreqGeneralBacktestHandler(["S000"], **options),
    ):
        dataset = DatasetH(handler, {})
        dataset.config(dump_all=True, recursive=True)
        dataset.to_pickle("dataset.pkl")
        with Path("dataset.pkl").open("rb") as stream:
            assert np.isfinite(Recorder(stream).load().handler.fetch().to_numpy()).all()
            stream.seek(0)
            getattr(native, "restricted_pickle_load", pickle.load)(stream)
    needed = {each for each in asked if each[0].startswith(("qlib", "pyarrow"))}
    listed = {(module, name) for module, names in EXAMPLE_CLASSES.items() for name in names}
    assert needed <= listed
    assert all(module.startswith("pyarrow") for module, _ in listed - needed)
