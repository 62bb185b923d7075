"""Bars with nothing to predict in their prices, and a U-shaped volume curve."""

import numpy as np
import pandas as pd

MINUTES = np.r_[570:690:5, 780:900:5]


def random_walk(seed, symbols=8, days=160, minutes=MINUTES):
    """A daily volatility of 2%. The first and last bars have 7 times the volume of those at noon."""
    random, shape = np.random.RandomState(seed), (symbols, days * len(minutes))
    close = 50 * np.exp(random.normal(0, 0.02 / len(minutes) ** 0.5, shape).cumsum(axis=1))
    curve = np.tile(1 + 6 * np.linspace(-1, 1, len(minutes)) ** 2, days)
    volume = (curve * random.lognormal(10, 0.4, shape)).round()
    stamps = (pd.bdate_range("2024-01-01", periods=days).values[:, None] + np.array(minutes, "m8[m]")).ravel()
    index = pd.MultiIndex.from_product([[f"S{n}" for n in range(symbols)], stamps], names=["symbol", "datetime"])
    prices = dict.fromkeys(("open", "high", "low", "close"), close.ravel())
    return pd.DataFrame({**prices, "volume": volume.ravel()}, index).reset_index()
