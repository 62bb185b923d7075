"""Later bars as the days that a project's policies read."""

from __future__ import annotations

import itertools
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from qlib_rl_compat.engine.days import DaysInMemory, StockDays, quotes_in
from qlib_rl_compat.engine.history import CURVE_DAYS
from qlib_rl_compat.execution.market.days import Stock
from qlib_rl_compat.execution.market.trading_day import TradingDay
from qlib_rl_compat.execution.project import features, qlib_data
from qlib_rl_compat.execution.project.qlib_data import Quotes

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
    """Stands for a project's ``data`` folder, as `path`, while it lives. The engine reads it from memory."""

    def __init__(self, project: Path, manifest: dict[str, Any], with_files: bool) -> None:
        self._stored, self._with_files = quotes_in(project / "data" / "pickle"), with_files
        self._scales = [features.Scale(**signal) for signal in manifest["signals"]]
        self.path = Path(tempfile.mkdtemp() if with_files else f"(later bars {next(_numbers)})").absolute()
        if with_files:
            weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)
        self._days = DaysInMemory(self.path / "pickle")

    def add(self, stock: Stock, day: TradingDay, earlier: Sequence[Stock] = ()) -> None:
        """Make the stock's tradable days the symbol's. Its history is from `earlier` bars and from the project."""
        quotes = self._with_history(stock, earlier)
        tables = qlib_data.tables(stock, day, self._scales, quotes)
        for kind, (stamps, values, columns) in tables.items():
            days = StockDays(stamps * 10**9, values.astype(np.float32), tuple(columns), [True] * len(columns))
            self._days.stocks[kind, stock.symbol] = days
        if self._with_files:
            qlib_data.write_pickles(self.path / "pickle", stock.symbol, tables)

    def _with_history(self, stock: Stock, earlier: Sequence[Stock]) -> Quotes:
        quotes = Quotes.of(stock)
        first, last = quotes.days[[0, -1]]
        for other in earlier:
            quotes = quotes.over(Quotes.of(other))
        stored_until = np.iinfo(np.int64).min
        if self._stored.file(stock.symbol).exists():
            stored = self._stored.stock(stock.symbol)
            quotes = quotes.over(Quotes(stored.days, np.reshape(stored.values, (-1, *quotes.values.shape[1:]))))
            stored_until = stored.days[-1]
        # The first day of the bars has no orders, but it still belongs to the history of the days that follow.
        for other in (stock, *earlier):
            quotes = quotes.over(Quotes.of(other, other.whole[other.days[other.whole] > stored_until]))
        start, stop = np.searchsorted(quotes.days, [first, last + 1])
        needed = slice(max(start - DAYS_OF_HISTORY, 0), stop)
        return Quotes(quotes.days[needed], quotes.values[needed])
