"""One symbol's part of a DataFrame. Finding it is much quicker than reading all rows."""

from __future__ import annotations

from typing import Callable

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.errors import some
from qlib_rl_compat.execution.market.reading.columns import Roles


class OtherSymbolsError(LookupError):
    """The frame lacks the symbol. The message lists those that it has."""


def excerpt(frame: pd.DataFrame, roles: Roles, is_wanted: Callable[[str], bool]) -> tuple[pd.DataFrame, str | None]:
    """One symbol's rows, and how the frame spells the symbol."""
    found = roles.candidates([*map(str, frame.index.names), *map(str, frame.columns)])
    if len(found.get("symbol", ())) != 1:
        return frame, None
    (position,) = found["symbol"]
    column = position - frame.index.nlevels
    cells = frame.index.get_level_values(position) if column < 0 else frame.iloc[:, column]
    codes, names = pd.factorize(cells.to_numpy())
    wanted = [is_wanted(str(name)) for name in names]
    if not any(wanted):
        raise OtherSymbolsError(some(names) or "none")
    is_own = np.array([*wanted, False])[codes]
    return frame if is_own.all() else frame.take(np.flatnonzero(is_own)), str(names[wanted.index(True)])
