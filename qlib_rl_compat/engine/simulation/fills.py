"""How a step's amount is split over its bars, and rounded to lots."""

from __future__ import annotations

import numbers
from typing import Mapping, Union

import numpy as np

from qlib_rl_compat.engine.arrays import Array, library_of

LotSize = Union[int, Mapping[str, int]]
"""The shares in a lot: of every symbol, or by symbol."""
OTHER_SYMBOLS = "default"
"""The key of a `LotSize` for the symbols that it does not name."""
_NEARLY_A_LOT = 1e-9  # what float arithmetic takes off a whole number of lots


def fills(wanted: Array, position: Array, caps: Array, closing: Array) -> Array:
    """The shares that each bar of a step fills, shaped (order, bar).

    Args:
        wanted: The shares asked for in each bar.
        position: What each order has left before the step.
        caps: The most that each bar can fill.
        closing: Marks the last bar of an order's window. As in Qlib, that bar also tries to fill all that is left.
    """
    library = library_of(caps)
    dealt = library.minimum(wanted, caps)
    rest = position - dealt.sum(1)
    filled: Array = library.minimum(library.where(closing, dealt + rest[:, None], dealt), caps)
    return filled


def check_lot(name: str, shares: object) -> None:
    """Raise ValueError unless the setting `name` is a whole number above 0."""
    if isinstance(shares, bool) or not isinstance(shares, numbers.Integral) or int(shares) <= 0:
        raise ValueError(f"{name} is {shares!r}, but must be a whole number above 0.")


def check_lot_size(lot_size: object) -> None:
    """Raise ValueError unless this is a `LotSize`."""
    if not isinstance(lot_size, Mapping):
        check_lot("lot_size", lot_size)
        return
    if not lot_size or not all(isinstance(symbol, str) for symbol in lot_size):
        raise ValueError("lot_size must be a number or a mapping of symbols. Put a symbol like 000001 in quotes.")
    for symbol, shares in lot_size.items():
        check_lot(f"lot_size.{symbol}", shares)


def lot_sizes(lot_size: LotSize, symbols: np.ndarray) -> np.ndarray:
    """The shares in a lot of each symbol. Raises ValueError for a symbol that has no lot size."""
    if not isinstance(lot_size, Mapping):
        return np.full(len(symbols), lot_size)
    for symbol in symbols:
        if symbol not in lot_size and OTHER_SYMBOLS not in lot_size:
            raise ValueError(f"lot_size has no entry for {symbol}. Add one, or one named {OTHER_SYMBOLS}.")
    return np.array([lot_size[symbol if symbol in lot_size else OTHER_SYMBOLS] for symbol in symbols])


def whole_lots(shares: np.ndarray, lot_size: np.ndarray | int) -> np.ndarray:
    """The shares, rounded down to whole lots."""
    return np.asarray(np.floor(shares / lot_size + _NEARLY_A_LOT) * lot_size)


def in_lots(amount: np.ndarray, position: np.ndarray, bars: int, lot_size: np.ndarray | int) -> np.ndarray:
    """Each amount to the nearest lot within the position, spread evenly over `bars` bars. Shaped (order, bar)."""
    lots = np.minimum(np.round(amount / lot_size), whole_lots(position, lot_size) / lot_size)
    lots_so_far = np.floor(lots[:, None] * np.arange(bars + 1) / bars + 0.5)
    return np.asarray(np.diff(lots_so_far) * np.reshape(lot_size, (-1, 1)))
