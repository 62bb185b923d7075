"""The checks of what the numbers mean. `prepare`, `evaluate` and `load` all run these."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Mapping

import numpy as np

from qlib_rl_compat.execution.market import trades, volumes
from qlib_rl_compat.execution.market.bars import CLOSE, VOLUME, Bars
from qlib_rl_compat.execution.market.clock import DAY_SECONDS, clock, date_text
from qlib_rl_compat.execution.market.clock_changes import SHIFTED
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.options import Options
from qlib_rl_compat.execution.market.prices import Prices
from qlib_rl_compat.execution.market.trading_calendar import Calendar

NO_VOLUME = "no volume"


def check_volumes(
    bars: Bars, options: Options, running_totals: bool, units: Mapping[str, float], until: float = math.inf
) -> None:
    """Before the hours are known: make the rows bars, each with its own volume in shares.

    `running_totals` and `units` are what the project's bars showed, and hold where these are too few to tell.
    Rows from the time `until` on have no say.
    """
    if bars.are_trades and options.bar_size is None:
        raise InputError("The rows are single trades (ticks), not bars. Merge them, as with --bar-size 1.")
    bars.running_totals = volumes.undo_running_totals(bars, options.volume_kind, running_totals, until)
    if bars.turnover is not None:
        bars.turnover[bars.stamp >= until] = np.nan
    bars.volume_units = volumes.count_in_shares(bars, options.volume_unit, units)
    bars.turnover = None
    if bars.are_trades:
        trades.merge_into_minutes(bars)


@dataclass
class Findings:
    """What the checks found in one symbol's bars: days since 1970, each with a sentence for the user."""

    unusable: dict[int, str]
    """The days that cannot even serve as yesterday."""
    splits: dict[int, str] = field(default_factory=dict)
    mends: list[tuple[int, str]] = field(default_factory=list)


def check_days(
    symbol: str, stamps: np.ndarray, days: np.ndarray, grid: np.ndarray, factor: np.ndarray, calendar: Calendar
) -> Findings:
    """Check one symbol's days, and mend its prices. `grid` is shaped (day, bar, column), with NaN in the gaps."""
    size = calendar.trading_day.bar_size
    found = Findings(
        {
            **dict.fromkeys(days[~(grid[:, :, VOLUME] > 0).any(axis=1)].tolist(), NO_VOLUME),
            **_longer_bars(stamps, days, grid, size),
            **dict.fromkeys(set(days.tolist()) & calendar.shifted, SHIFTED),
        }
    )
    if calendar.trading_day.trust_prices:
        return found
    prices = Prices(grid, factor)
    for (row, bar), mend in prices.mend_bad_ticks().items():
        time = f"{date_text(days[row])} {clock(calendar.trading_day.minutes[bar])}"
        found.mends.append((int(days[row]), f"{symbol} at {time}: {mend} (--trust-prices)."))
    found.unusable.update({int(days[row]): reason for row, reason in prices.breaks_within_days().items()})
    unusable = np.flatnonzero(np.isin(days[:-1], list(found.unusable))).tolist()  # The last may be under way.
    found.splits = {int(days[row]): reason for row, reason in prices.splits(unusable).items()}
    return found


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
