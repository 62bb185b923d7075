"""An order's day as the policy sees it: the bars that are known, and a forecast for the rest."""

from __future__ import annotations

import dataclasses

import numpy as np

from qlib_rl_compat.engine.history import forecast_volume
from qlib_rl_compat.execution.market.bars import CLOSE, HIGH, LOW, VOLUME
from qlib_rl_compat.execution.market.days import Stock
from qlib_rl_compat.execution.market.trading_day import TradingDay
from qlib_rl_compat.execution.project.qlib_data import Quotes

_PRICE, _VOLUME = range(2)  # the columns of Quotes


@dataclasses.dataclass(frozen=True)
class OrderDay:
    """One symbol's bars of today, with the days before it."""

    stock: Stock
    """Its last two days are yesterday and today."""
    history: Quotes
    """The whole days before today."""
    trading_day: TradingDay
    forecast_bars: int = 0
    """How many of today's last bars are a forecast."""

    def quotes(self) -> Quotes:
        """The earlier days and today."""
        quotes = Quotes.of(self.stock).over(self.history)
        # Only today's bars tell whether a jump at yesterday's close was a bad tick.
        quotes.values[quotes.days == self.stock.days[-2], :, _PRICE] = self.stock.values[-2, :, CLOSE]
        return quotes

    def with_forecast(self, unseen: np.ndarray) -> OrderDay:
        """A copy with a forecast for the `unseen` share of each bar, which is shaped (yesterday and today, bar).

        Such a bar has the last price, the usual range, and the volume that the earlier days and bars suggest.
        """
        values, history = self.stock.values.copy(), self.history
        yesterday, today = values[-2:]
        if unseen[0].any():
            is_yesterday = history.days == self.stock.days[-2]
            _fill(yesterday, unseen[0], history.values[~is_yesterday, :, _VOLUME], yesterday)
            history = Quotes(history.days, history.values.copy())
            history.values[is_yesterday, :, _VOLUME] = yesterday[:, VOLUME]
        # A new symbol's only earlier day may have been a short one, which is no part of its history.
        volumes = history.values[:, :, _VOLUME] if len(history.days) else yesterday[None, :, VOLUME]
        _fill(today, unseen[1], volumes, yesterday)
        forecast_bars = int(np.maximum.accumulate(unseen[1] == 1).sum())
        return OrderDay(dataclasses.replace(self.stock, values=values), history, self.trading_day, forecast_bars)

    def agrees_with(self, other: OrderDay, tick: int) -> bool:
        """Whether both have the same bars for yesterday, and for today before the bar `tick`."""
        own, others = self.stock.values, other.stock.values
        same_yesterday = np.array_equal(own[-2], others[-2], equal_nan=True)
        return same_yesterday and np.array_equal(own[-1, :tick], others[-1, :tick], equal_nan=True)


def _fill(bars: np.ndarray, unseen: np.ndarray, earlier_volumes: np.ndarray, yesterday: np.ndarray) -> None:
    """Add the forecast to one day's `bars`, in which what is unseen has the last price and no volume."""
    if not unseen.any():
        return
    seen = int((unseen > 0).argmax())
    bars[:, VOLUME] += unseen * forecast_volume(earlier_volumes, bars[:, VOLUME], seen)
    is_forecast = unseen == 1
    for extreme in (HIGH, LOW):
        usual_ratio = np.mean(yesterday[:, extreme] / yesterday[:, CLOSE])
        bars[is_forecast, extreme] = usual_ratio * bars[is_forecast, CLOSE]
