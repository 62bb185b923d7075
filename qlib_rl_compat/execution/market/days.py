"""Bars laid out as whole days, and the days that get no orders."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.bars import CLOSE, FIELDS, HIGH, LOW, OPEN, VOLUME, Bars
from qlib_rl_compat.execution.market.clock import date_text
from qlib_rl_compat.execution.market.errors import InputError, counted, some
from qlib_rl_compat.execution.market.exchange import Exchange
from qlib_rl_compat.execution.market.trading_calendar import Calendar, long_gaps
from qlib_rl_compat.execution.market.trading_day import TradingDay

LONGEST_HOLIDAY = 14  # days; what lies further back is too old to be yesterday
FIRST_DAY = "the symbol's first day, which serves only as yesterday"
NO_YESTERDAY = f"no trades in the {LONGEST_HOLIDAY} days before it"
NO_VOLUME = "no volume"


@dataclass
class Stock:
    """The days on which one symbol traded."""

    symbol: str
    days: np.ndarray
    values: np.ndarray
    """Shaped (day, bar, column): FIELDS as traded, then the signals, which are NaN before their first value."""
    factor: np.ndarray
    """Qlib's adjustment factor for each day."""
    whole: np.ndarray
    """The positions in `days` that are neither short nor halted."""
    tradable: np.ndarray
    """Those of them whose previous position can serve as yesterday."""

    def today(self) -> np.ndarray:
        """The bars of the tradable days."""
        return np.asarray(self.values[self.tradable])

    def yesterday(self) -> np.ndarray:
        """The bars of the day before each, restated in today's shares, so that a split is no move."""
        values = np.asarray(self.values[self.tradable - 1])
        change = (self.factor[self.tradable - 1] / self.factor[self.tradable])[:, None]
        values[:, :, :VOLUME] *= change[:, :, None]
        values[:, :, VOLUME] /= change
        return values


@dataclass
class Market:
    """The symbols that have a tradable day."""

    stocks: list[Stock]
    calendar: Calendar
    left_out: pd.DataFrame
    """symbol, date, reason: the days with bars that get no orders."""
    notes: list[str]


def arrange(bars: Bars, trading_day: TradingDay, exchange: Exchange | None, max_missing: float | None) -> Market:
    """Lay each symbol's bars out as whole days, and say why each other day is left out."""
    calendar = Calendar(bars, trading_day, exchange, infer_short_days=max_missing is None)
    stocks, left_out, thin = [], [], []
    filled = outside = outside_volume = 0
    for symbol, rows in bars.by_symbol():
        day, place = calendar.locate(bars.stamp[rows])
        values = _as_traded(bars.values[rows], bars.adjusted)
        inside = place >= 0
        outside, outside_volume = (
            outside + int((~inside).sum()),
            outside_volume + bars.values[rows][~inside, VOLUME].sum(),
        )
        days, grid = _grid(day[inside], place[inside], values[inside], len(trading_day.starts))
        reasons = {other: calendar.closed(other) for other in np.setdiff1d(pd.unique(day), days).tolist()}
        unusable = _unusable(days, grid, trading_day.bar_size)
        usable = ~np.isin(days, list(unusable))
        days, grid = days[usable], grid[usable]
        broken = {**_halted(days, grid, max_missing), **calendar.short_among(days)}
        is_whole = ~np.isin(days, list(broken))
        follows = np.diff(days, prepend=-LONGEST_HOLIDAY) <= LONGEST_HOLIDAY
        reasons.update({each: FIRST_DAY if each == days[0] else NO_YESTERDAY for each in days[~follows].tolist()})
        reasons.update({**broken, **unusable})
        left_out += [(symbol, np.datetime64(key, "D").item(), reasons[key]) for key in sorted(reasons)]
        if (is_whole & follows).any():
            gaps = np.isnan(grid[:, :, CLOSE])[is_whole]
            filled += int(gaps.sum())
            thin += [f"{symbol} ({gaps.mean():.0%})"] if gaps.mean() > 0.25 else []
            _fill_gaps(grid)
            factor = grid[:, -1, -1].copy() if bars.adjusted else np.ones(len(days), np.float32)
            grid = grid[:, :, :-1] if bars.adjusted else grid
            stocks.append(
                Stock(symbol, days, grid, factor, np.flatnonzero(is_whole), np.flatnonzero(is_whole & follows))
            )
    notes = calendar.notes
    if outside:
        share = outside_volume / max(float(bars.values[:, VOLUME].sum(dtype=np.float64)), 1e-30)
        kind = f"extended hours or stray bars, with {share:.1%} of the volume" if share else "padding, with no volume"
        notes.append(f"Dropped {counted(outside, 'bar')} outside the trading hours (--hours): {kind}.")
    if filled:
        notes.append(f"Filled {counted(filled, 'missing bar')} with the last price and no volume (--max-missing).")
    if thin:
        notes.append(f"Thinly traded, with this share of bars filled: {some(thin, 8)}.")
    return Market(stocks, calendar, pd.DataFrame(left_out, columns=["symbol", "date", "reason"]), notes)


def day_so_far(bars: Bars, calendar: Calendar, today: int) -> Stock:
    """One symbol's bars up to a day, which is its only tradable one. That day may have few bars, or none yet."""
    (symbol,), trading_day = bars.symbols, calendar.trading_day
    width = len(trading_day.starts)
    day, place = calendar.locate(bars.stamp)
    inside = (place >= 0) & (day <= today)
    days, grid = _grid(day[inside], place[inside], _as_traded(bars.values, bars.adjusted)[inside], width)
    unusable = [each for each in _unusable(days, grid, trading_day.bar_size) if each != today]
    usable = ~np.isin(days, unusable)
    days, grid = days[usable][-3:], grid[usable][-3:]
    if today not in days:
        days, grid = np.append(days, today), np.concatenate([grid, np.full((1, *grid.shape[1:]), np.nan, np.float32)])
    lack = f"Too little history for {symbol} on {date_text(today)}"
    if len(days) < 2 or today - days[-2] > LONGEST_HOLIDAY:
        raise InputError(f"{lack}: the policy needs the bars of the previous trading day, at most 14 days before.")
    if len(days) == 2 and np.isnan(grid[0, 0, CLOSE]):
        raise InputError(
            f"{lack}: the bars begin within {date_text(days[0])}, and the policy needs all of that day. "
            "Give the bars from a day earlier."
        )
    _fill_gaps(grid)
    factor = grid[:, -1, -1].copy() if bars.adjusted else np.ones(len(days), np.float32)
    last = np.array([len(days) - 1])
    return Stock(symbol, days, grid[:, :, :-1] if bars.adjusted else grid, factor, last, last)


def _as_traded(values: np.ndarray, adjusted: bool) -> np.ndarray:
    """Carry signals forward, and undo Qlib's factor, by which its prices are multiplied and its volumes divided."""
    if values.shape[1] == len(FIELDS):
        return values
    values = values.copy()
    values[:, len(FIELDS) :] = pd.DataFrame(values[:, len(FIELDS) :]).ffill().to_numpy()
    if adjusted:
        values[:, -1] = pd.Series(values[:, -1]).bfill().fillna(1).to_numpy()
        values[:, :VOLUME] /= values[:, -1:]
        values[:, VOLUME] *= values[:, -1]
    return values


def _grid(day: np.ndarray, place: np.ndarray, values: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The days, and their bars shaped (day, bar, column) with NaN in the gaps."""
    key = day * width + place
    if (np.diff(key) < 0).any():  # evenings that carry the next day's date
        order = np.argsort(key, kind="stable")
        key, values = key[order], values[order]
    first = np.flatnonzero(np.diff(key, prepend=-1))
    days, position = np.unique(key[first] // width, return_inverse=True)
    grid = np.full((len(days), width, values.shape[1]), np.nan, np.float32)
    grid[position, key[first] % width] = _merge(values, first) if len(first) < len(key) else values
    return days, grid


def _merge(values: np.ndarray, first: np.ndarray) -> np.ndarray:
    """One bar from each run of bars that starts at a row in `first`. The close and the signals are the last one's."""
    merged: np.ndarray = values[np.append(first[1:], len(values)) - 1]
    merged[:, OPEN] = values[first, OPEN]
    merged[:, HIGH] = np.maximum.reduceat(values[:, HIGH], first)
    merged[:, LOW] = np.minimum.reduceat(values[:, LOW], first)
    merged[:, VOLUME] = np.add.reduceat(values[:, VOLUME], first, dtype=np.float64)
    return merged


def _unusable(days: np.ndarray, grid: np.ndarray, bar_size: int) -> dict[int, str]:
    """The days that cannot even serve as yesterday."""
    reasons = dict.fromkeys(days[~(grid[:, :, VOLUME] > 0).any(axis=1)].tolist(), NO_VOLUME)
    present = ~np.isnan(grid[:, :, CLOSE])
    count, width = present.sum(axis=1), grid.shape[1]
    for row in np.flatnonzero((count >= 5) & (count <= (width + 1) // 2)):
        spacing = int(np.gcd.reduce(np.diff(np.flatnonzero(present[row]))))
        if spacing > 1 and count[row] * spacing >= 0.8 * width:  # too even for thin trading
            reasons[int(days[row])] = f"its bars are {spacing * bar_size} minutes long (--bar-size)"
    return reasons


def _halted(days: np.ndarray, grid: np.ndarray, max_missing: float | None) -> dict[int, str]:
    present = ~np.isnan(grid[:, :, CLOSE])
    count, width = present.sum(axis=1), grid.shape[1]
    too_few = long_gaps(present) if max_missing is None else width - count > max_missing * width + 1e-9
    return {int(days[row]): f"only {count[row]} of {width} bars" for row in np.flatnonzero(too_few)}


def _fill_gaps(grid: np.ndarray) -> None:
    flat = grid.reshape(-1, grid.shape[2])
    gaps = np.isnan(flat[:, CLOSE])
    if gaps.any():
        latest = np.maximum.accumulate(np.where(gaps, 0, np.arange(len(flat))))
        flat[gaps] = flat[latest[gaps]]
        # Only a gap at the very start takes a later price, and that day is never traded.
        flat[gaps, :VOLUME] = pd.Series(flat[:, CLOSE]).bfill().to_numpy()[gaps, None]
        flat[gaps, VOLUME] = 0
