"""A CSV of orders is read as written."""

from __future__ import annotations

from pathlib import Path
from typing import Callable

import pandas as pd
from qlib.rl.contrib import utils as upstream

from qlib_rl_compat.patches._changes import wrap


def order_symbols() -> None:
    def read_order_file(original: Callable[..., pd.DataFrame], order_file: Path | pd.DataFrame) -> pd.DataFrame:
        orders = original(order_file)
        if not isinstance(order_file, pd.DataFrame) and Path(order_file).suffix == ".csv" and "instrument" in orders:
            # Otherwise 000001 is the number 1, and NA is missing.
            symbols = pd.read_csv(order_file, usecols=["instrument"], dtype=str, keep_default_na=False)
            orders["instrument"] = symbols["instrument"]
        return orders

    wrap(upstream, "read_order_file", read_order_file)
