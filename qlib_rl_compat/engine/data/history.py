"""A stock's volatility, usual volume curve and volume forecast, from what was known at each moment.

A tick is the moment at which a bar starts, so a day of n bars has n + 1 ticks. A bar's surprise is the log of its
volume, less the log that was forecast before the day.
"""

from __future__ import annotations

import functools

import numpy as np

from qlib_rl_compat.engine.arrays import divided

VOLATILITY_DAYS = 20
UNKNOWN_VOLATILITY = 0.02  # of a stock's first day
LEAST_VOLATILITY = 0.001
CURVE_DAYS = 60
LEVEL_DAYS = (5, 1, 20)
"""The mean log volume over the first of these spans is a day's forecast level. The other two are compared with it."""
VOLUME_FLOOR = 0.04
"""As a share of the usual bar's volume. Below it, the volume limit and not the volume decides what a bar costs."""
FORECAST_EXPONENT = 0.6
"""The impact exponent that forecasts assume, whatever the costs have. How far to follow them is learnt or tuned."""
DECAY_TIMES = (0.002, 0.04, 0.15, np.inf)
"""Of the exponential means over today's bars, in days. The first keeps only the latest bar, and the last keeps all."""
LARGEST_SURPRISE = 4.0
CARRIED_OVER = 0.3
"""The share of a day's surprise in volume, and of that at its end, that shows again at the next open."""


def volatilities(price: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Each day's volatility, from the bar-to-bar returns within the days before it.

    `price` is one stock's bars in time order, and `starts` has the position of each day's first bar.
    """
    (known,) = np.nonzero((price > 0) & (price < np.inf))
    day = np.searchsorted(starts, known, side="right") - 1
    returns = np.diff(np.log(price[known], dtype=np.float64))
    squares = returns**2 * (np.diff(day) == 0)  # without the overnight returns
    total = np.append(0.0, np.bincount(day[1:], squares, len(starts)).cumsum())
    today = np.arange(len(starts))
    days = np.minimum(today, VOLATILITY_DAYS)
    measured = np.sqrt((total[today] - total[today - days]) / np.maximum(days, 1))
    return np.where(days > 0, np.maximum(measured, LEAST_VOLATILITY), UNKNOWN_VOLATILITY)


def _mean_before(values: np.ndarray, days: int) -> np.ndarray:
    """For each row, the mean of up to `days` rows before it. The first row gets 0."""
    total = np.concatenate([np.zeros_like(values[:1]), values.cumsum(axis=0)])
    today = np.arange(len(values))
    count = np.minimum(today, days)
    sums = total[today] - total[today - count]
    return np.asarray((sums.T / np.maximum(count, 1)).T)


def _from_start(values: np.ndarray) -> np.ndarray:
    """From values shaped (day, bar), the sum over the bars before each tick, shaped (day, tick)."""
    return np.pad(values.cumsum(axis=1), [(0, 0), (1, 0)])


@functools.lru_cache(maxsize=4)
def _decay_weights(width: int) -> np.ndarray:
    """Shaped (decay time, bar, tick): the weights of an exponential mean of the bars that have ended by each tick."""
    age = (np.arange(width + 1) - 1 - np.arange(width)[:, None]) / width
    weights = np.array([np.exp(-np.maximum(age, 0) / decay) * (age >= 0) for decay in DECAY_TIMES])
    return divided(weights, weights.sum(axis=1, keepdims=True))


def _recent(values: np.ndarray) -> np.ndarray:
    """From values shaped (day, bar), the exponential means before each tick, shaped (day, tick, decay time)."""
    return np.ascontiguousarray(np.moveaxis(values @ _decay_weights(values.shape[1]), 0, 2), np.float32)


def step_weights(illiquidity: np.ndarray, bars_per_step: int) -> np.ndarray:
    """The weight of each bar that makes the expected impact least, when a step is split evenly over its bars.

    `illiquidity` is the expectation of ``volume ** -FORECAST_EXPONENT``, shaped (day, bar).
    """
    starts = np.arange(0, illiquidity.shape[1], bars_per_step)
    lengths = np.diff(starts, append=illiquidity.shape[1])
    of_steps = np.add.reduceat(illiquidity, starts, axis=1) / lengths
    return np.repeat(of_steps ** (-1 / FORECAST_EXPONENT), lengths, axis=1)


class StockHistory:
    """What is known of one stock at each moment. Arrays have a row for each day.

    A value for a tick uses no bar from that tick on, unless it says so.

    Args:
        price: The price of each of the stock's bars, in time order.
        volume: Their volumes.
        edges: The first bar of each day, and then the end of the last day.
        forecast_bars: How many of the last bars have not been seen. They repeat the last price, which says nothing
            about its moves.
    """

    def __init__(self, price: np.ndarray, volume: np.ndarray, edges: np.ndarray, forecast_bars: int = 0) -> None:
        self._price = price
        self._volume = volume
        self._edges = edges
        self._forecast_bars = forecast_bars
        self._cheapest: dict[int, np.ndarray] = {}

    def _by_day(self, values: np.ndarray) -> np.ndarray:
        """A value for each bar, shaped (day, bar). Short days are padded with 0, and a missing value is 0."""
        lengths = np.diff(self._edges)
        table = np.zeros((len(lengths), lengths.max()))
        table[np.arange(lengths.max()) < lengths[:, None]] = np.nan_to_num(values, posinf=0.0).clip(min=0)
        return table

    def _shares(self) -> np.ndarray:
        """Each bar's share of its day's volume."""
        volume = self._by_day(self._volume)
        return divided(volume, volume.sum(axis=1, keepdims=True))

    @functools.cached_property
    def volatility(self) -> np.ndarray:
        """The daily volatility over the days before each day, as a fraction."""
        return volatilities(self._price, self._edges[:-1])

    @functools.cached_property
    def usual_volume(self) -> np.ndarray:
        """The mean volume of the days before each day, and 0 for the first."""
        return _mean_before(self._by_day(self._volume).sum(axis=1), VOLATILITY_DAYS)

    @functools.cached_property
    def curve(self) -> np.ndarray:
        """The usual share of a day's volume that has traded by each tick. Without earlier days, bars weigh alike."""
        shares = _mean_before(self._shares(), CURVE_DAYS).clip(min=0)
        return _from_start(np.where(shares.any(axis=1, keepdims=True), shares, 1 / shares.shape[1]))

    def cheapest_curve(self, bars_per_step: int) -> np.ndarray:
        """Like `curve`, in any unit, for the schedule that would have had the least impact on the earlier days."""
        if bars_per_step not in self._cheapest:
            shares = self._shares()
            relative_volume = np.maximum(shares * shares.shape[1], VOLUME_FLOOR)
            illiquidity = _mean_before(relative_volume**-FORECAST_EXPONENT, CURVE_DAYS)
            illiquidity[0] = 1.0
            weights = step_weights(illiquidity, bars_per_step)
            self._cheapest[bars_per_step] = _from_start(weights).astype(np.float32)
        return self._cheapest[bars_per_step]

    @functools.cached_property
    def _log_volumes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`expected_log_volume`, `surprise`, and for each day three surprises of the days before it.

        Those are the level of yesterday and of the last 20 days against the expected one, and yesterday's last bars.
        """
        volume = self._by_day(self._volume)
        floor = VOLUME_FLOOR * np.maximum(volume.mean(axis=1, keepdims=True), 1e-9)
        logs = np.log(volume + floor)
        level = logs.mean(axis=1)
        expected_level, *other_levels = (_mean_before(level, days) for days in LEVEL_DAYS)
        usual_shape = _mean_before(logs - level[:, None], CURVE_DAYS)
        expected = usual_shape + expected_level[:, None]

        # This floor comes from the forecast, since the day's own mean is not known until it ends.
        surprise = np.log(volume + VOLUME_FLOOR * np.exp(expected_level)[:, None]) - expected
        surprise[0] = 0.0
        last_bars = max(surprise.shape[1] // 6, 1)
        yesterdays_end = _mean_before(surprise[:, -last_bars:].mean(axis=1), 1)
        earlier = np.column_stack([*(other - expected_level for other in other_levels), yesterdays_end])
        surprise, earlier = (each.clip(-LARGEST_SURPRISE, LARGEST_SURPRISE) for each in (surprise, earlier))
        return expected.astype(np.float32), surprise.astype(np.float32), earlier.astype(np.float32)

    @property
    def expected_log_volume(self) -> np.ndarray:
        """The log of each bar's volume, as forecast before the day."""
        return self._log_volumes[0]

    @functools.cached_property
    def volume_so_far(self) -> np.ndarray:
        """What has traded up to each tick."""
        return _from_start(self._by_day(self._volume)).astype(np.float32)

    @functools.cached_property
    def expected_so_far(self) -> np.ndarray:
        """The forecast volume, summed up to each tick."""
        return _from_start(np.exp(self.expected_log_volume))

    @property
    def surprise(self) -> np.ndarray:
        """By how much each bar's log volume exceeded its forecast. This is by bar, and covers the whole day."""
        return self._log_volumes[1]

    @functools.cached_property
    def volume_signals(self) -> np.ndarray:
        """Shaped (day, tick, 7): three surprises of earlier days, and today's so far at each of DECAY_TIMES."""
        _, surprise, earlier = self._log_volumes
        today = _recent(surprise)
        return np.concatenate([np.repeat(earlier[:, None], today.shape[1], axis=1), today], axis=2)

    @functools.cached_property
    def price_signals(self) -> np.ndarray:
        """Shaped (day, tick, 6): the size of today's moves at the first two DECAY_TIMES, and their mean at all."""
        price = self._by_day(self._price)
        logs = np.log(np.where(price > 0, price, np.nan))
        usual_move = self.volatility[:, None] / price.shape[1] ** 0.5
        moves = np.nan_to_num(np.diff(logs, prepend=np.nan)) / usual_move
        sizes = np.log(0.1 + abs(moves))
        if self._forecast_bars:
            unseen = slice(-self._forecast_bars, None)
            sizes[-1, unseen] = _mean_before(sizes, CURVE_DAYS)[-1, unseen]
        return np.concatenate([_recent(sizes)[:, :, :2], _recent(moves)], axis=2)


def forecast_volume(earlier: np.ndarray, today: np.ndarray, seen: int) -> np.ndarray:
    """The likely volume of each of a day's bars: the usual one, scaled by how the bars so far compare with theirs.

    Args:
        earlier: The volumes of the days before, shaped (day, bar).
        today: The day's volumes, by bar.
        seen: How many of those are known. The others are not read.
    """
    if not len(earlier):
        return np.full(len(today), today[:seen].sum() / max(seen, 1))
    volume = np.concatenate([earlier.ravel(), today])
    history = StockHistory(np.ones_like(volume), volume, len(today) * np.arange(len(earlier) + 2))
    usual = history.expected_log_volume[-1].astype(float)
    yesterday, _, yesterdays_end, _, *recent = history.volume_signals[-1, seen]
    # Yesterday's surprise counts as one bar. The latest bar alone, which is the first decay time, foretells little.
    surprise = (CARRIED_OVER * (yesterday + yesterdays_end) + seen * np.mean(recent)) / (1 + seen)
    added_before_the_log = VOLUME_FLOOR * np.exp(usual.mean())
    return np.asarray(np.maximum(np.exp(usual + surprise) - added_before_the_log, 0.0))
