"""How a step's amount is split over its bars."""

from __future__ import annotations

import numpy as np

from qlib_rl_compat.engine.arrays import Array, library_of

_NEARLY_A_LOT = 1e-9  # what float arithmetic takes off a whole number of lots


def fills(wanted: Array, position: Array, caps: Array, closing: Array) -> Array:
    """What each bar fills of what is `wanted` in it. The order's last bar, `closing`, also tries all that is left."""
    library = library_of(caps)
    dealt = library.minimum(wanted, caps)
    rest = position - dealt.sum(1)
    filled: Array = library.minimum(library.where(closing, dealt + rest[:, None], dealt), caps)
    return filled


def whole_lots(shares: np.ndarray, lot_size: int) -> np.ndarray:
    """Rounded down."""
    return np.asarray(np.floor(shares / lot_size + _NEARLY_A_LOT) * lot_size)


def in_lots(amount: np.ndarray, position: np.ndarray, bars: int, lot_size: int) -> np.ndarray:
    """The amount to the nearest lot, spread over the bars as evenly as whole lots allow."""
    lots = np.minimum(np.round(amount / lot_size), whole_lots(position, lot_size) / lot_size)
    so_far = np.floor(lots[:, None] * np.arange(bars + 1) / bars + 0.5)
    return np.asarray(np.diff(so_far) * lot_size)
