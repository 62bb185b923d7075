"""Bars laid out as whole, checked days, and the days that get no orders.

`arrange` serves `prepare` and `evaluate`, and `day_so_far` a live call. Both run the same checks.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.bars import CLOSE, FIELDS, OPEN, VOLUME, Bars, merge_bars
from qlib_rl_compat.execution.market.cleaning.prices import PriceChecks
from qlib_rl_compat.execution.market.clock import DAY_SECONDS, date_text, time_text
from qlib_rl_compat.execution.market.errors import InputError, counted, some
from qlib_rl_compat.execution.market.sessions.time_zones import SHIFTED
from qlib_rl_compat.execution.market.sessions.trading_calendar import ExchangeCalendar, MarketCalendar, long_gaps
from qlib_rl_compat.execution.market.sessions.trading_day import TradingDay

NO_VOLUME = "no volume"


LONGEST_HOLIDAY = 14  # days; what lies further back is too old to be yesterday
FIRST_DAY = "the symbol's first day, which serves only as yesterday"
NO_YESTERDAY = f"no trades in the {LONGEST_HOLIDAY} days before it"


@dataclass
class Stock:
    """The days on which one symbol traded."""

    symbol: str
    days: np.ndarray
    values: np.ndarray  # (day, bar, column): FIELDS as traded, then the signals, which are NaN until their first value
    factor: np.ndarray  # Qlib's adjustment factor for each day
    whole: np.ndarray  # the positions in `days` that are neither short nor halted
    tradable: np.ndarray  # those of them whose previous position can serve as yesterday
    warnings: list[str] = field(default_factory=list)  # what a live call mended or assumed of today and yesterday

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
    calendar: MarketCalendar
    left_out: pd.DataFrame  # the symbol, date and reason of each day that has bars and gets no orders
    notes: list[str]


class _SymbolDays:
    """One symbol's bars as days, checked and with their prices mended.

    Attributes:
        grid: Shaped (day, bar, column), with NaN in the gaps.
        inside: For each of the symbol's rows, whether it lies within the hours.
        closed: The days that have bars, but none within the hours.
        unusable: The days that cannot even serve as yesterday, each with its reason.
        splits: The days that open as after a split, likewise.
        mends: The day and a sentence for each price that was mended.
    """

    def __init__(
        self, bars: Bars, symbol: str, rows: slice, calendar: MarketCalendar, last_day: float = np.inf
    ) -> None:
        self.symbol, self._adjusted, self._trading_day = symbol, bars.adjusted, calendar.trading_day
        stamps, values = bars.stamp[rows], _as_traded(bars.values[rows], bars.adjusted)
        day, place = calendar.locate(stamps)
        is_auction = self._trading_day.is_after_close(stamps) & self._trading_day.close_is_followed
        self.inside = (place >= 0) & (day <= last_day) & (~is_auction | (values[:, VOLUME] > 0))
        stamps, values, is_auction = stamps[self.inside], values[self.inside], is_auction[self.inside]
        # The closing auction's price is its bar's first. Any other is an after-hours price.
        values[is_auction, :VOLUME] = values[is_auction, OPEN, None]
        self.days, self.grid = _grid(day[self.inside], place[self.inside], values, len(self._trading_day.starts))
        self.closed = np.setdiff1d(pd.unique(day), self.days)
        has_volume = (self.grid[:, :, VOLUME] > 0).any(axis=1)
        self.unusable = dict.fromkeys(self.days[~has_volume].tolist(), NO_VOLUME)
        self.unusable.update(_longer_bars(stamps, self.days, self.grid, self._trading_day.bar_size))
        self.splits: dict[int, str] = {}
        self.mends: list[tuple[int, str]] = []

    def check_prices(self) -> None:
        """Mend bad ticks, and find splits and changes of scale, unless the user trusts the prices."""
        if self._trading_day.trust_prices:
            return
        days = self.days.tolist()
        factor = self.grid[:, :, -1] if self._adjusted else np.ones(self.grid.shape[:2], np.float32)
        prices = PriceChecks(self.grid, factor)
        for (row, bar), mend in prices.mend_bad_ticks().items():
            time = f"{date_text(days[row])} {time_text(self._trading_day.minutes[bar])}"
            self.mends.append((days[row], f"{self.symbol} at {time}: {mend} (--trust-prices)."))
        self.unusable.update({days[row]: reason for row, reason in prices.breaks_within_days().items()})
        skipped = [row for row, day in enumerate(days[:-1]) if day in self.unusable]  # The last may be under way.
        self.splits = {days[row]: reason for row, reason in prices.splits(skipped).items()}

    def keep(self, chosen: np.ndarray | slice) -> None:
        """Keep only these positions among the days."""
        self.days, self.grid = self.days[chosen], self.grid[chosen]

    def stock(self, whole: np.ndarray, tradable: np.ndarray) -> Stock:
        """The days with their gaps filled. `whole` and `tradable` are positions among them, as in `Stock`."""
        _fill_gaps(self.grid)
        if self._adjusted:
            return Stock(self.symbol, self.days, self.grid[:, :, :-1], self.grid[:, -1, -1].copy(), whole, tradable)
        return Stock(self.symbol, self.days, self.grid, np.ones(len(self.days), np.float32), whole, tradable)


def arrange(
    bars: Bars, trading_day: TradingDay, exchange: ExchangeCalendar | None, max_missing: float | None, shifted: set[int]
) -> Market:
    """Lay each symbol's bars out as whole days, and say why each other day is left out. Mends join `bars.bad_rows`.

    `max_missing` is `prepare`'s, and the `shifted` days trade an hour early or late.
    """
    calendar = MarketCalendar(bars, trading_day, exchange, infer_short_days=max_missing is None)
    stocks, left_out, thin, splits = [], [], [], []
    filled = outside = outside_volume = 0
    for symbol, rows in bars.by_symbol():
        own = _SymbolDays(bars, symbol, rows, calendar)
        own.unusable.update(dict.fromkeys(shifted.intersection(own.days.tolist()), SHIFTED))
        own.check_prices()
        outside += int((~own.inside).sum())
        outside_volume += bars.values[rows, VOLUME][~own.inside].sum()
        bars.bad_rows += [mend for _, mend in own.mends]
        own.keep(~np.isin(own.days, list(own.unusable)))
        days = own.days
        partial = {**_halted(days, own.grid, max_missing), **calendar.short_among(days)}
        follows = np.diff(days, prepend=-LONGEST_HOLIDAY) <= LONGEST_HOLIDAY
        reasons = {other: calendar.why_closed(other) for other in own.closed.tolist()}
        reasons.update(own.splits)
        reasons.update({each: FIRST_DAY if each == days[0] else NO_YESTERDAY for each in days[~follows].tolist()})
        reasons.update({**partial, **own.unusable})
        left_out += [(symbol, np.datetime64(key, "D").item(), reasons[key]) for key in sorted(reasons)]
        splits += [f"{symbol} on {date_text(day)}" for day, reason in own.splits.items() if reasons[day] == reason]
        is_whole, is_tradable = ~np.isin(days, list(partial)), ~np.isin(days, list(reasons))
        if is_tradable.any():
            gaps = np.isnan(own.grid[:, :, CLOSE])[is_whole]
            filled += int(gaps.sum())
            if gaps.mean() > 0.25:
                thin.append(f"{symbol} ({gaps.mean():.0%})")
            stocks.append(own.stock(np.flatnonzero(is_whole), np.flatnonzero(is_tradable)))
    notes = calendar.notes
    if splits:
        notes.append(f"Left out days that open as after a split: {some(splits, 8)} (--trust-prices).")
    if dates := sorted({str(date) for _, date, reason in left_out if reason == SHIFTED}):
        notes.append(f"Left out {some(dates)}. On each, {SHIFTED}.")
    if outside:
        share = outside_volume / max(float(bars.values[:, VOLUME].sum(dtype=np.float64)), 1e-30)
        kind = f"extended hours or stray bars, with {share:.1%} of the volume" if share else "padding, with no volume"
        notes.append(f"Dropped {counted(outside, 'bar')} outside the trading hours (--hours): {kind}.")
    if filled:
        notes.append(f"Filled {counted(filled, 'missing bar')} with the last price and no volume (--max-missing).")
    if thin:
        notes.append(f"Thinly traded, with this share of bars filled: {some(thin, 8)}.")
    return Market(stocks, calendar, pd.DataFrame(left_out, columns=["symbol", "date", "reason"]), notes)


def day_so_far(bars: Bars, calendar: MarketCalendar, today: int) -> Stock:
    """One symbol's last days up to `today`, which is its only tradable one and may have few bars, or none yet.

    Raises InputError if today cannot be traded, or yesterday is missing.
    """
    (symbol,) = bars.symbols
    own = _SymbolDays(bars, symbol, slice(None), calendar, last_day=today)
    own.check_prices()
    refusal = own.splits.get(today) or own.unusable.get(today)
    if refusal not in (None, NO_VOLUME):
        raise InputError(f"{symbol} cannot be traded on {date_text(today)}: {refusal}.")
    own.keep(np.flatnonzero(~np.isin(own.days, list(own.unusable)) | (own.days == today))[-3:])
    if today not in own.days:
        own.days = np.append(own.days, today)
        own.grid = np.concatenate([own.grid, np.full((1, *own.grid.shape[1:]), np.nan, np.float32)])
    days, too_few = own.days, f"Too little history for {symbol} on {date_text(today)}"
    if len(days) < 2 or today - days[-2] > LONGEST_HOLIDAY:
        unusable = [f" On {date_text(day)}, {why}." for day, why in sorted(own.unusable.items()) if day != today]
        raise InputError(
            f"{too_few}: the policy needs the bars of the previous trading day, at most {LONGEST_HOLIDAY} days before."
            + "".join(unusable[-1:])
        )
    if len(days) == 2 and np.isnan(own.grid[0, 0, CLOSE]):
        raise InputError(
            f"{too_few}: the bars begin within {date_text(days[0])}, and the policy needs all of that day. "
            "Give the bars from a day earlier."
        )
    last = np.array([len(days) - 1])
    stock = own.stock(last, last)
    stock.warnings = [mend for day, mend in reversed(own.mends) if day >= days[-2]]
    if calendar.exchange is not None:
        stock.warnings += calendar.exchange.beyond_calendar(today, today)
    return stock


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
    grid[position, key[first] % width] = merge_bars(values, first) if len(first) < len(key) else values
    return days, grid


def _halted(days: np.ndarray, grid: np.ndarray, max_missing: float | None) -> dict[int, str]:
    """The days that lack too many bars, each with its reason."""
    present = ~np.isnan(grid[:, :, CLOSE])
    count, width = present.sum(axis=1), grid.shape[1]
    too_few = long_gaps(present) if max_missing is None else width - count > max_missing * width + 1e-9
    return {int(days[row]): f"only {count[row]} of {width} bars" for row in np.flatnonzero(too_few)}


def _fill_gaps(grid: np.ndarray) -> None:
    """Give each missing bar the last price and no volume, in place."""
    flat = grid.reshape(-1, grid.shape[2])
    gaps = np.isnan(flat[:, CLOSE])
    if gaps.any():
        latest = np.maximum.accumulate(np.where(gaps, 0, np.arange(len(flat))))
        flat[gaps] = flat[latest[gaps]]
        # Only a gap at the very start takes a later price, and that day is never traded.
        flat[gaps, :VOLUME] = pd.Series(flat[:, CLOSE]).bfill().to_numpy()[gaps, None]
        flat[gaps, VOLUME] = 0


def _longer_bars(stamps: np.ndarray, days: np.ndarray, grid: np.ndarray, size: int) -> dict[int, str]:
    """The days whose bars keep to a wider grid than the project's, which thin trading alone does not."""
    reason = "its bars are {:g} minutes long (--bar-size)"
    own = _spacing(stamps)
    if own and size * 60 % own:
        return dict.fromkeys(days.tolist(), reason.format(own / 60))
    present, found = ~np.isnan(grid[:, :, CLOSE]), {}
    count, width = present.sum(axis=1), grid.shape[1]
    for row in np.flatnonzero((count >= 5) & (count <= (width + 1) // 2)):
        spacing = int(np.gcd.reduce(np.diff(np.flatnonzero(present[row]))))
        is_full = count[row] * spacing >= 0.8 * width
        is_beyond_chance = (count[row] - 1) * math.log10(spacing) >= 6
        if spacing > 1 and (is_full or is_beyond_chance):
            found[int(days[row])] = reason.format(spacing * size)
    return found


def _spacing(stamps: np.ndarray) -> int | None:
    """The longest time that divides nearly all gaps within a day. An auction or a break may lie off the grid."""
    gaps = np.diff(stamps)
    gaps, counts = np.unique(gaps[(gaps > 0) & (gaps < DAY_SECONDS // 4)], return_counts=True)
    if counts.sum() < 20:
        return None
    common = np.sort(gaps[np.argsort(counts)[-5:]])[::-1]
    return next(
        (int(gap) for gap in (*common, np.gcd.reduce(common)) if counts[gaps % gap == 0].sum() >= 0.95 * counts.sum()),
        None,
    )
