"""`init_qlib` tells Qlib that all data is China's. This finds data that is not.

A program that calls ``qlib.init`` itself has chosen its region, and gets stock Qlib's results.
"""

from __future__ import annotations

import numpy as np
import pandas as pd
from qlib.config import C
from qlib.utils.time import get_min_cal

_AUCTION_MINUTES = 5
_providers: list[object] = [None]


def note_init_qlib() -> None:
    """Call when `init_qlib` has set Qlib up."""
    _providers[0] = C["provider_uri"]


def was_set_up_by_init_qlib() -> bool:
    """``qlib.init`` makes a new ``provider_uri`` each time."""
    return C["provider_uri"] is _providers[0]


def has_other_hours(stamps: pd.DatetimeIndex) -> bool:
    """Whether, under `init_qlib`, most days open later than China's market or have several bars outside its hours."""
    if not (was_set_up_by_init_qlib() and len(stamps)):
        return False
    session = np.array([time.hour * 60 + time.minute for time in get_min_cal(C.min_data_shift, "cn")])
    # A bar may be stamped at either end, and the opening auction comes first.
    allowed = np.concatenate([session, session + 1, session[0] - np.arange(_AUCTION_MINUTES + 1)])
    minutes, days = np.unique(np.asarray(stamps.hour * 60 + stamps.minute), return_counts=True)
    usual = minutes[2 * days > days.max()]
    bar = np.diff(usual).min() if len(usual) > 1 else 0
    return bool(usual[0] > session[0] + bar or np.isin(usual, allowed, invert=True).sum() > 1)
