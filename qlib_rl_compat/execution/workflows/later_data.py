"""Bars given after `prepare`, served to a policy in place of the project's ``data`` folder."""

from __future__ import annotations

import itertools
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy as np

from qlib_rl_compat.engine.data.days import DaysInMemory, StockDays, quotes_in
from qlib_rl_compat.engine.data.history import CURVE_DAYS
from qlib_rl_compat.execution.market.days import Stock
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.sessions.trading_day import TradingDay
from qlib_rl_compat.execution.project import features, qlib_data
from qlib_rl_compat.execution.project.qlib_data import QUOTES, Quotes

DAYS_OF_HISTORY = CURVE_DAYS + 10
"""No figure of a day depends on earlier days than these."""
_numbers = itertools.count(1)


def may_read_files(config: object) -> bool:
    """Whether a config names code of the user's own, which may open the files in its ``data_dir`` by itself."""
    if isinstance(config, list):
        return any(map(may_read_files, config))
    if not isinstance(config, dict):
        return False
    is_own = "class" in config and not str(config.get("module_path")).startswith(("qlib.", "qlib_rl_compat."))
    return is_own or may_read_files([part for key, part in config.items() if key not in ("reward", "trainer")])


class LaterData:
    """Stands for a project's ``data`` folder, as `path`, while it lives. The engine reads it from memory.

    The project's own quotes are read here, once, unless they are given as `stored`. The folder may then change or go.
    """

    def __init__(
        self, project: Path, manifest: dict[str, Any], with_files: bool, stored: Mapping[str, Quotes] | None = None
    ) -> None:
        self._bars_per_day = manifest["bars_per_day"]
        if stored is None:
            stored = {symbol: _read_quotes(project, symbol, self._bars_per_day) for symbol in manifest["symbols"]}
        self.stored = stored
        self._scales = [features.Scale(**signal) for signal in manifest["signals"]]
        self._with_files = with_files
        self.path = Path(tempfile.mkdtemp() if with_files else f"(later bars {next(_numbers)})").absolute()
        if with_files:
            weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)
        self._days = DaysInMemory(self.path / "pickle")

    def stored_quotes(self, symbol: str) -> Quotes:
        """The project's days of a symbol. A new symbol has none."""
        none = Quotes(np.zeros(0, np.int64), np.zeros((0, self._bars_per_day, len(QUOTES)), np.float32))
        return self.stored.get(symbol, none)

    def add(self, stock: Stock, day: TradingDay, quotes: Quotes | None = None, forecast_bars: int = 0) -> None:
        """Make the stock's tradable days the symbol's.

        Args:
            stock: The bars that the features are made from.
            day: Their trading day.
            quotes: The quotes of those days and of the earlier ones. By default the earlier ones are `history`'s.
            forecast_bars: How many of the last bars are a forecast.
        """
        if quotes is None:
            quotes = Quotes.of(stock).over(self.history(stock))
        tables = qlib_data.tables(stock, day, self._scales, quotes)
        for kind, (stamps, values, columns) in tables.items():
            is_float32 = [True] * len(columns)
            days = StockDays(stamps * 10**9, values.astype(np.float32), tuple(columns), is_float32, forecast_bars)
            self._days.stocks[kind, stock.symbol] = days
        if self._with_files:
            qlib_data.write_pickles(self.path / "pickle", stock.symbol, tables)

    def history(self, stock: Stock, earlier: Sequence[Stock] = ()) -> Quotes:
        """The days before the stock's last tradable one, as far back as any of its days reads.

        They are from its own bars, from `earlier` ones and from the project, in this order of preference.
        """
        quotes = Quotes.of(stock)
        first, last = quotes.days[[0, -1]]
        for other in earlier:
            quotes = quotes.over(Quotes.of(other))
        stored = self.stored_quotes(stock.symbol)
        quotes = quotes.over(stored)
        # The first day of the bars has no orders, but it still belongs to the history of the days that follow.
        for other in (stock, *earlier):
            is_after_project = other.days[other.whole] > stored.days.max(initial=np.iinfo(np.int64).min)
            quotes = quotes.over(Quotes.of(other, other.whole[is_after_project]))
        start, stop = np.searchsorted(quotes.days, [first, last])
        needed = slice(max(start - DAYS_OF_HISTORY, 0), stop)
        return Quotes(quotes.days[needed], quotes.values[needed])


def _read_quotes(project: Path, symbol: str, bars_per_day: int) -> Quotes:
    """A symbol's stored prices and volumes. Raises InputError if its file is missing or damaged."""
    table = quotes_in(project / "data" / "pickle")
    try:
        stock = table.stock(symbol)
        return Quotes(stock.days, stock.values.reshape(len(stock.days), bars_per_day, len(QUOTES)))
    except Exception as error:  # A damaged pickle can fail in any way.
        fault = "missing" if isinstance(error, FileNotFoundError) else f"damaged ({error})"
        fix = "Put back a whole copy, or prepare the project again."
        raise InputError(f"{table.file(symbol)} is {fault}. {fix}") from error
