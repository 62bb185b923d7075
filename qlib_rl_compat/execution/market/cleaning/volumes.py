"""What a row's volume counts: a bar's trades, the day's so far or a single trade, in shares or in lots."""

from __future__ import annotations

import math
from typing import Mapping

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.bars import CLOSE, VOLUME, Bars, merge_bars
from qlib_rl_compat.execution.market.clock import DAY_SECONDS, HOUR_SECONDS
from qlib_rl_compat.execution.market.errors import InputError, some
from qlib_rl_compat.execution.market.options import ReadingOptions

FEWEST_RISES = 15  # Bars' own volumes do not rise so often without a dip.
NEAR, EXACT = 0.15, 0.01  # in powers of ten; prices that are adjusted for dividends are only near the turnover's
ASK_FOR_UNIT = "Say how many shares one unit of volume is, as with --volume-unit 100, or 1 for shares and contracts."


def check_volumes(
    bars: Bars, options: ReadingOptions, running_totals: bool, units: Mapping[str, float], until: float = math.inf
) -> None:
    """Make the rows bars, each with its own volume in shares. Raises InputError if the bars do not settle how.

    `running_totals` and `units` are what the project's bars showed, and hold where these are too few to tell.
    Rows from the stamp `until` on are no evidence.
    """
    if bars.are_trades and options.bar_size is None:
        raise InputError("The rows are single trades (ticks), not bars. Merge them, as with --bar-size 1.")
    if options.volume_kind in (None, "cumulative"):
        bars.running_totals = _undo_running_totals(bars, options.volume_kind is not None, running_totals, until)
    if bars.turnover is not None:
        bars.turnover[bars.stamp >= until] = np.nan
    bars.volume_units = _count_in_shares(bars, options.volume_unit, units)
    bars.turnover = None
    if bars.are_trades:
        _merge_into_minutes(bars)


def _undo_running_totals(bars: Bars, is_stated: bool, usually: bool, until: float) -> bool:
    """Give each bar its own volume and turnover, and return whether the input mostly has running totals.

    Unless the user has stated that, a day is judged by its own bars, or else by its symbol's, or else by the other
    symbols'. `usually` holds where none of them shows it.
    """
    volume = bars.values[:, VOLUME]
    series = [(symbol, rows, _Totals(bars.stamp[rows], volume[rows], until)) for symbol, rows in bars.by_symbol()]
    verdicts = [totals.verdict for _, _, totals in series if totals.verdict is not None]
    if is_stated or verdicts:
        usually = is_stated or sum(verdicts) > len(verdicts) / 2
    changed = []
    for symbol, rows, totals in series:
        stamps = bars.stamp[rows]
        is_total = np.full(len(stamps), True) if is_stated else totals.among(stamps, usually)
        if not is_total.any():
            continue
        changed.append(symbol)
        np.copyto(volume[rows], _differences(stamps, volume[rows]), where=is_total)
        if bars.turnover is not None:
            is_total &= _Totals(stamps, bars.turnover[rows], until).among(stamps, True)
            np.copyto(bars.turnover[rows], _differences(stamps, bars.turnover[rows]), where=is_total)
    if changed:
        took = f"Took the volume of {some(changed)} for the day's running total"
        bars.notes.append(f"{took}, and gave each bar its own (--volume-kind).")
    return usually


class _Totals:
    """The evidence that one symbol's numbers are running totals: within a day they grow, and hardly ever dip."""

    def __init__(self, stamps: np.ndarray, numbers: np.ndarray, until: float) -> None:
        is_evidence = (numbers > 0) & (stamps < until)
        stamps, numbers = stamps[is_evidence], numbers[is_evidence]
        self._dates, first, date = np.unique(stamps // DAY_SECONDS, return_index=True, return_inverse=True)
        before, after, same_date = numbers[:-1], numbers[1:], np.diff(date) == 0

        def count(changes: np.ndarray) -> np.ndarray:
            return np.bincount(date[1:][changes & same_date], minlength=len(first))

        rises, restarts = count(after > before), count(after < before / 2)
        dips = count(after < before) - restarts
        has_grown = np.maximum.reduceat(numbers, first) >= 1.5 * np.minimum.reduceat(numbers, first)
        self._by_date = _judge(rises, dips, restarts, has_grown, 1)
        mostly_grown = has_grown.sum() >= (rises > 0).sum() / 2
        overall = _judge(rises.sum(), dips.sum(), restarts.sum(), mostly_grown, len(first))
        self.verdict = None if np.isnan(overall) else bool(overall)

    def among(self, stamps: np.ndarray, otherwise: bool) -> np.ndarray:
        """Whether each row holds a running total. `otherwise` holds if the symbol's bars do not show it."""
        dates = stamps // DAY_SECONDS
        mostly = otherwise if self.verdict is None else self.verdict
        if mostly:
            return ~np.isin(dates, self._dates[self._by_date == 0])
        return np.isin(dates, self._dates[self._by_date == 1])


def _judge(rises: np.ndarray, dips: np.ndarray, restarts: np.ndarray, has_grown: np.ndarray, dates: int) -> np.ndarray:
    """1 for running totals, 0 for bars' own numbers, and NaN where there is too little to tell."""
    only_rises = (rises >= FEWEST_RISES) & (dips <= rises / 30) & (restarts <= np.minimum(2 * dates, rises / 3))
    often_falls = (dips + restarts >= 2 * dates + 3) & (dips + restarts > rises / 3)
    return np.where(only_rises & has_grown, 1.0, np.where(often_falls, 0.0, np.nan))


def _differences(stamps: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """What each row adds. It depends on earlier rows only. A vendor's correction downwards adds nothing."""
    rows = np.flatnonzero(totals > 0)
    time, total = stamps[rows], totals[rows].astype(np.float64)
    pause, hour = np.diff(time), time[:-1] % DAY_SECONDS // HOUR_SECONDS
    # A total that was last seen at night may go on in the morning, as on a futures exchange.
    overnight = (np.diff(time // DAY_SECONDS) > 0) & (pause >= 4 * HOUR_SECONDS) & (hour >= 4) & (hour < 21)
    after_a_break = (total[1:] < total[:-1]) & (pause >= HOUR_SECONDS / 2)
    on_the_hour = (total[1:] < total[:-1] / 2) & (time[1:] % HOUR_SECONDS <= pause)
    starts = np.append(True, overnight | after_a_break | on_the_hour)[: len(rows)]
    highest = pd.Series(total).groupby(starts.cumsum()).cummax().to_numpy()
    own = np.zeros_like(totals)
    own[rows] = np.where(starts, highest, np.diff(highest, prepend=0))
    return own


def _count_in_shares(bars: Bars, unit: float | None, known: Mapping[str, float]) -> dict[str, float]:
    """Turn lots into shares, and return each symbol's latest unit, unless all are shares.

    A `unit` is the user's word. Otherwise the turnover shows it, or it is `known` from the project's bars.
    """
    shown = {
        symbol: _units_by_turnover(bars, symbol, rows) if unit is None else None for symbol, rows in bars.by_symbol()
    }
    others = {float(units[-1]) for units in shown.values() if units is not None} or set(known.values())
    latest, changed = {}, []
    for symbol, rows in bars.by_symbol():
        units = shown[symbol]
        if units is None:
            units = np.array([unit or known.get(symbol) or _like_the_others(bars, symbol, rows, others, bool(known))])
        latest[symbol] = float(units[-1])
        if (units != 1).any():
            bars.values[rows, VOLUME] *= units
            changed.append(f"{symbol} ({' and '.join(f'{each:g}' for each in np.unique(units))})")
    if changed:
        bars.notes.append(f"Turned volume from lots into shares, with these in a lot: {some(changed)} (--volume-unit).")
    return latest if changed else {}


def _like_the_others(bars: Bars, symbol: str, rows: slice, others: set[float], is_later: bool) -> float:
    """The unit of a symbol whose turnover shows none, from those of the `others`. Later bars need no turnover."""
    if not others and bars.lots_column:
        raise InputError(f"The column {bars.lots_column!r} is in lots, whose size no turnover shows. {ASK_FOR_UNIT}")
    if others <= {1}:
        return 1.0
    has_turnover = bars.turnover is not None and (bars.turnover[rows] > 0).any()
    if len(others) > 1 or not (has_turnover or is_later):
        raise InputError(f"Other symbols' volume is in lots, and {symbol} has no turnover. {ASK_FOR_UNIT}")
    return min(others)


def _units_by_turnover(bars: Bars, symbol: str, rows: slice) -> np.ndarray | None:
    """The shares in one unit of each row's volume, if the turnover shows them."""
    if bars.turnover is None:
        return None
    turnover, value = bars.turnover[rows], bars.values[rows, VOLUME].astype(np.float64) * bars.values[rows, CLOSE]
    usable = (turnover > 0) & (value > 0)
    if not usable.any():
        return None
    date, power = bars.stamp[rows] // DAY_SECONDS, np.log10(turnover[usable] / value[usable])
    daily = pd.Series(power).groupby(date[usable]).median()
    dates, medians = daily.index.to_numpy(), daily.to_numpy()
    if np.median(np.abs(power - medians[np.searchsorted(dates, date[usable])])) > 2 * EXACT:
        return None  # The column is something else, or the symbol is an index.
    last = _power_of_ten(symbol, medians[-1])
    if last is None:
        return None
    # Adjusted prices make the ratio drift. Only a jump by a power of ten is a change of unit.
    steps = np.diff(medians)
    jumps = np.where(np.abs(steps - steps.round()) < NEAR, steps.round(), 0)
    powers = np.append(last - jumps[::-1].cumsum()[::-1], last).clip(min=0)
    return np.asarray(10.0 ** powers[np.searchsorted(dates, date).clip(max=len(dates) - 1)])


def _power_of_ten(symbol: str, power: float) -> int | None:
    """The exponent of the lot size, given that of turnover over price times volume. None if it shows no lot."""
    nearest = round(power)
    if nearest >= 0 and abs(power - nearest) < NEAR:
        return nearest
    # A tenth or a hundredth may be lots beside a turnover in thousands or ten thousands, or a price in pence.
    if power > math.log10(3) or (nearest in (-1, -2) and abs(power - nearest) < EXACT):
        raise InputError(
            f"The turnover of {symbol} is {10**power:.3g} times its price times its volume, so the volume may be in "
            f"lots. {ASK_FOR_UNIT}"
        )
    return None


def have_irregular_times(stamps: np.ndarray) -> bool:
    """Whether the stamps fall on any second, as those of trades do. Bars keep to a grid, even if many are missing."""
    gaps = np.diff(stamps[:100_000])
    return len(gaps) >= 10 and np.gcd.reduce(gaps) == 1 and (stamps[:100_000] % 60 != 0).mean() > 0.5


def sort_trades(bars: Bars, file: np.ndarray) -> None:
    """Sort by symbol and time. Trades of one second keep their order, and equal ones count unless in another `file`."""
    key = bars.sort_key()
    steps = np.diff(key)
    is_newest_first = (steps < 0).sum() > (steps > 0).sum()
    rows = len(key) - 1 - np.argsort(key[::-1], kind="stable") if is_newest_first else np.argsort(key, kind="stable")
    key, file = key[rows], file[rows]
    shared = np.flatnonzero(np.isin(key, key[1:][(np.diff(key) == 0) & (np.diff(file) != 0)]))
    if len(shared):
        price, size = (bars.values[rows[shared], column] for column in (CLOSE, VOLUME))
        trades = pd.DataFrame({"key": key[shared], "price": price, "size": size})
        trades["nth"] = trades.groupby([file[shared], "key", "price", "size"]).cumcount()
        copies = shared[trades.duplicated().to_numpy()]
        rows = np.delete(rows, copies)
        if len(copies):
            bars.notes.append(f"Dropped {len(copies):,} trades that another file has too.")
    bars.take(rows)


def _merge_into_minutes(bars: Bars) -> None:
    """Replace the trades with bars of one minute, stamped at their start."""
    count = len(bars.stamp)
    bars.stamp -= bars.stamp % 60
    first = np.flatnonzero(np.diff(bars.sort_key(), prepend=-1))
    bars.symbol, bars.stamp, bars.values = bars.symbol[first], bars.stamp[first], merge_bars(bars.values, first)
    bars.notes.append(f"Took the {count:,} rows for single trades, and merged them into bars (--volume-kind).")
