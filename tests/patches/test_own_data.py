"""No check of ours refuses what Qlib's code accepts: a user's own loaders, storage, orders and configs."""

import datetime
import shutil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import qlib
from qlib.contrib.strategy.rule_strategy import TWAPStrategy
from qlib.data.storage.file_storage import FileFeatureStorage
from qlib.rl.contrib import backtest, train_onpolicy
from qlib.rl.data import native, pickle_styled
from qlib.rl.order_execution import FullHistoryStateInterpreter, SingleAssetOrderExecutionSimple
from qlib.rl.order_execution.strategy import SAOEStateAdapter

from tests.market import QUOTES, TWAP, Market, component
from tests.patches.scenarios import evaluate, order_for, simulate
from tests.patches.test_bad_data import doubled, with_order

pytestmark = pytest.mark.two_stacks


@pytest.fixture
def one_order(own_market):
    own_market.save_orders(own_market.orders().iloc[:1])
    return own_market


def filled(config):
    return backtest.backtest(config)["ffr"].tolist() == pytest.approx([1])


@pytest.mark.parametrize("store", ["no such folder", None, {"table": "bars"}])
def test_a_loader_of_days_needs_no_files(market, monkeypatch, store):
    def from_memory(data_dir, stock, *_):
        return SimpleNamespace(today=market.quotes(stock).iloc[:48])

    monkeypatch.setattr(native, "HandlerIntradayProcessedData", from_memory)
    for stock in market.stocks:
        simulator = SingleAssetOrderExecutionSimple(order_for(market, stock=stock), store, None, None, 5)
        assert simulator.twap_price == pytest.approx(market.quotes(stock)["$close0"].iloc[:48].mean())
    day = datetime.date(2023, 3, 2)
    assert len(native.load_handler_intraday_processed_data(store, "S000", day, [], [], False, False).today) == 48


def test_the_command_runs_on_a_loader_that_needs_no_files(own_market, monkeypatch):
    def from_memory(data_dir, stock, date, today, yesterday, is_backtest, _):
        table = (own_market.quotes if is_backtest else own_market.features)(stock).loc[str(date.date())]
        return SimpleNamespace(today=table[today], yesterday=table[yesterday])

    expected = evaluate(own_market, Path("files"))
    shutil.rmtree(own_market.root / "pickle")
    monkeypatch.setattr(native, "HandlerIntradayProcessedData", from_memory)
    assert evaluate(own_market, Path("memory"))["pa"].tolist() == pytest.approx(expected["pa"].tolist())


def test_a_loader_of_the_older_format_needs_no_files(monkeypatch):
    for name in ("SimpleIntradayBacktestData", "PickleIntradayProcessedData"):
        monkeypatch.setattr(pickle_styled, name, lambda data_dir, stock, *_: stock)
    day = pd.Timestamp("2023-03-02")
    for stock in "AB":
        assert pickle_styled.load_simple_intraday_backtest_data(Path("store"), stock, day) == stock
        assert pickle_styled.load_pickle_intraday_processed_data(Path("store"), stock, day, 5, None) == stock


def test_the_older_format_may_have_other_file_names(monkeypatch):
    pd.DataFrame({"stock": ["A"], "price": [3.0]}).set_index("stock").to_pickle("A.gz")
    monkeypatch.setattr(pickle_styled, "_find_pickle", lambda name: name.with_suffix(".gz"))
    assert pickle_styled._read_pickle(Path("A"))["price"].tolist() == [3.0]


def test_a_simulator_may_mend_the_bars_that_it_has_read(own_market):
    class Mending(SingleAssetOrderExecutionSimple):
        def get_backtest_data(self):
            bars = super().get_backtest_data().df
            return native.DataframeIntradayBacktestData(bars[~bars.index.duplicated()])

    own_market.save("backtest", "S000", doubled(own_market.quotes("S000")))
    simulator = Mending(order_for(own_market, day=1), own_market.root / "pickle", QUOTES, [], 5)
    assert len(simulator.ticks_index) == 48


def test_an_interpreter_may_fill_in_a_day_that_has_no_features(market):
    class Filling(FullHistoryStateInterpreter):
        def interpret(self, state):
            return {**super().interpret(state), "data_processed": "filled in"}

    nothing = pd.DataFrame({"$move": []}, pd.DatetimeIndex([]))
    provider = native.HandlerProcessedDataProvider("store", [], [])
    provider.get_data = lambda **_: SimpleNamespace(today=nothing, yesterday=nothing)
    state = simulate(market, order_for(market)).get_state()
    assert Filling(8, 48, 1, provider).interpret(state)["data_processed"] == "filled in"


def test_a_duplicated_bar_after_an_orders_end_is_harmless(own_market):
    quotes, order = own_market.quotes("S000"), order_for(own_market)
    order.end_time = pd.Timestamp("2023-03-02 11:00")
    own_market.save("backtest", "S000", pd.concat([quotes, quotes.iloc[40:41]]).sort_index())
    assert simulate(own_market, order).twap_price == pytest.approx(quotes["$close0"].iloc[:18].mean())


def test_a_list_of_orders_gives_any_amount_to_a_users_code(own_market):
    with_order(own_market, 0, amount=-5.0)
    orders = train_onpolicy.LazyLoadDataset(own_market.root / "pickle", own_market.root / "orders/test", 0, 48)
    assert orders[0].amount == -5


def test_the_command_gives_any_amount_to_a_users_simulator(own_market, monkeypatch):
    def unsigned(order, **settings):
        order.amount = abs(order.amount)
        return SingleAssetOrderExecutionSimple(order, **settings)

    with_order(own_market, 0, amount=-5.0)
    monkeypatch.setattr(train_onpolicy, "SingleAssetOrderExecutionSimple", unsigned)
    train_onpolicy.main(own_market.training_config("out"), run_training=False, run_backtest=True)
    assert pd.read_csv("out/result.csv")["deal_amount"].min() == pytest.approx(5)


def test_a_users_command_may_read_the_quick_starts_keys(market, monkeypatch):
    read = []
    monkeypatch.setattr(train_onpolicy, "train_and_test", lambda data_config, **_: read.append(data_config["source"]))
    train_onpolicy.main({**market.training_config("out"), "data": {"source": {"data_dir": "b"}}}, True, False)
    assert read == [{"data_dir": "b"}]


def test_writers_that_a_changed_command_never_gets_are_an_error(market, monkeypatch):
    monkeypatch.setattr(train_onpolicy, "train_and_test", lambda **_: None)
    config = market.training_config("out", loggers=[component("qlib.rl.utils.log.ConsoleWriter")])
    with pytest.raises(RuntimeError, match=r"trainer\.loggers and trainer\.callbacks had no effect"):
        train_onpolicy.main(config, run_training=True, run_backtest=False)


def test_a_backtest_reads_a_users_own_storage(one_order, monkeypatch):
    shutil.move(one_order.root / "bin/features", "elsewhere")
    where = property(lambda storage: Path("elsewhere", storage.file_name))
    monkeypatch.setattr(FileFeatureStorage, "uri", where)
    assert filled(one_order.backtest_config("out"))


def test_a_backtest_finds_a_stock_whose_folder_qlib_renames(tmp_path):
    market = Market(tmp_path, stock_count=1, day_count=1).write()
    market.stocks = ["PRN"]  # a name that Windows reserves
    market.save_orders(market.orders())
    (tmp_path / "bin/features/s000").rename(tmp_path / "bin/features/_qlib_prn")
    assert filled(market.backtest_config("out"))


def test_a_backtest_may_set_qlib_up_in_its_own_way(one_order, monkeypatch):
    monkeypatch.setattr(backtest, "init_qlib", lambda folder: qlib.init(provider_uri=folder, kernels=1))
    assert filled(one_order.backtest_config("out", qlib=str(one_order.root / "bin")))


def test_a_users_own_backtest_of_a_stock_needs_no_data(market, monkeypatch):
    monkeypatch.setattr(backtest, "single_with_collect_data_loop", lambda orders, **_: orders[["amount"]])
    assert len(backtest.backtest(market.backtest_config("out", qlib=None))) == 6


def test_a_backtest_runs_with_a_training_configs_parallel_mode(one_order):
    with pytest.warns(UserWarning, match="ray or subproc, so 'dummy' is taken for subproc"):
        assert filled(one_order.backtest_config("out", parallel_mode="dummy"))


def test_a_strategy_may_be_given_a_config_with_empty_kwargs(one_order):
    own = {"class": lambda model, **rest: TWAPStrategy(**rest), "kwargs": {"model": {"class": "Any", "kwargs": None}}}
    assert filled(one_order.backtest_config("out", strategies={"1day": own, "30min": TWAP}))


def test_a_strategy_with_its_own_bookkeeping_needs_no_granularity(one_order, monkeypatch):
    update = SAOEStateAdapter.update

    def in_five_minute_bars(adapter, *step):
        adapter.data_granularity = 5
        update(adapter, *step)

    monkeypatch.setattr(SAOEStateAdapter, "update", in_five_minute_bars)
    config = one_order.backtest_config("out", learned=True)
    del config["strategies"]["1day"]["kwargs"]["data_granularity"]
    assert filled(config)
