"""The simple simulator on arrays. The arithmetic is Qlib's, operation by operation, so the bits are the same.

Each function checks that the case is plain, and otherwise changes nothing and leaves it to Qlib's own code.
"""

from __future__ import annotations

import functools
import math
from pathlib import Path
from typing import Any, Callable, NamedTuple

import numpy as np
import pandas as pd
from qlib.backtest.decision import Order, OrderDir
from qlib.constant import EPS, EPS_T
from qlib.rl.data import native
from qlib.rl.data.native import DataframeIntradayBacktestData
from qlib.rl.order_execution import simulator_simple as upstream
from qlib.rl.order_execution.simulator_simple import SingleAssetOrderExecutionSimple as Simulator
from qlib.rl.order_execution.state import SAOEMetrics

from qlib_rl_compat.patches._upstream import Untouched, is_library_code
from qlib_rl_compat.patches.qlib.rl._lazy import Lazy, unread
from qlib_rl_compat.patches.qlib.rl.data._days import Day

SIMULATOR = Untouched(
    Simulator,
    *("__init__", "get_backtest_data", "step", "get_state", "done"),
    *("_split_exec_vol", "_next_time", "_metrics_collect", "_dataframe_append", "_get_ticks_slice"),
)
FUNCTIONS = Untouched(upstream, "price_advantage")
QUOTES = Untouched(DataframeIntradayBacktestData, "__init__", "get_deal_price", "get_volume", "get_time_index")
TABLES = ("history_exec", "history_steps")
_DUST = 1e-6
_total = np.add.reduce


def is_stock(simulator: Simulator) -> bool:
    """Whether all the code that the arrays would stand in for is Qlib's own."""
    return SIMULATOR(simulator) and FUNCTIONS() and upstream.EPS is EPS and upstream.EPS_T is EPS_T


def _is_plain(order: Order) -> bool:
    return bool(
        type(order) is Order
        and type(order.start_time) is type(order.end_time) is pd.Timestamp
        and order.start_time.tzinfo is order.end_time.tzinfo is None
        and order.direction in (OrderDir.BUY, OrderDir.SELL)
        and isinstance(order.amount, (float, int, np.number))
        and order.amount > 0
    )


@functools.lru_cache(maxsize=2048)
def midnight(date: object) -> pd.Timestamp:
    """A date as a Timestamp, which is slow to make."""
    return pd.Timestamp(date)


class Terms(NamedTuple):
    """The order as it was at a step. Its owner may change the Order afterwards."""

    stock_id: str
    direction: OrderDir
    amount: float
    twap_price: float

    def advantage(self, price: Any) -> Any:
        """In basis points, of one finite price or of an array."""
        ratio = price / self.twap_price
        return (1 - ratio if self.direction == OrderDir.BUY else ratio - 1) * 10000

    def metrics(
        self,
        time: pd.Timestamp,
        volume: np.ndarray,
        price: np.ndarray,
        amount: float,
        dealt: np.ndarray,
        position: float,
    ) -> dict[str, Any]:
        """One row for a step, or for the whole order."""
        shares, value = _total(dealt), _total(price * dealt)
        paid = mean_price(value, shares)
        return {
            "stock_id": self.stock_id,
            "datetime": time,
            "direction": self.direction,
            "market_volume": _total(volume),
            "market_price": price.mean(),
            **{"amount": amount, "inner_amount": shares, "deal_amount": shares},
            **{"trade_price": paid, "trade_value": float(value)},
            **{"position": position, "ffr": float(shares / self.amount), "pa": self.advantage(paid)},
        }


def mean_price(value: float, shares: float) -> float:
    """Zero if nothing was traded, as in Qlib."""
    return 0.0 if abs(shares) < EPS else float(value / shares)


class Step(NamedTuple):
    terms: Terms
    time: pd.Timestamp
    ticks_index: pd.DatetimeIndex
    ticks: slice
    volume: np.ndarray
    price: np.ndarray
    amount: float
    """What the policy asked for."""
    dealt: np.ndarray
    """What each tick traded."""
    position_before: float
    position: float

    def rows(self, table: str) -> dict[str, Any] | list[dict[str, Any]]:
        """What Qlib appends to a table for this step."""
        terms, price, dealt = self.terms, self.price, self.dealt
        if table == "history_steps":
            return [terms.metrics(self.time, self.volume, price, self.amount, dealt, self.position)]
        advantage = terms.advantage(price)
        return {
            "stock_id": terms.stock_id,
            "datetime": self.ticks_index[self.ticks],
            "direction": terms.direction,
            **{"market_volume": self.volume, "market_price": price},
            **dict.fromkeys(("amount", "inner_amount", "deal_amount"), dealt),
            **{"trade_price": price, "trade_value": price * dealt},
            **{"position": self.position_before - dealt.cumsum(), "ffr": dealt / terms.amount},
            "pa": advantage.item() if len(price) == 1 else advantage,
        }


class History(Lazy):
    """Stands for ``history_exec`` or ``history_steps``."""

    def __init__(self, table: str, steps: tuple[Step, ...], append: Callable[..., pd.DataFrame]) -> None:
        self._table, self.steps, self._append = table, steps, append

    def build(self) -> pd.DataFrame:
        frame = pd.DataFrame(columns=list(SAOEMetrics.__annotations__)).set_index("datetime")
        for step in self.steps:
            frame = self._append(frame, step.rows(self._table))
        return frame


class _Quotes(Lazy):
    """Stands for ``market_price`` or ``market_vol``, which are views of the day's frame."""

    def __init__(self, day: Day, column: str, ticks: slice) -> None:
        self._day, self._column, self._ticks = day, column, ticks

    def build(self) -> np.ndarray:
        return writable(self._day.value()[self._column].to_numpy()[self._ticks])


def writable(values: np.ndarray) -> np.ndarray:
    """The same view of a frame's values, which pandas 3 gives out read-only."""
    values.flags.writeable = True
    return values


def unread_steps(simulator: Simulator) -> tuple[Step, ...] | None:
    """The steps so far, unless someone has read or replaced one of the two tables."""
    ticks, steps = unread(simulator, "history_exec"), unread(simulator, "history_steps")
    return steps.steps if ticks is not None and steps is not None and ticks.steps is steps.steps else None


def unread_day(simulator: Simulator) -> Day | None:
    """The day that the simulator trades on, unless someone has read or replaced it."""
    data = simulator.backtest_data
    day: Day | None = unread(data, "df") if QUOTES(data) else None
    return day if day is not None and day.index is simulator.ticks_index else None


def _set_history(simulator: Simulator, steps: tuple[Step, ...]) -> None:
    append = simulator._dataframe_append
    vars(simulator).update({table: History(table, steps, append) for table in TABLES})


def start(
    simulator: Simulator,
    order: Order,
    data_dir: Path,
    feature_columns_today: list[str] = [],  # noqa: B006 (Qlib's signature)
    feature_columns_yesterday: list[str] = [],  # noqa: B006
    data_granularity: int = 1,
    ticks_per_step: int = 30,
    vol_threshold: float | None = None,
) -> bool:
    """Do the constructor's work. Returns whether it did."""
    load, columns = upstream.load_handler_intraday_processed_data, (feature_columns_today, feature_columns_yesterday)
    is_plain = is_stock(simulator) and QUOTES() and _is_plain(order) and ticks_per_step % data_granularity == 0
    if not (
        is_plain and is_library_code(load) and upstream.DataframeIntradayBacktestData is DataframeIntradayBacktestData
    ):
        return False
    if not (
        is_library_code(native.HandlerIntradayProcessedData.__init__) and is_library_code(Simulator.__base__.__init__)
    ):
        return False
    try:
        day = unread(load(data_dir, order.stock_id, midnight(order.start_time.date()), *columns, True, False), "today")
    except (AttributeError, FileNotFoundError, KeyError):  # Qlib tries its older file format, or the error is explained
        return False
    data = DataframeIntradayBacktestData(day)
    if day is None or not (day.clock.is_unique and data.price_column in day.names):
        return False
    ticks = day.clock.span(order.start_time, order.end_time)
    prices = day.records[data.price_column][ticks].astype(float)
    twap_price = float(_total(prices) / len(prices)) if len(prices) else math.nan
    if math.isnan(twap_price):
        return False
    super(Simulator, simulator).__init__(initial=order)
    vars(simulator).update(
        order=order,
        data_dir=data_dir,
        feature_columns_today=feature_columns_today,
        feature_columns_yesterday=feature_columns_yesterday,
        ticks_per_step=ticks_per_step // data_granularity,
        vol_threshold=vol_threshold,
        backtest_data=data,
        ticks_index=day.index,
        ticks_for_order=day.index[ticks],
        cur_time=day.clock.stamp(ticks.start),
        cur_step=0,
        twap_price=twap_price,
        position=order.amount,
    )
    _set_history(simulator, ())
    simulator.metrics = simulator.market_price = simulator.market_vol = simulator.market_vol_limit = None
    return True


def step(simulator: Simulator, amount: float) -> bool:
    """Trade, and record it. Returns whether it did. The metrics of a finished order are left to the caller."""
    steps = unread_steps(simulator)
    day = unread_day(simulator) if steps is not None and is_stock(simulator) else None
    if steps is None or day is None:
        return False
    data, clock, order, now = simulator.backtest_data, day.clock, simulator.order, simulator.cur_time
    before, twap_price, share = simulator.position, simulator.twap_price, simulator.vol_threshold
    if not (
        _is_plain(order)
        and type(now) is pd.Timestamp
        and now.tzinfo is None
        and isinstance(amount, (float, int, np.number))
        and before >= EPS
        and type(twap_price) is float
        and 0 < twap_price < math.inf
        and {data.price_column, data.volume_column}.issubset(day.names)
    ):
        return False
    first, available = clock.ticks_before(now), clock.ticks_before(order.end_time)
    if first >= available or clock.nanoseconds[first] != now.value:
        return False
    boundary = (first // simulator.ticks_per_step + 1) * simulator.ticks_per_step
    then = order.end_time if boundary >= available else clock.stamp(boundary)
    ticks = clock.span(now, then)
    price, volume = (day.records[column][ticks].copy() for column in (data.price_column, data.volume_column))
    if not (len(price) and price.dtype.kind == volume.dtype.kind == "f" and math.isfinite(np.vdot(price, volume))):
        return False

    dealt = np.array([amount / len(price)] * len(price))
    if share is not None:
        dealt = np.minimum(dealt, share * volume)
    if boundary >= available:
        dealt[-1] += before - _total(dealt)
        if share is not None:
            dealt = np.minimum(dealt, share * volume)
    after = before - _total(dealt)
    if abs(after) < _DUST:
        after = 0.0
    if dealt.dtype != np.float64 or not (after >= -EPS and min(dealt.tolist()) >= -EPS):
        return False

    terms = Terms(order.stock_id, order.direction, order.amount, twap_price)
    _set_history(simulator, (*steps, Step(terms, now, clock.index, ticks, volume, price, amount, dealt, before, after)))
    simulator.market_price, simulator.market_vol = (
        _Quotes(day, c, ticks) for c in (data.price_column, data.volume_column)
    )
    simulator.position, simulator.cur_time = after, then
    simulator.cur_step += 1
    return True


def order_metrics(simulator: Simulator) -> dict[str, Any] | None:
    """The whole order's metrics. None unless the step that has just ended it was taken here."""
    steps = unread_steps(simulator)
    if not steps or not all(isinstance(each.amount, (float, np.floating)) for each in steps):
        return None  # pandas sums whole numbers as objects
    volume, price, dealt = map(np.concatenate, zip(*((each.volume, each.price, each.dealt) for each in steps)))
    amount = _total(np.array([each.amount for each in steps]))
    return steps[-1].terms.metrics(simulator.ticks_index[0], volume, price, amount, dealt, simulator.position)
