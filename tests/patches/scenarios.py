"""Programs whose results on the reference stack are kept in reference.json, by scripts/execution_reference.py."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd
from qlib.backtest.decision import Order, OrderDir
from qlib.rl.contrib import backtest, train_onpolicy
from qlib.rl.order_execution import SingleAssetOrderExecutionSimple, TwapRelativeActionInterpreter

from tests.market import QUOTES, Market

REFERENCE = Path(__file__).with_name("reference.json")


def order_for(market, stock=0, day=0, amount=60000.0, side=OrderDir.BUY, first=0, last=-1):
    date = market.days[day] if isinstance(day, int) else pd.Timestamp(day)
    name = market.stocks[stock] if isinstance(stock, int) else stock
    return Order(name, amount, side, date + market.clock[first], date + market.clock[last] + pd.Timedelta(minutes=1))


def simulate(market, order, vol_limit=None, kind=SingleAssetOrderExecutionSimple):
    return kind(order, str(market.root / "pickle"), QUOTES, [], market.bar, market.step, vol_limit)


def evaluate(market, output, **options):
    train_onpolicy.main(market.training_config(output, **options), run_training=False, run_backtest=True)
    return pd.read_csv(output / "result.csv").sort_values(["stock_id", "datetime"], ignore_index=True)


def evaluation(folder):
    market = Market(folder, stock_count=3, day_count=4).write()
    market.save_orders(market.orders(dtype="float32"))
    return evaluate(market, folder / "out")[["pa", "ffr", "reward", "steps_per_episode"]].to_dict("list")


def backtest_with(folder, learned, with_simulator=False):
    market = Market(folder).write()
    market.save_orders(market.orders(market.days[:-1], "float32"))
    config = market.backtest_config(folder / "out", learned)
    config["exchange"]["trade_unit"] = 100
    return backtest.backtest(config, with_simulator)[["pa", "ffr", "trade_cost", "base_price"]].to_dict("list")


def twap_backtest(folder):
    return backtest_with(folder, learned=False)


def policy_backtest(folder):
    return backtest_with(folder, learned=True)


def float32_episodes(folder):
    """float32 amounts and actions, which NumPy 2 would keep in float32."""
    market, random, interpreter = Market(folder).write(), np.random.RandomState(3), TwapRelativeActionInterpreter()
    results = {"pa": [], "ffr": [], "position": []}
    for _ in range(6):
        simulator = simulate(market, order_for(market, amount=np.float32(random.uniform(1e4, 1e6))))
        simulator.step(np.float32(random.uniform(0, 1e3)))
        while not simulator.done():
            simulator.step(interpreter.interpret(simulator.get_state(), np.float32(random.uniform(0, 2))))
        results["position"].append(float(simulator.history_steps["position"].iloc[2]))
        results["pa"].append(simulator.metrics["pa"])
        results["ffr"].append(simulator.metrics["ffr"])
    return results


def history_types(folder):
    from qlib.rl.order_execution.utils import dataframe_append

    market = Market(folder).write()
    simulator = simulate(market, order_for(market))
    empty = simulator.history_steps
    simulator.step(100.0)
    simulator.step(100.0)
    appended = dataframe_append(empty, simulator.history_exec.reset_index().to_dict("series"))
    tables = {"exec": simulator.history_exec, "steps": simulator.history_steps, "strategy": appended}
    return {key: [f"{name}: {dtype}" for name, dtype in table.dtypes.items()] for key, table in tables.items()}


def prepared_features(folder):
    """The handler and processor that Qlib's example prepares its data with, on prices with gaps."""
    from qlib.contrib.data.highfreq_handler import HighFreqGeneralHandler
    from qlib.data import D
    from qlib.rl.data.integration import init_qlib
    from qlib.utils.resam import ts_data_first, ts_data_last

    market = dataclasses.replace(Market(folder), day_count=5).write()
    quotes = market.quotes("S000")
    quotes.iloc[[200, 201, 230], 0] = np.nan
    market.save_bins("S000", quotes)
    init_qlib({"provider_uri_5min": folder / "bin"})
    normalise = {"feature_save_dir": f"{folder}/statistics/", "norm_groups": {"price": 2, "volume": 2}}
    handler = HighFreqGeneralHandler(
        ["S000"],
        fit_start_time=market.days[0],
        fit_end_time=market.days[-1],
        infer_processors=[
            {"class": "HighFreqNorm", "module_path": "qlib.contrib.data.highfreq_processor", "kwargs": normalise}
        ],
        day_length=48,
        freq="5min",
        columns=["$close"],
    )
    prices = quotes["$close0"]
    return {
        **handler.fetch().iloc[-42:-36].astype(float).to_dict("list"),
        "backfilled": D.features(["S000"], ["BFillNan($close)"], freq="5min").iloc[199:203, 0].astype(float).tolist(),
        "valid": [float(ts_data_last(prices.iloc[:202])), float(ts_data_first(prices.iloc[200:]))],
    }


SCENARIOS = (evaluation, twap_backtest, policy_backtest, float32_episodes, history_types, prepared_features)
