"""Later bars as the data that a project's policies read."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from qlib_rl_compat.engine.simulator import quotes_in
from qlib_rl_compat.execution.market.days import Market, Stock
from qlib_rl_compat.execution.project import features, qlib_data
from qlib_rl_compat.execution.project.qlib_data import Quotes


def scales(manifest: dict[str, Any]) -> list[features.Scale]:
    """Those of the training days."""
    return [features.Scale(**signal) for signal in manifest["signals"]]


def with_history(stock: Stock, project: Path) -> Quotes:
    """The stock's quotes, filled up with the project's. Volatility and the volume curve come from earlier days."""
    own, table = Quotes.of(stock), quotes_in(project / "data" / "pickle")
    if not table.file(stock.symbol).exists():
        return own
    stored = table.stock(stock.symbol)
    return own.over(Quotes(stored.days, np.reshape(stored.values, (-1, *own.values.shape[1:]))))


def write(data: Path, market: Market, project: Path, manifest: dict[str, Any]) -> None:
    """Fill ``data/pickle`` as `prepare` does."""
    for stock in market.stocks:
        quotes = with_history(stock, project)
        qlib_data.write_pickles(data / "pickle", stock, market.calendar.trading_day, scales(manifest), quotes)
