"""What the policy sees. A bar's features depend only on that bar, the previous trading day and the training scale."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

import numpy as np

from qlib_rl_compat.execution.market.bars import CLOSE, FIELDS, VOLUME
from qlib_rl_compat.execution.market.days import Stock
from qlib_rl_compat.execution.market.errors import InputError

LEAST_PRICE_SCALE = 0.001  # stands for yesterday's volatility if the price hardly moved
LARGEST_MOVE = 10.0  # volatilities or standard deviations; keeps an unadjusted split from swamping the network


@dataclass(frozen=True)
class Scale:
    """A user's signal, with its mean and standard deviation on the training days."""

    name: str
    mean: float
    std: float


def columns(scales: Sequence[Scale]) -> tuple[list[str], list[str]]:
    """The names of today's features, and of yesterday's."""
    today = [*(f"${name}" for name in FIELDS), *(f"$signal_{scale.name}" for scale in scales)]
    return today, [*(f"${name}_1" for name in FIELDS), *(f"$signal1_{scale.name}" for scale in scales)]


def fit_scales(stocks: list[Stock], signals: Sequence[str], last_day: int) -> list[Scale]:
    """The scale of each signal, over all symbols and the days up to `last_day`."""
    scales = []
    for column, name in enumerate(signals, len(FIELDS)):
        values = np.concatenate([stock.values[stock.days <= last_day, :, column].ravel() for stock in stocks])
        values = values[~np.isnan(values)]
        if not len(values) or values.min() == values.max():
            raise InputError(
                f"--feature {name}: it is empty or constant on the training days, so it can teach nothing."
            )
        scales.append(Scale(name, float(values.mean(dtype=np.float64)), float(values.std(dtype=np.float64))))
    return scales


def features(today: np.ndarray, yesterday: np.ndarray, scales: Sequence[Scale] = ()) -> np.ndarray:
    """From two arrays shaped (day, bar, column), one with both lists of `columns`.

    Prices are log distances from yesterday's close, in units of yesterday's realised volatility.
    Volumes are log(1 + volume / yesterday's mean). Signals are standardised, and 0 before their first value.
    """
    closes = np.log(yesterday[:, :, CLOSE], dtype=np.float64)
    anchor = closes[:, -1:]
    volatility = np.maximum(np.linalg.norm(np.diff(closes), axis=1), LEAST_PRICE_SCALE)[:, None]
    usual_volume = yesterday[:, :, VOLUME].mean(axis=1, dtype=np.float64)[:, None]
    result = np.empty((*today.shape[:2], 2, len(FIELDS) + len(scales)), np.float32)
    for side, bars in enumerate((today, yesterday)):
        for price in range(VOLUME):
            moves = (np.log(bars[:, :, price], dtype=np.float64) - anchor) / volatility
            result[:, :, side, price] = moves.clip(-LARGEST_MOVE, LARGEST_MOVE)
        result[:, :, side, VOLUME] = np.log1p(bars[:, :, VOLUME] / usual_volume)
        for column, scale in enumerate(scales, len(FIELDS)):
            scores = (bars[:, :, column].astype(np.float64) - scale.mean) / scale.std
            result[:, :, side, column] = np.nan_to_num(scores).clip(-LARGEST_MOVE, LARGEST_MOVE)
    return result.reshape(*today.shape[:2], -1)
