"""Bars laid out as whole days, and the days that cannot be used."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.errors import counted
from qlib_rl_compat.execution.market.hours import TradingDay
from qlib_rl_compat.execution.market.reading.bars import CLOSE, FIELDS, HIGH, LOW, OPEN, VOLUME, Bars

LONGEST_HOLIDAY = 14  # days; a longer gap is missing data, so what lies before it is not yesterday
FIRST_DAY = "the symbol's first day, which serves only as yesterday"
NO_YESTERDAY = "the trading day before it is missing or left out"
NO_VOLUME = "no volume"


@dataclass
class Stock:
    """The whole days of one symbol."""

    symbol: str
    days: np.ndarray
    values: np.ndarray
    """Shaped (day, bar, field)."""
    tradable: np.ndarray
    """The positions in `days` whose previous position is the previous trading day."""


@dataclass
class Market:
    stocks: list[Stock]
    left_out: pd.DataFrame
    """symbol, date, reason: the days with bars that get no orders."""
    notes: list[str]


def arrange(bars: Bars, trading_day: TradingDay, max_missing: float) -> Market:
    """Lay each symbol's bars out as whole days, and say why each other day is left out."""
    day, place = trading_day.locate(bars.stamp)
    inside = place >= 0
    calendar = np.sort(pd.unique(day[inside]))
    width = len(trading_day.starts)
    bounds = np.searchsorted(bars.symbol, np.arange(len(bars.symbols) + 1))
    stocks, left_out, filled = [], [], 0
    for symbol, start, stop in zip(bars.symbols, bounds, bounds[1:]):
        rows = start + np.flatnonzero(inside[start:stop])
        days, values, reasons = _whole_days(day[rows], place[rows], bars.values[rows], width, max_missing)
        follows = (np.diff(np.searchsorted(calendar, days)) == 1) & (np.diff(days) <= LONGEST_HOLIDAY)
        tradable = np.flatnonzero(follows) + 1
        for lonely in np.delete(days, tradable):
            reasons[lonely] = FIRST_DAY if lonely == day[start] else NO_YESTERDAY
        for other in set(pd.unique(day[start:stop])).difference(days, reasons):
            reasons[other] = "no bars within the trading hours"
        left_out += [(symbol, np.datetime64(int(key), "D").item(), reasons[key]) for key in sorted(reasons)]
        if len(tradable):
            filled += _fill_gaps(values)
            stocks.append(Stock(symbol, days, values, tradable))
    notes = []
    if not inside.all():
        notes.append(f"Dropped {counted(int((~inside).sum()), 'bar')} outside the trading hours (--hours).")
    if filled:
        notes.append(f"Filled {counted(filled, 'missing bar')} with the last price and no volume (--max-missing).")
    return Market(stocks, pd.DataFrame(left_out, columns=["symbol", "date", "reason"]), notes)


def _whole_days(
    day: np.ndarray, place: np.ndarray, values: np.ndarray, width: int, max_missing: float
) -> tuple[np.ndarray, np.ndarray, dict[int, str]]:
    """The days that are complete enough, their bars with NaN in the gaps, and why each other day is not."""
    if not len(day):
        return day, np.empty((0, width, len(FIELDS)), np.float32), {}
    first = np.flatnonzero(np.diff(day * width + place, prepend=-1))
    merged = _merge(values, first) if len(first) < len(day) else values
    days, position, present = np.unique(day[first], return_inverse=True, return_counts=True)
    complete = width - present <= max_missing * width + 1e-9
    traded = np.bincount(position, weights=merged[:, VOLUME]) > 0
    whole = complete & traded
    reasons = {
        days[i]: NO_VOLUME if complete[i] else f"only {present[i]} of {width} bars" for i in np.flatnonzero(~whole)
    }
    grid = np.full((whole.sum(), width, len(FIELDS)), np.nan, np.float32)
    kept = whole[position]
    grid[(np.cumsum(whole) - 1)[position[kept]], place[first][kept]] = merged[kept]
    return days[whole], grid, reasons


def _merge(values: np.ndarray, first: np.ndarray) -> np.ndarray:
    """One bar from each run of bars that starts at a row in `first`."""
    merged = np.empty((len(first), len(FIELDS)), np.float32)
    merged[:, OPEN] = values[first, OPEN]
    merged[:, HIGH] = np.maximum.reduceat(values[:, HIGH], first)
    merged[:, LOW] = np.minimum.reduceat(values[:, LOW], first)
    merged[:, CLOSE] = values[np.append(first[1:], len(values)) - 1, CLOSE]
    merged[:, VOLUME] = np.add.reduceat(values[:, VOLUME], first, dtype=np.float64)
    return merged


def _fill_gaps(values: np.ndarray) -> int:
    flat = values.reshape(-1, len(FIELDS))
    gaps = np.isnan(flat[:, CLOSE])
    if gaps.any():
        # Only a gap at the very start takes a later price, and that day is never traded.
        last_price = pd.Series(flat[:, CLOSE]).ffill().bfill().to_numpy()
        flat[gaps, :VOLUME] = last_price[gaps, None]
        flat[gaps, VOLUME] = 0
    return int(gaps.sum())
