"""Generated orders, and the split of orders by date.

Orders are a frame with the `COLUMNS` of `market.orders`.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.bars import VOLUME
from qlib_rl_compat.execution.market.clock import date_text
from qlib_rl_compat.execution.market.days import Market
from qlib_rl_compat.execution.market.errors import InputError, counted
from qlib_rl_compat.execution.market.orders import BUY, COLUMNS, LARGEST_AMOUNT, SELL

SHARE_OF_VOLUME = 0.01
HELD_OUT_SHARE = 0.15
MOST_GENERATED = {"valid": 20_000, "test": 50_000}  # keeps a run on a very large market to minutes
UNSAMPLED = "unsampled.pkl"  # all generated orders, for walk-forward training; absent if none was left out


def generate(market: Market) -> pd.DataFrame:
    """A buy and a sell for each symbol and day, sized by the previous day's volume.

    With both sides, the market's drift cancels: a schedule that ignores the side has a mean PA of 0.
    """
    frames, day = [], market.calendar.trading_day
    minutes = len(day.starts) * day.bar_size
    for stock in market.stocks:
        volume = stock.yesterday()[:, :, VOLUME].sum(axis=1, dtype=np.float64)
        amount = (volume * SHARE_OF_VOLUME).round().clip(1, LARGEST_AMOUNT)
        frames.append(
            pd.DataFrame(dict(zip(COLUMNS, (stock.days[stock.tradable], stock.symbol, amount, SELL, 0, minutes))))
        )
    sells = pd.concat(frames)
    return _sorted(pd.concat([sells, sells.assign(direction=BUY)]))


def sampled(generated: pd.DataFrame, split: str, most: int | None = None) -> pd.DataFrame:
    """As many of a split's generated orders as it may have. They are sorted, so a sell and its buy are neighbours."""
    most = most or MOST_GENERATED.get(split, len(generated))
    pairs = np.random.RandomState(0).permutation(len(generated) // 2)[: most // 2]
    return generated.iloc[(2 * np.sort(pairs)[:, None] + (0, 1)).ravel()].reset_index(drop=True)


def for_backtest(orders: pd.DataFrame) -> pd.DataFrame:
    """The orders for Qlib's backtest, which can hold one window, and one order for a symbol and day.

    It gets the orders with the most common window. Where several share a symbol and day, they take turns.
    """
    start, end = orders.groupby(["start", "end"]).size().idxmax()
    orders = orders[(orders["start"] == start) & (orders["end"] == end)]
    same_day = orders.groupby(["day", "symbol"])
    turn = pd.factorize(orders["day"], sort=True)[0] + pd.factorize(orders["symbol"], sort=True)[0]
    return orders[same_day.cumcount() == turn % same_day["amount"].transform("size")]


def _sorted(orders: pd.DataFrame) -> pd.DataFrame:
    return orders.sort_values(["day", "symbol", "direction", "amount", "start", "end"], ignore_index=True)


def split(orders: pd.DataFrame, valid_from: int | None, test_from: int | None) -> dict[str, pd.DataFrame]:
    """Divide orders into train, valid and test by date. The boundaries are days since 1970, or None to choose them."""
    days = np.unique(orders["day"])
    if len(days) < 3:
        raise InputError(
            f"Orders fall on {counted(len(days), 'day')}, but training, validation and testing need one each."
        )
    held_out = max(1, round(len(days) * HELD_OUT_SHARE))
    if test_from is None:
        later = len(days) if valid_from is None else int((days >= valid_from).sum())
        test_from = days[-max(1, held_out if valid_from is None else later // 2)]
    if valid_from is None:
        earlier = int((days < test_from).sum())
        valid_from = days[max(earlier - min(held_out, max(1, earlier // 2)), 0)]
    day = orders["day"].to_numpy()
    masks = {"train": day < valid_from, "valid": (day >= valid_from) & (day < test_from), "test": day >= test_from}
    for name, mask in masks.items():
        if not mask.any():
            raise InputError(
                f"No {name} orders are left: orders run from {date_text(days[0])} to {date_text(days[-1])}, validation "
                f"starts on {date_text(valid_from)} and testing on {date_text(test_from)}. "
                "Change --valid-from or --test-from."
            )
    return {name: _sorted(orders[mask]) for name, mask in masks.items()}
