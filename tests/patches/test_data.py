import multiprocessing
import os
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from qlib.rl.contrib.backtest import backtest, single_with_collect_data_loop
from qlib.rl.contrib.utils import read_order_file
from qlib.rl.data import native, pickle_styled

from qlib_rl_compat.patches.qlib.rl.data import _shared_file
from qlib_rl_compat.patches.qlib.rl.data.native import EXAMPLE_CLASSES
from tests.market import QUOTES, TODAY, Market, save_dataset
from tests.patches.scenarios import order_for, simulate


def load(market, day=0, columns=QUOTES):
    folder = market.root / "pickle"
    return native.load_handler_intraday_processed_data(folder, "S000", market.days[day], columns, [], True, False).today


@pytest.fixture
def unpicklings(monkeypatch):
    calls, real = [], pickle.load
    monkeypatch.setattr(pickle, "load", lambda stream: calls.append(stream.name) or real(stream))
    return calls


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


def test_a_stock_is_unpickled_once(own_market, unpicklings):
    for day in range(3):
        load(own_market, day)
    assert len(unpicklings) == 1


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_what_one_worker_has_read_serves_the_others(own_market, unpicklings):
    worker = multiprocessing.get_context("fork").Process(target=load, args=(own_market,))
    worker.start()
    worker.join()
    assert len(load(own_market, 1)) == 48
    assert not unpicklings


def test_past_the_budget_qlib_reads_the_pickle(tmp_path, monkeypatch):
    market = Market(tmp_path, day_count=1400)
    market.save("backtest", "S000", market.quotes("S000"))
    monkeypatch.setenv(_shared_file.BUDGET_VARIABLE, "1")
    stored = _shared_file.shared_file().size()
    with pytest.warns(UserWarning, match=f"reached 1 MB; raise {_shared_file.BUDGET_VARIABLE}"):
        assert load(market).to_numpy().tolist() == market.quotes("S000").iloc[:48].to_numpy().tolist()
    assert _shared_file.shared_file().size() == stored


def test_a_misspelt_budget(own_market, monkeypatch):
    monkeypatch.setenv(_shared_file.BUDGET_VARIABLE, "4GB")
    with pytest.raises(ValueError, match="whole number of megabytes"):
        load(own_market)


def test_the_arrays_leave_no_file_and_no_variable_behind(own_market):
    before = set(os.environ)
    load(own_market)
    assert _shared_file.shared_file().size() > 0
    assert set(os.environ) == before
    assert os.name == "nt" or os.fstat(_shared_file.shared_file()._file.fileno()).st_nlink == 0


def test_an_entry_that_was_written_in_part_is_never_read():
    with tempfile.TemporaryFile(buffering=0) as file:
        shared = _shared_file.SharedFile(file)
        for key in (b"a", b"b"):
            shared.add(key * 32, key * 100)
        file.truncate(file.seek(-60, os.SEEK_END))
        shared.add(b"c" * 32, b"c" * 100)
        assert shared.read(*shared.find(b"a" * 32)) == b"a" * 100
        assert shared.find(b"b" * 32) is None


def test_an_entry_is_appended_wherever_reading_has_left_the_files_position():
    with tempfile.TemporaryFile(buffering=0) as file:
        shared = _shared_file.SharedFile(file)
        for key in (b"a", b"b"):
            shared.add(key * 32, key * 100)
            file.seek(0)
        assert [shared.read(*shared.find(key * 32)) for key in (b"a", b"b")] == [b"a" * 100, b"b" * 100]


def test_a_fetch_that_is_assigned_on_qlibs_handler_is_used(own_market, monkeypatch):
    from qlib.data.dataset.handler import DataHandlerLP

    before, usual = load(own_market, 0), DataHandlerLP.fetch
    monkeypatch.setattr(DataHandlerLP, "fetch", lambda *args, **kwargs: usual(*args, **kwargs) * 0)
    assert before.to_numpy().all()
    assert not load(own_market, 1).to_numpy().any()


@given(
    missing=st.sets(st.integers(0, 143), max_size=20),
    today=st.lists(st.sampled_from(TODAY), unique=True),
    types=st.dictionaries(st.sampled_from(TODAY), st.sampled_from(["float64", "int32", "bool"]), max_size=2),
    day=st.integers(0, 2),
    index_only=st.booleans(),
)
def test_days_are_as_qlib_reads_them(tmp_path_factory, missing, today, types, day, index_only):
    market = Market(tmp_path_factory.mktemp("days"))
    table = market.features("S000").astype(types).drop(market.stamps[sorted(missing)])
    save_dataset(market.root / "feature/S000.pkl", "S000", table)
    arguments = (market.root, "S000", market.days[day], today, TODAY[::-1], False, index_only)
    fast, plain = native.HandlerIntradayProcessedData(*arguments), object.__new__(native.HandlerIntradayProcessedData)
    native.HandlerIntradayProcessedData.__init__.__wrapped__(plain, *arguments)
    for name in ("today", "yesterday"):
        pd.testing.assert_frame_equal(getattr(fast, name), getattr(plain, name), check_exact=True)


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
    needed = {each for each in asked if each[0].startswith(("qlib", "pyarrow"))}
    listed = {(module, name) for module, names in EXAMPLE_CLASSES.items() for name in names}
    assert needed <= listed
    assert all(module.startswith("pyarrow") for module, _ in listed - needed)
