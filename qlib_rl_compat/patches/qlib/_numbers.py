"""NumPy 1's arithmetic on single numbers: a float32 that met a Python number became a float64.

NumPy 2 stays in float32, whose rounding is larger than Qlib's tolerances. Widening each such number where it
enters gives NumPy 1's results.
"""

from __future__ import annotations

from typing import Any, Callable

import numpy as np


def widen(number: object) -> Any:
    """A single float32 or float16 as a float64. Anything else as it is."""
    if isinstance(number, (np.floating, np.ndarray)) and number.ndim == 0 and number.dtype in (np.float32, np.float16):
        return np.float64(number)
    return number


def widen_within(value: object) -> object:
    """`widen`, also for the values of dicts. A dict that has nothing to widen is not copied."""
    if not isinstance(value, dict):
        return widen(value)
    wide = {key: widen_within(item) for key, item in value.items()}
    return value if all(wide[key] is item for key, item in value.items()) else wide


def with_wide_arguments(original: Callable[..., object], *args: object, **kwargs: object) -> object:
    """A wrapper for a function that does arithmetic on its arguments."""
    return original(*map(widen_within, args), **{name: widen_within(value) for name, value in kwargs.items()})
