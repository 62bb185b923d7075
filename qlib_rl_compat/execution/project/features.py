"""What the policy sees. A bar's features depend only on that bar and on the previous trading day."""

from __future__ import annotations

import numpy as np

from qlib_rl_compat.execution.market.reading.bars import CLOSE, FIELDS, VOLUME

TODAY = [f"${name}" for name in FIELDS]
YESTERDAY = [f"${name}_1" for name in FIELDS]
LEAST_VOLATILITY = 0.001
LARGEST_MOVE = 10.0  # volatilities; keeps an unadjusted split from swamping the network


def features(today: np.ndarray, yesterday: np.ndarray) -> np.ndarray:
    """From two arrays shaped (day, bar, field), one with the columns TODAY and YESTERDAY.

    Prices are log distances from yesterday's close, in units of yesterday's realised volatility.
    Volumes are log(1 + volume / yesterday's mean).
    """
    closes = np.log(yesterday[:, :, CLOSE], dtype=np.float64)
    anchor = closes[:, -1:]
    volatility = np.maximum(np.linalg.norm(np.diff(closes), axis=1), LEAST_VOLATILITY)[:, None]
    usual_volume = yesterday[:, :, VOLUME].mean(axis=1, dtype=np.float64)[:, None]
    result = np.empty((*today.shape[:2], 2, len(FIELDS)), np.float32)
    for side, bars in enumerate((today, yesterday)):
        for price in range(VOLUME):
            moves = (np.log(bars[:, :, price], dtype=np.float64) - anchor) / volatility
            result[:, :, side, price] = moves.clip(-LARGEST_MOVE, LARGEST_MOVE)
        result[:, :, side, VOLUME] = np.log1p(bars[:, :, VOLUME] / usual_volume)
    return result.reshape(*today.shape[:2], -1)
