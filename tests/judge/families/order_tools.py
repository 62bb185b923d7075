"""qlib.rl's readers of data, orders and configs, and its smaller parts for order execution, used by hand."""

import functools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from qlib.backtest.decision import OrderDir
from qlib.rl.contrib import naive_config_parser, train_onpolicy
from qlib.rl.contrib.utils import read_order_file
from qlib.rl.data import native, pickle_styled
from qlib.rl.order_execution import interpreter, simulator_simple, utils
from qlib.rl.order_execution.network import Attention

from tests.judge.variations.overrides import Overrides

DAY, STOCK = pd.Timestamp("2021-03-04"), "SH600000"
BARS = pd.DatetimeIndex([DAY + pd.Timedelta(hours=9, minutes=30 + minute) for minute in range(4)], name="datetime")
SIX = ["$high", "$low", "$open", "$close", "$vwap", "$volume"]

OWNERS = [
    "qlib.rl.data.pickle_styled",
    "qlib.rl.data.pickle_styled:SimpleIntradayBacktestData",
    "qlib.rl.data.pickle_styled:PickleIntradayProcessedData",
    "qlib.rl.contrib.naive_config_parser",
]


def run(program):
    Overrides(program, OWNERS, ordered=False)
    numbers = program.numbers("quotes")
    quotes = pd.DataFrame(numbers.uniform(9, 11, (4, 4)), BARS, ["$close0", "$bid0", "$ask0", "$volume0"])
    quotes = quotes.astype(program.pick("quote dtype", ["float64", "float32"]))
    quotes.iloc[1, 1] = quotes.iloc[2, 2] = 0
    write(quotes, "backtest", program.pick("suffix", [".pkl", ".pkl.backtest"]))
    calls = {
        "deal prices": deal_prices,
        "quotes in a frame": lambda: described(native.DataframeIntradayBacktestData(quotes, "$bid0")),
        "ticks": lambda: [native.get_ticks_slice(BARS, BARS[1], BARS[3], closed) for closed in (False, True)],
        "features": lambda: features(numbers),
        "orders": functools.partial(orders, program),
        "configs": functools.partial(configs, program),
        "price advantage": price_advantages,
        "interpreters": interpreters,
        "attention": lambda: Attention(3, 2)(*torch.rand(3, 2, 4, 3)),
    }
    for name, call in calls.items():
        program.attempt(name, call)
    for name, call in refused().items():
        program.note_error(name, call)


def write(table, folder, suffix=".pkl"):
    Path(folder).mkdir()
    rows = table.assign(instrument=STOCK, date=DAY).reset_index().set_index(["instrument", "datetime", "date"])
    rows.to_pickle(f"{folder}/{STOCK}{suffix}")


def described(data):
    return len(data), data.get_deal_price(), data.get_volume(), data.get_time_index(), repr(data).partition("(")[0]


def stored(deal_price, side=None, stock=STOCK):
    return pickle_styled.load_simple_intraday_backtest_data(Path("backtest"), stock, DAY, deal_price, side)


def deal_prices():
    kinds = ("close", "bid_or_ask", "bid_or_ask_fill")
    return {f"{kind} {side.name}": described(stored(kind, side)) for kind in kinds for side in OrderDir}


def features(numbers):
    write(pd.DataFrame(numbers.randn(4, 12), BARS, SIX + [f"{name}_1" for name in SIX]), "features")
    Path("rows").mkdir()
    one_row = pd.MultiIndex.from_tuples([(STOCK, DAY)], names=["instrument", "date"])
    pd.DataFrame(numbers.randn(1, 4 * 16 * 2), one_row).to_pickle(f"rows/{STOCK}.pkl")
    both = [
        pickle_styled.PickleIntradayProcessedData(folder, STOCK, DAY, width, BARS)
        for folder, width in (("features", 6), (Path("rows"), 16))
    ]
    return [(data.today, data.yesterday, repr(data).partition("(")[0]) for data in both]


def orders(program):
    amounts = np.array([300, 0, 1200], program.pick("amount dtype", ["float64", "int64"]))
    table = pd.DataFrame({"date": DAY, "instrument": STOCK, "amount": amounts, "order_type": [0, 1, 1]})
    Path("orders").mkdir()
    table.set_index(["date", "instrument"]).to_pickle("orders/all.pkl")
    window = pd.Timestamp("9:45"), pd.Timestamp("14:44")
    loaded = pickle_styled.load_orders(Path("orders")), pickle_styled.load_orders(Path("orders/all.pkl"), *window)
    return (
        loaded,
        read_order_file("orders/all.pkl"),
        read_order_file(table),
        train_onpolicy._read_orders(Path("orders")),
    )


def configs(program):
    Path("base.py").write_text(
        "exchange = {'deal_price': ['$bid', '$ask'], 'limits': {'all': [1, 2]}}\nmultiplier = 2\n"
    )
    Path("other.yml").write_text("concurrency: 3\nexchange: {min_cost: 1.0e-2}\n")
    bases = program.pick("bases", {"one": "base.py", "two": ["base.py", "other.yml"]})
    Path("main.json").write_text(json.dumps({"_base_": bases, "exchange": {"trade_unit": None, "_delete_": True}}))
    return naive_config_parser.get_backtest_config_fromfile("main.json")


def price_advantages():
    cases = [(10.5, 10.0), (10.5, 0), (np.array([9.0, np.nan]), 10.0), (np.array([9.0, 8.0]), 0)]
    functions = utils.price_advantage, simulator_simple.price_advantage
    return [function(*case, side) for function in functions for case in cases for side in OrderDir]


def interpreters():
    dummy, values = interpreter.DummyStateInterpreter(), {"table": pd.DataFrame([[1.5]]), "flag": True, "name": "AAA"}
    space = interpreter.TwapRelativeActionInterpreter().action_space
    return (
        dummy.interpret(None),
        list(dummy.observation_space),
        interpreter.canonicalize(values),
        space.low,
        space.shape,
    )


def refused():
    Path("notes.txt").touch()
    return {
        "no file of quotes": lambda: stored("close", stock="SZ000002"),
        "a quote without a side": lambda: stored("bid_or_ask").get_deal_price(),
        "an unknown deal price": lambda: stored("mid").get_deal_price(),
        "an unknown number of features": lambda: pickle_styled.PickleIntradayProcessedData("rows", STOCK, DAY, 7, BARS),
        "an unknown kind of order file": lambda: read_order_file("notes.txt"),
        "no config": lambda: naive_config_parser.parse_backtest_config("missing.yml"),
        "an unknown kind of config": lambda: naive_config_parser.parse_backtest_config("notes.txt"),
        "an unknown side": lambda: utils.price_advantage(1.0, 2.0, 5),
    }
