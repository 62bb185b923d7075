"""Prices that no market made: bad ticks, and the jumps of splits."""

from __future__ import annotations

import math
from typing import Collection

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.bars import CLOSE, FIELDS, HIGH, LOW, OPEN, VOLUME

# All moves are differences of logarithms.
SMALLEST_JUMP, USUAL_MOVES = 0.05, 10  # A jump is above both: 5%, and ten of the symbol's recent moves.
SMALLEST_BAD_EXTREME = math.log(1.3)
HUGE, IMPOSSIBLE = math.log(1.8), math.log(4)
SMALLEST_SPLIT = math.log(1.24)
NEW_UNIT = math.log(8)  # No market moves so far on ordinary volume. The price is in another unit, such as pence.
USUAL_DAYS = 20
LONGEST_BAD_TICK = 3  # bars with trades


class PriceChecks:
    """Checks one symbol's bars, shaped (day, bar, column) with NaN in the gaps. `factor` is Qlib's, for each bar."""

    def __init__(self, grid: np.ndarray, factor: np.ndarray) -> None:
        self._grid, self._width = grid, grid.shape[1]
        self._bars, self._factor = grid.reshape(-1, grid.shape[2]), factor.ravel()
        self._measure()

    def _measure(self, skipped: Collection[int] = ()) -> None:
        """Find the moves from each close to the next, without the `skipped` days, and which of them are jumps.

        `_rows` are the bars that have trades or a new price. `_level` is their log price, and `_move` its change.
        """
        rows = np.flatnonzero(~np.isnan(self._bars[:, CLOSE]))
        rows = rows[~np.isin(rows // self._width, list(skipped))] if skipped else rows
        level = np.log(self._bars[rows, CLOSE] * self._factor[rows], dtype=np.float64)
        is_news = (self._bars[rows, VOLUME] > 0) | (np.diff(level, prepend=np.inf) != 0)
        self._rows, self._level = rows[is_news], level[is_news]
        self._move = np.diff(self._level, prepend=np.median(self._level[:5]) if len(rows) else 0)
        self._is_overnight = np.diff(self._rows // self._width, prepend=self._rows[:1] // self._width) > 0
        size = np.abs(self._move)
        self._limit = np.full(len(size), SMALLEST_JUMP)
        if (size > SMALLEST_JUMP).any():
            recent = pd.Series(size)[size > 0].rolling(60, min_periods=5).quantile(0.75)
            usual = recent.reindex(range(len(size))).ffill().shift().fillna(SMALLEST_JUMP / 2).to_numpy()
            self._limit = np.maximum(USUAL_MOVES * usual, SMALLEST_JUMP)
        self._jumps: list[int] = np.flatnonzero(size > self._limit).tolist()

    def mend_bad_ticks(self) -> dict[tuple[int, int], str]:
        """Mend the grid, and describe each mend by its day and bar. The new price is never a later bar's."""
        mends: dict[int, str] = {}
        stop = -1
        for start in self._jumps:
            if start > stop and (length := self._bad_tick_length(start)):
                stop = start + length
                mends.update(self._hold_price(start, stop))
        if mends:
            self._measure()
        mends.update(self._mend_extremes())
        return {divmod(int(row), self._width): mends[row] for row in sorted(mends)}

    def _bad_tick_length(self, start: int) -> int:
        """The number of bars in the bad tick that starts with this jump; 0 if the jump is real."""
        size, before = abs(self._move[start]), self._level[start] - self._move[start]
        away = np.abs(self._level[start : start + LONGEST_BAD_TICK + 1] - before)
        length = int(np.argmax(away < size / 2))
        if not length:
            # No bar has confirmed the latest jump yet. Overnight, news is far likelier than a bad tick.
            is_unconfirmed = len(away) <= (LONGEST_BAD_TICK if size > HUGE else 1)
            return len(away) if is_unconfirmed and not self._is_overnight[start] else 0
        following = self._rows[start + length]
        opening = math.log(self._bars[following, OPEN] * self._factor[following])
        came_back_by_trading = abs(opening - before) > size / 2 and size < HUGE
        return length if away[length] < size / 3 and not came_back_by_trading else 0

    def _hold_price(self, start: int, stop: int) -> dict[int, str]:
        """Give these bars, and those without trades that repeat them, the price before the jump."""
        before, mends = self._level[start] - self._move[start], {}
        is_last = stop == len(self._rows)
        for row in range(self._rows[start], len(self._bars) if is_last else self._rows[stop]):
            bar, held = self._bars[row], math.exp(before) / self._factor[row]
            if np.isnan(bar[CLOSE]):
                continue
            cause = "a jump that no later bar confirms" if is_last else "a bad tick that the next bars undo"
            mends[row] = f"the close is {bar[CLOSE]:g}, {cause}. Used {held:g}"
            is_bad = np.abs(np.log(bar[:VOLUME] / held)) > abs(self._move[start]) / 2
            bar[:VOLUME][is_bad] = held
            bar[HIGH], bar[LOW] = bar[:VOLUME].max(), bar[:VOLUME].min()
        return mends

    def _mend_extremes(self) -> dict[int, str]:
        """Mend each open, high or low that lies far outside the way from the previous close to the bar's own."""
        rows, mends = self._rows, {}
        beyond = np.log(self._bars[rows, :CLOSE] / self._bars[rows, CLOSE, None])
        for position, column in zip(*np.nonzero(np.abs(beyond) > SMALLEST_BAD_EXTREME)):
            distance, move = abs(beyond[position, column]), abs(self._move[position])
            if distance > 3 * move + 2 * self._limit[position] or distance > move + IMPOSSIBLE:
                bar = self._bars[rows[position]]
                cause = f"the {FIELDS[column]} is {bar[column]:g}, a bad tick beside the close of {bar[CLOSE]:g}"
                mends[rows[position]] = f"{cause}. Used the open or the close"
                bar[column] = {OPEN: bar[CLOSE], HIGH: bar[[OPEN, CLOSE]].max(), LOW: bar[[OPEN, CLOSE]].min()}[column]
        return mends

    def breaks_within_days(self) -> dict[int, str]:
        """The days on which the price changes its scale, as between pounds and pence. By position."""
        jumps = (jump for jump in self._jumps if abs(self._move[jump]) > IMPOSSIBLE and not self._is_overnight[jump])
        return {self._day(jump): f"its price {self._describe(jump)} within the day (--trust-prices)" for jump in jumps}

    def splits(self, unusable: Collection[int]) -> dict[int, str]:
        """The days that open as after a split, against the last usable day. All are given by position.

        A split leaves the money traded about the same, so the number of shares moves against the price.
        """
        if unusable:
            self._measure(skipped=unusable)
        reason = "its price {} overnight, as after a split (--column factor=NAME, --trust-prices)"
        jumps = (jump for jump in self._jumps if self._is_overnight[jump] and self._is_split(jump))
        return {self._day(jump): reason.format(self._describe(jump)) for jump in jumps}

    def _is_split(self, jump: int) -> bool:
        """Whether an overnight jump comes with the money of a usual day, or of an ordinary yesterday."""
        move = self._move[jump]
        *earlier, today = self._money(self._day(jump))
        if not earlier:
            return bool(abs(move) > IMPOSSIBLE)
        usual, yesterday = np.median(earlier), earlier[-1]
        if abs(move) > NEW_UNIT and abs(today - usual - move) < math.log(3):
            return True
        # The share of the price's move that the number of shares must undo, and how far the money may be off.
        if abs(move) > HUGE or abs(move + math.log(3 / 2)) < 0.02:
            undone, tolerance = 0.2, max(math.log(2), 0.6 * abs(move))
        elif move < -SMALLEST_SPLIT:
            undone, tolerance = 0.5, math.log(1.4)
        else:
            return False
        money = today - np.array([usual, yesterday])
        like_usual, like_yesterday = (np.abs(money) < tolerance) & (money / move < 1 - undone)
        if yesterday - usual > math.log(3):  # The first day of a rally or a crash is no measure for the second.
            return bool(like_usual and money[1] / move < 1)
        return bool(like_usual or like_yesterday)

    def _money(self, day: int) -> np.ndarray:
        """The logarithm of the money traded on a day and on those before it, last of all that day's.

        Each counts up to that day's latest bar, so that a day that is under way is judged fairly.
        """
        stop = np.flatnonzero(~np.isnan(self._grid[day, :, CLOSE]))[-1] + 1
        bars = self._grid[max(day - USUAL_DAYS, 0) : day + 1, :stop].astype(np.float64)
        money = np.nansum(bars[:, :, CLOSE] * bars[:, :, VOLUME], axis=1)
        return np.log(money[money > 0]) if money[-1] else np.zeros(1)

    def _day(self, position: int) -> int:
        """The position of the day in which a move lies."""
        return int(self._rows[position] // self._width)

    def _describe(self, jump: int) -> str:
        before, after = self._bars[self._rows[[jump - 1, jump]], CLOSE]
        return f"goes from {before:g} to {after:g}"
