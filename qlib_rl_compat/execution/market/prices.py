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
LONGEST_BAD_TICK = 3  # bars with trades


class Prices:
    """One symbol's bars, shaped (day, bar, column) with NaN in the gaps. `factor` is Qlib's, for each bar."""

    def __init__(self, grid: np.ndarray, factor: np.ndarray) -> None:
        self._grid, self._width = grid, grid.shape[1]
        self._bars, self._factor = grid.reshape(-1, grid.shape[2]), factor.ravel()
        self._measure()

    def _measure(self, skipped: Collection[int] = ()) -> None:
        """Find the moves from each close to the next, and which of them are jumps."""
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
        """An open, high or low far outside the way from the previous close to the bar's own."""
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

        News moves a price too, but far more money trades on it.
        """
        if unusable:
            self._measure(skipped=unusable)
        found = {}
        for jump in (jump for jump in self._jumps if self._is_overnight[jump]):
            fall = -self._move[jump]
            money = self._money_against_yesterday(jump)
            is_usual_split = abs(fall) > HUGE or abs(fall - math.log(3 / 2)) < 0.02
            # A smaller split shows in that more shares trade, for about the same money.
            is_small_split = fall > math.log(1.24) and math.exp(-fall / 2) < money < 1.4
            if abs(fall) > IMPOSSIBLE or (is_usual_split and money < 3) or is_small_split:
                found[self._day(jump)] = (
                    f"its price {self._describe(jump)} overnight, as after a split (--column factor=NAME, "
                    "--trust-prices)"
                )
        return found

    def _money_against_yesterday(self, jump: int) -> float:
        """Up to the day's latest bar, so that a day that is under way is judged fairly."""
        days = self._grid[[self._day(jump - 1), self._day(jump)]]
        stop = np.flatnonzero(~np.isnan(days[1, :, CLOSE]))[-1] + 1
        yesterday, today = np.nansum(days[:, :stop, CLOSE] * days[:, :stop, VOLUME].astype(np.float64), axis=1)
        return float(today / yesterday) if yesterday else math.inf

    def _day(self, position: int) -> int:
        return int(self._rows[position] // self._width)

    def _describe(self, jump: int) -> str:
        before, after = self._bars[self._rows[[jump - 1, jump]], CLOSE]
        return f"goes from {before:g} to {after:g}"
