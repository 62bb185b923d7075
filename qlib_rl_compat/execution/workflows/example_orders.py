"""The order files of Qlib's ``examples/rl_order_execution``, whose own scripts fail on current releases.

The constants and the sequence of random numbers are those of the example, so that the orders are the same.
"""

from __future__ import annotations

import functools
import pickle
from pathlib import Path
from typing import Callable

import numpy as np
import pandas as pd

from qlib_rl_compat import files
from qlib_rl_compat.execution.market.errors import InputError, counted, some

_SEED = 1234
_MOST_STOCKS = 100
_BARS = 47  # a day of five-minute bars, less the last
_LOG_SHARE = (-3.28, 1.14)  # mean and deviation of an order's log size, against a bar's mean volume
_SMALLEST_VOLUME = 1e-5
_TRAIN_END, _VALID_END = "2021-06-30", "2021-09-30"
_LEFTOVER = "tmp_dataset"  # gen_pickle_data.py leaves it among the stocks
_CLOSE, _VOLUME = "$close0", "$volume0"


def write_example_orders(data: Path) -> str:
    """Write ``data/orders`` from the prices in ``data/pickle/backtest``, and return a summary."""
    source, target = data / "pickle" / "backtest", data / "orders"
    names = [name[: -len(".pkl")] for name in sorted(file.name for file in source.glob("*.pkl"))]
    stocks = [name for name in names if name != _LEFTOVER]
    if not stocks:
        raise InputError(f"{source} holds no stocks. Run scripts/gen_pickle_data.py first, in the example's folder.")

    read = functools.lru_cache(maxsize=None)(lambda stock: _daily_means(source / f"{stock}.pkl"))
    # The leftover takes part in the script's shuffle. Where the script would fail on it, it is as if deleted.
    orders, unfit = _draw(names, read) or _draw(stocks, read) or ({}, [])
    left_out = f"Left out for no bars, a missing value or a bar without volume: {some(unfit)}." if unfit else ""
    if not orders:
        raise InputError(f"No stock in {source} can have orders. {left_out}")

    periods = _by_period(orders)
    tables = {
        target / name / f"{stock}.pkl.target": table for name in periods for stock, table in periods[name].items()
    }
    stale = [file for name in periods for file in (target / name).glob("*") if file not in tables]
    if stale:
        raise InputError(f"Qlib would also read {some(stale)}, which this data does not give. Move {target} first.")
    for name in ("valid", "test"):
        tables[target / f"{name}_orders.pkl"] = pd.concat(periods[name].values()).drop(columns=_CLOSE)
    for file, table in tables.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        files.write_bytes(file, pickle.dumps(table, protocol=4))

    counts = ", ".join(f"{sum(map(len, periods[name].values())):,} {name}" for name in ("train", "valid", "test"))
    return f"Wrote orders for {counted(len(orders), 'stock')} to {target}: {counts}. {left_out}".strip()


def _daily_means(file: Path) -> pd.DataFrame | None:
    """None for a stock that the example leaves out."""
    try:
        bars = pd.read_pickle(file).handler.fetch(level=None).reset_index()
        volumes = bars[[_CLOSE, _VOLUME]][_VOLUME]
    except (AttributeError, KeyError, EOFError, ImportError, TypeError, pickle.UnpicklingError) as error:
        raise InputError(
            f"{file} is not a data set with {_CLOSE} and {_VOLUME} that this pandas can read ({error}). "
            "Delete it and run scripts/gen_pickle_data.py again."
        ) from error
    if bars.empty or bars.isna().any(axis=None) or volumes.min() < _SMALLEST_VOLUME:
        return None
    bars["date"] = bars.pop("datetime").dt.normalize().astype("datetime64[ns]")
    return _first_bars_mean(bars.set_index(["date", "instrument"]))


def _first_bars_mean(bars: pd.DataFrame) -> pd.DataFrame:
    """Summed as pandas did before 3.1, in float32 with Kahan's correction, so that every release gives one result."""
    days = bars.groupby(level=["date", "instrument"])
    day, position, values = days.ngroup().to_numpy(), days.cumcount().to_numpy(), bars.to_numpy()
    total, lost, count = np.zeros((3, days.ngroups, values.shape[1]), values.dtype)
    for bar in range(_BARS):
        rows = day[position == bar]
        term = values[position == bar] - lost[rows]
        larger = total[rows] + term
        lost[rows], total[rows] = larger - total[rows] - term, larger
        count[rows] += 1
    return pd.DataFrame(total / count, days.size().index, bars.columns)


def _draw(
    names: list[str], read: Callable[[str], pd.DataFrame | None]
) -> tuple[dict[str, pd.DataFrame], list[str]] | None:
    """Each chosen stock's orders, and the stocks passed over. None if the leftover's turn comes."""
    random = np.random.RandomState(_SEED)
    orders, unfit = {}, []
    for position in random.permutation(len(names)):
        stock = names[position]
        if stock == _LEFTOVER:
            return None
        means = read(stock)
        if means is None:
            unfit.append(stock)
            continue
        amounts = means[_VOLUME] * random.lognormal(*_LOG_SHARE)
        orders[stock] = means.drop(columns=_VOLUME).assign(amount=amounts, order_type=0)
        if len(orders) == _MOST_STOCKS:
            break
    return orders, unfit


def _by_period(orders: dict[str, pd.DataFrame]) -> dict[str, dict[str, pd.DataFrame]]:
    periods: dict[str, dict[str, pd.DataFrame]] = {"train": {}, "valid": {}, "test": {}, "all": orders}
    for stock, table in sorted(orders.items()):
        days = table.index.get_level_values("date")
        names = np.select([days <= _TRAIN_END, days <= _VALID_END], ["train", "valid"], "test")
        for name in set(names.tolist()):
            periods[name][stock] = table[names == name]
    for name, tables in periods.items():
        if not tables:
            raise InputError(
                f"The data has no {name} days. Qlib's example trains up to {_TRAIN_END}, validates up to {_VALID_END} "
                "and tests after that. For other dates, use `qlib-rl-compat prepare`."
            )
    return periods
