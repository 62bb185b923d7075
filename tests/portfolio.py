"""A seeded market with suspensions and a late listing, and portfolio backtests on it.

Uses nothing of this package, so that stock Qlib can run it.
"""

import numpy as np
import pandas as pd
import qlib
from qlib.backtest import backtest
from qlib.contrib.strategy.signal_strategy import WeightStrategyBase

from tests.market import Market, component

SUSPENDED, HALTED, LATE = "S001", "S002", "S003"
"""Without prices on day 2, without prices for an hour of day 1, and listed at 10:15 on day 2."""


class Universe(Market):
    def bars(self, stock):
        close, volume = (column for _, column in self.quotes(stock).items())
        bars = pd.DataFrame({"close": close, "open": close.shift().bfill(), "volume": volume})
        bars["factor"] = 1 - self.stocks.index(stock) % 3 * 0.17
        day = len(self.clock)
        if stock == SUSPENDED:
            bars.iloc[2 * day : 3 * day] = np.nan
        if stock == HALTED:
            bars.iloc[day + 45 // self.bar : day + 105 // self.bar] = np.nan
        return bars.iloc[2 * day + 45 // self.bar :] if stock == LATE else bars

    def write_bars(self, daily=True):
        """Qlib's files for the bars and, if `daily`, for their daily sums."""
        for freq, calendar in {f"{self.bar}min": self.stamps, **({"day": self.days} if daily else {})}.items():
            spans = []
            for stock in self.stocks:
                bars = self.bars(stock)
                if freq == "day":
                    sums = {"close": "last", "open": "first", "volume": "sum", "factor": "last"}
                    bars = bars.groupby(bars.index.normalize()).agg(sums)
                change = (bars["close"] / bars["close"].shift() - 1).astype(float).round(3)
                folder = self.root / "bin" / "features" / stock.lower()
                folder.mkdir(parents=True, exist_ok=True)
                for name, values in bars.assign(change=change).items():
                    np.append(calendar.get_loc(bars.index[0]), values).astype("<f4").tofile(
                        folder / f"{name}.{freq}.bin"
                    )
                spans.append(f"{stock}\t{bars.index[0].date()}\t{self.stamps[-1]}")
            for name, lines in ((f"calendars/{freq}.txt", calendar), ("instruments/all.txt", spans)):
                (self.root / "bin" / name).parent.mkdir(exist_ok=True)
                (self.root / "bin" / name).write_text("\n".join(map(str, lines)))
        return self

    def write_agent(self):
        """Weights, and features that lack the day of the suspension and the days before the listing."""
        for stock in self.stocks:
            days = self.bars(stock).dropna().index.normalize()
            self.save("feature", stock, self.features(stock)[self.stamps.normalize().isin(days)])
        self._save_weights()
        return self

    def start(self, **options):
        qlib.init(provider_uri=str(self.root / "bin"), kernels=1, logging_level="ERROR", **options)
        return self

    def scores(self, seed=0, levels=None):
        """Float32, as models give them. With `levels`, there are only that many different values."""
        index = pd.MultiIndex.from_product([self.days, self.stocks], names=["datetime", "instrument"])
        values = np.random.RandomState(seed).rand(len(index))
        return pd.Series(np.ceil(values * levels) if levels else values, index, dtype="float32")

    def top(self, count=3, drop=1, **options):
        options = {"signal": self.scores(), "risk_degree": 0.6, **options}
        return component("qlib.contrib.strategy.TopkDropoutStrategy", topk=count, n_drop=drop, **options)

    def run(self, strategy, executor, account=1e7, last=-2, benchmark="S000", **exchange):
        """Qlib's reports and indicators, from the second day to the `last`."""
        exchange = {"freq": f"{self.bar}min", "deal_price": "close", "trade_unit": None, **exchange}
        end = self.days[last] + pd.Timedelta(hours=23)
        return backtest(self.days[1], end, strategy, executor, benchmark, account, exchange)


class ByScore(WeightStrategyBase):
    """Holds every stock, in proportion to its score."""

    def generate_target_weight_position(self, score, current, trade_start_time, trade_end_time):
        values = score.to_numpy()
        return dict(zip(score.index, values / np.float32(len(values))))


def rule(name, **options):
    return component(f"qlib.contrib.strategy.rule_strategy.{name}", **options)


def levels(step, *below, **options):
    """Executors: a step, then by turns the strategy that splits it and the next shorter step."""
    options = {"time_per_step": step, "generate_portfolio_metrics": step == "day", **options}
    if not below:
        return component("qlib.backtest.executor.SimulatorExecutor", **options)
    inner = {"inner_strategy": below[0], "inner_executor": levels(*below[1:])}
    return component("qlib.backtest.executor.NestedExecutor", **inner, **options)


def figures(results):
    """The top level's account, holdings and indicators, as plain values."""
    (report, positions), (indicators, _) = (next(iter(part.values())) for part in results)
    holdings = pd.DataFrame([position.get_stock_amount_dict() for position in positions.values()]).sort_index(axis=1)
    tables = {"report": report, "holdings": holdings, "indicators": indicators}
    numbers = {f"{name} {column}": table[column] for name, table in tables.items() for column in table}
    return {f"{name} {values.dtype}": values.tolist() for name, values in numbers.items()}
