"""Synthetic bars with a pattern that a policy can learn."""

from __future__ import annotations

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.bars import FIELDS, Bars
from qlib_rl_compat.execution.market.clock import DAY_SECONDS

SYMBOLS, DAYS = 8, 160
BAR_STARTS = np.concatenate([np.arange(570, 690, 5), np.arange(780, 900, 5)])
OPENING_GAP, GAP_HALF_LIFE, NOISE = 0.008, 16, 0.0006


def sample_bars(seed: int) -> Bars:
    """Each day opens away from yesterday's close and drifts back, under a random walk.

    So it pays to buy early after a gap down and late after a gap up, which no fixed schedule can do.
    """
    random = np.random.RandomState(seed)  # unlike Generator, its streams are frozen across NumPy releases
    shape = SYMBOLS, DAYS, len(BAR_STARTS)
    gap = random.normal(0, OPENING_GAP, (SYMBOLS, DAYS, 1))
    fading = 0.5 ** (np.arange(len(BAR_STARTS) + 1) / GAP_HALF_LIFE)
    moves = random.normal(0, NOISE, shape) + gap * np.diff(fading)
    jumps = gap * (np.arange(len(BAR_STARTS)) == 0)
    log_close = (moves + jumps).reshape(SYMBOLS, -1).cumsum(axis=1).reshape(shape)
    close = random.uniform(20, 120, (SYMBOLS, 1, 1)) * np.exp(log_close)
    opening = close * np.exp(-moves)
    high = np.maximum(opening, close) * (1 + random.exponential(NOISE / 3, shape))
    low = np.minimum(opening, close) * (1 - random.exponential(NOISE / 3, shape))
    busy_open_and_close = 1.5 + np.cos(np.linspace(0, 2 * np.pi, len(BAR_STARTS)))
    volume = 100 * np.ceil(random.gamma(6, 50, shape) * busy_open_and_close)
    values = np.stack([opening, high, low, close, volume], axis=-1).round(2)

    days = np.busday_offset(np.array("2024-01-01", "datetime64[D]"), np.arange(DAYS)).astype(np.int64)
    stamps = (days[:, None] * DAY_SECONDS + BAR_STARTS * 60).ravel()
    return Bars(
        symbols=[f"SYN{number + 1}" for number in range(SYMBOLS)],
        symbol=np.repeat(np.arange(SYMBOLS), len(stamps)),
        stamp=np.tile(stamps, SYMBOLS),
        values=values.reshape(-1, 5).astype(np.float32),
    )


def as_csv(bars: Bars) -> str:
    """The sample as a file that `prepare` reads back to the same bars."""
    keys = {"symbol": np.array(bars.symbols)[bars.symbol], "datetime": bars.stamp.astype("datetime64[s]")}
    table = pd.DataFrame({**keys, **dict(zip(FIELDS, bars.values.T))}).astype({"volume": int})
    return str(table.to_csv(index=False)).replace("\r\n", "\n")
