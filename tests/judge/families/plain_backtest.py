"""Daily and nested backtests with no reinforcement learning in them. Imports nothing of qlib.rl."""

import pandas as pd
import qlib
import qlib.workflow  # qlib.init imports it, which takes a second in each program
from qlib.backtest import collect_data_loop, get_strategy_executor
from qlib.backtest.decision import Order, TradeDecisionWO, TradeRangeByTime
from qlib.contrib.strategy import TopkDropoutStrategy
from qlib.contrib.strategy.rule_strategy import ACStrategy, SBBStrategyEMA, TWAPStrategy
from qlib.data import D
from qlib.strategy.base import BaseStrategy

from tests.judge.variations import accounts
from tests.judge.variations.markets import CALENDAR_FLAWS, QUOTE_FLAWS, STOCKS, Market
from tests.judge.variations.overrides import Overrides


class InEveryStep(BaseStrategy):
    """Buys one stock and sells another, and keeps what the exchange says about each step."""

    def __init__(self, trade_range=None):
        super().__init__()
        self.trade_range, self.quotes, self.fills = trade_range, [], []

    def generate_trade_decision(self, execute_result=None):
        start, end = self.trade_calendar.get_step_time()
        exchange = self.trade_exchange
        self.quotes += [
            start,
            end,
            exchange.get_close(STOCKS[0], start, end),
            exchange.get_volume(STOCKS[0], start, end),
        ]
        self.fills += [number for order, *numbers in execute_result or [] for number in (order.deal_amount, *numbers)]
        orders = [Order(STOCKS[0], 6000.0, Order.BUY, start, end), Order(STOCKS[1], 2500.0, Order.SELL, start, end)]
        return TradeDecisionWO(orders, self, self.trade_range)


def run(program):
    nested = program.chance("nested", 0.75)
    flaws = [*CALENDAR_FLAWS * 2 * nested, *QUOTE_FLAWS, "suspended day"]
    market = Market(program, program.pick("bar", [15, 15, 5]) if nested else None, 4 if nested else 8, flaws)
    region = program.pick("region", ["cn", "cn", "cn", "us"])
    qlib.init(provider_uri={market.freq: market.write_bins()}, region=region, kernels=1, expression_cache=None)
    overrides = Overrides(program, accounts.OWNERS, probability=0.3)
    strategy, executor = (intraday if nested else daily)(program, market, overrides)
    start, end = market.days[1], market.days[1 if nested else -2] + pd.Timedelta("15:30:00")
    exchange = {"freq": market.freq, "codes": STOCKS, **accounts.exchange_settings(program)}
    account = {"cash": program.pick("cash", [1e7, 3e5]), STOCKS[1]: {"amount": 30000.0, "price": 20.0}}
    benchmark = pd.Series(0.001, market.days)
    strategy, executor = get_strategy_executor(start, end, strategy, executor, benchmark, account, exchange)
    overrides.dress(executor.trade_exchange)
    results = {}
    program.note("decisions", len(list(collect_data_loop(start, end, strategy, executor, results))))
    accounts.note_results(program, executor, results)
    if isinstance(strategy, InEveryStep):
        program.note("strategy", {"quotes": strategy.quotes, "fills": strategy.fills})
    if nested:
        program.note("calendars", {freq: D.calendar(start, end, freq) for freq in ("30min", "60min", "day")})


def daily(program, market, overrides):
    trade_type = program.pick("trade type", ["serial", "parallel"])
    executor = accounts.executors(overrides, "day", [], generate_portfolio_metrics=True, trade_type=trade_type)
    if program.chance("top k", 0.6):
        index = pd.MultiIndex.from_product([market.days, STOCKS], names=["datetime", "instrument"])
        signal = pd.Series(program.numbers("signal").rand(len(index)), index)
        return TopkDropoutStrategy(signal=signal, topk=2, n_drop=1, only_tradable=True), executor
    return InEveryStep(), executor


def intraday(program, market, overrides):
    rules = {
        "TWAP": lambda: overrides.make(TWAPStrategy),
        "SBB": lambda: SBBStrategyEMA(instruments=STOCKS[:2], freq=market.freq),
        "AC": lambda: ACStrategy(instruments="all", freq=market.freq, window_size=4),
    }
    steps = program.pick("levels", {"30min": ["30min"], "60min": ["60min"], "day": ["day"], "three": ["60min", "day"]})
    rule = program.pick("rule", rules) if program.chance("other rule", 0.3) else rules["TWAP"]
    levels = [(step, rule() if step == steps[0] else rules["TWAP"]()) for step in steps]
    settings = {"generate_portfolio_metrics": program.chance("portfolio metrics", 0.5)}
    settings["indicator_config"] = {"pa_config": {"agg": program.pick("base price", ["twap", "vwap"])}}
    window = TradeRangeByTime("10:00", "14:29") if steps[-1] == "day" and program.chance("trade range", 0.4) else None
    return InEveryStep(window), accounts.executors(overrides, market.freq, levels, **settings)
