"""Qlib's portfolio strategies on many stocks, by the day or over its rule strategies. Imports nothing of qlib.rl."""

from pathlib import Path

import numpy as np
import qlib.workflow  # noqa: F401  qlib.init imports it, which takes a second in each program
from qlib.backtest.decision import TradeRangeByTime
from qlib.contrib.evaluate import indicator_analysis, risk_analysis
from qlib.contrib.strategy.order_generator import OrderGenWInteract, OrderGenWOInteract

from tests.judge.variations import accounts
from tests.portfolio import ByScore, Universe, figures, levels, rule


def run(program):
    nested = program.chance("nested", 0.6)
    stock_count = 6 if nested else program.pick("stocks", [6, 24])
    market = Universe(Path("market").resolve(), stock_count, 5, bar=30, seed=program.seed).write_bars().start()
    width = program.pick("floats", {"float64": np.float64, "float32": np.float32})
    steps = {"30min": ["30min"], "60min": ["60min"], "three": ["120min", "30min"]}
    below = program.pick("levels", steps) if nested else []
    executors = levels(
        "day",
        *(part for step in below for part in (splitter(program, step), step)),
        settle_type=program.pick("settlement", ["None", "cash"]),
        indicator_config={"pa_config": {"agg": program.pick("base price", ["twap", "vwap"])}},
    )
    exchange = {**accounts.exchange_settings(program), "freq": "30min" if nested else "day"}
    if program.chance("tight price limit", 0.3):
        exchange["limit_threshold"] = np.float64(0.005)
    account = {"cash": program.pick("cash", [1e7, 10**6]), "S000": {"amount": 1234, "price": width(33.3)}}
    benchmark = program.pick("benchmark", {"one": "S000", "several": ["S000", "S004", "S005"]})
    results = market.run(strategy(program, market, width), executors, account, benchmark=benchmark, **exchange)

    program.note("figures", figures(results))
    for freq, (table, _) in results[1].items():
        program.note(f"indicators/{freq}", table.iloc[-8:])
    program.note("risk", risk_analysis(results[0]["1day"][0]["bench"]))
    program.note("execution", indicator_analysis(results[1]["1day"][0]))


def strategy(program, market, width):
    scores = market.scores(program.seed, program.pick("different scores", [None, 2, 4])).astype(width)
    kind = program.pick("strategy", ["top k", "top k", "weights", "file"])
    if kind == "top k":
        scores = scores.mask(program.numbers("gaps").rand(len(scores)) < program.pick("missing scores", [0, 0.2]))
        options = {"only_tradable": program.chance("only tradable", 0.5), "hold_thresh": program.pick("hold", [1, 2])}
        return market.top(len(market.stocks) // 2, program.pick("drop", [1, 2]), signal=scores, **options)
    if kind == "weights":
        orders = program.pick("order generator", {"yesterday's": OrderGenWOInteract, "today's": OrderGenWInteract})
        scores = scores.loc[:, ["S000", "S002", "S004", "S005"]] / scores.max()
        return ByScore(signal=scores, risk_degree=width(0.9), order_generator_cls_or_obj=orders)
    orders = market.orders(dtype=width).reset_index().rename(columns={"date": "datetime", "order_type": "direction"})
    window = TradeRangeByTime("10:00", "14:29") if program.chance("trade range", 0.5) else None
    return rule("FileOrderStrategy", file=orders.assign(amount=orders["amount"] / 8), trade_range=window)


def splitter(program, step):
    name = program.pick(f"rule by {step}", ["TWAPStrategy", "ACStrategy", "ACStrategy", "SBBStrategyEMA"])
    if name == "TWAPStrategy":
        return rule(name)
    options = {"instruments": "all", "freq": program.pick("signal's bars", ["30min", "day"])}
    if name == "ACStrategy":
        options.update(window_size=3, eta=program.pick("eta", [2.5e-6, 1e-3, 1e-10]))
    return rule(name, **options)
