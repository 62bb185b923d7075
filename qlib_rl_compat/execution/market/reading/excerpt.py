"""The part of a DataFrame that one decision needs. Finding it is much quicker than reading all rows."""

from __future__ import annotations

import re
from typing import Callable

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.errors import some
from qlib_rl_compat.execution.market.reading.columns import Roles

ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:")


class OtherSymbolsError(LookupError):
    """The frame lacks the symbol. The message lists those that it has."""


def excerpt(
    frame: pd.DataFrame, roles: Roles, is_wanted: Callable[[str], bool], days: int | None
) -> tuple[pd.DataFrame, str | None]:
    """One symbol's rows, of the last `days` where those are plain to see, and how the frame spells the symbol."""
    found, spelling = roles.candidates([*map(str, frame.index.names), *map(str, frame.columns)]), None

    def cells(role: str) -> pd.Index:
        own = found[role][0] - frame.index.nlevels
        return frame.index.get_level_values(found[role][0]) if own < 0 else pd.Index(frame.iloc[:, own])

    if any(len(positions) > 1 for positions in found.values()):
        return frame, None
    if "symbol" in found:
        codes, names = pd.factorize(cells("symbol").to_numpy())
        wanted = [is_wanted(str(name)) for name in names]
        if not any(wanted):
            raise OtherSymbolsError(some(names) or "none")
        spelling, is_own = str(names[wanted.index(True)]), np.array([*wanted, False])[codes]
        frame = frame if is_own.all() else frame.take(np.flatnonzero(is_own))
    if days is None or "time" not in found or "date" in found or frame.empty:
        return frame, spelling
    times = cells("time")
    is_text = all(isinstance(cell, str) and ISO_DATE.match(cell) for cell in (times[0], times[-1]))
    if not ((is_text or times.dtype.kind == "M") and times.is_monotonic_increasing):
        return frame, spelling
    since = pd.Timestamp(times[-1][:10] if is_text else times[-1]) - pd.Timedelta(days + 1, "D")
    return frame.iloc[times.searchsorted(str(since.date()) if is_text else since) :], spelling
