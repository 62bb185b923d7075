"""A batch's orders in Qlib's form for one order: a ``Simulator``, and its ``SAOEState``."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from qlib.rl.data.native import DataframeIntradayBacktestData
from qlib.rl.order_execution.state import SAOEState
from qlib.rl.simulator import Simulator
from qlib.rl.utils import LogLevel

from qlib_rl_compat.engine.data.days import PRICE, VOLUME, quotes_in
from qlib_rl_compat.engine.data.orders import load_orders
from qlib_rl_compat.engine.errors import UnsupportedPartError
from qlib_rl_compat.engine.simulation.batch import ONLY_ROW, OrderBatch, SimulatorSettings
from qlib_rl_compat.engine.simulation.costs import Costs, price_advantage
from qlib_rl_compat.engine.simulation.fills import LotSize
from qlib_rl_compat.engine.simulation.rollout import twap_scores

if TYPE_CHECKING:
    from qlib.backtest import Order


class SimulatorWithCosts(Simulator):
    """Qlib's ``SingleAssetOrderExecutionSimple`` with costs, objectives and lots.

    Nothing fills in a bar that has no volume or no price. ``history_exec`` gains the column ``cost_bp``, and
    ``history_steps`` also ``penalty_bp``, ``net_pa`` and ``risk_bp``. The metrics gain those four, ``score`` and
    ``twap_score``. Like Qlib's simulator, it has the fields of its state as attributes, and ``twap_price``.

    Args:
        order: The order to execute.
        data_dir: The folder whose subfolder ``backtest`` has a pickled data set for each stock.
        feature_columns_today: The columns of the state's ``backtest_data``. The price and the volume are always read.
        feature_columns_yesterday: Not used. It is accepted because Qlib's simulator takes it.
        data_granularity: The minutes in a bar.
        ticks_per_step: The minutes in a step.
        vol_threshold: The largest share of a bar's volume that the order may fill, or None for no limit.
        costs: A `Costs`, or a mapping of its arguments.
        objective: What the ``score`` measures: ``"cost"``, ``"tracking"`` or ``"shortfall"``.
        risk_aversion: The weight of risk under ``"shortfall"``, unless the order has a ``risk_aversion`` of its own.
        lot_size: The shares in a lot, or a mapping of symbols to that, with ``"default"`` for all others.
            None allows any amount.

    Raises:
        FileNotFoundError: The stock has no data set.
        ValueError: An argument is not allowed, or the data has no bars for the order.
    """

    def __init__(
        self,
        order: Order,
        data_dir: str | Path,
        feature_columns_today: Sequence[str] = (PRICE, VOLUME),
        feature_columns_yesterday: Sequence[str] = (),
        data_granularity: int = 1,
        ticks_per_step: int = 30,
        vol_threshold: float | None = None,
        costs: Costs | Mapping[str, float] = Costs(),  # noqa: B008 (frozen)
        objective: str = SimulatorSettings.objective,
        risk_aversion: float = SimulatorSettings.risk_aversion,
        lot_size: LotSize | None = SimulatorSettings.lot_size,
    ) -> None:
        super().__init__(order)
        self.data_dir = Path(data_dir)
        self.vol_threshold = vol_threshold
        self.costs = Costs.of(costs)
        step = bars_per_step(ticks_per_step, data_granularity)
        vol_limit = None if vol_threshold is None else float(vol_threshold)
        settings = SimulatorSettings(step, vol_limit, self.costs, objective, risk_aversion, lot_size)
        quotes = quotes_in(data_dir, tuple(feature_columns_today))
        try:
            orders = load_orders([order], quotes, features=None, with_volatility=True)
        except UnsupportedPartError as error:
            raise ValueError(f"A simulator with costs cannot run {error.part}.") from None
        self._batch = OrderBatch(orders, settings)
        self.twap_price = self._batch.twap.item()
        self._cache = StateCache(self._batch, 0)
        self._update_attributes()

    def _update_attributes(self) -> None:
        (state,) = saoe_states(self._batch, ONLY_ROW, [self._cache])
        for name, value in zip(state._fields, state):
            setattr(self, name, value)

    def step(self, amount: float) -> None:
        """Trade the next step. When the order ends, log what Qlib's simulator logs, and the costs.

        Args:
            amount: The shares to try to trade, which are split evenly over the step's bars.

        Raises:
            RuntimeError: The order has ended already.
            ValueError: The amount is negative or NaN, or would fill more than the position.
        """
        self._batch.step(ONLY_ROW, np.array(amount, float).reshape(1))
        self._update_attributes()
        if self.env is None or self.metrics is None:
            return
        logger = self.env.logger
        for name in ("history_steps", "history_exec"):
            logger.add_any(name, getattr(self, name), loglevel=LogLevel.DEBUG)
        for name, value in self.metrics.items():
            if name != "twap_score":  # only `NetPPOReward` needs that, and ``batched`` does not log it
                add = logger.add_scalar if isinstance(value, float) else logger.add_any
                add(name, value)

    def get_state(self) -> SAOEState:
        """The order's present state.

        Returns:
            Qlib's ``SAOEState``, whose ``history_steps``, ``history_exec`` and ``metrics`` also have the costs.
        """
        return SAOEState(*(getattr(self, name) for name in SAOEState._fields))

    def done(self) -> bool:
        """Whether the episode is over.

        Returns:
            True if the order is filled or out of time.
        """
        return bool(self._batch.done(ONLY_ROW)[0])


def bars_per_step(ticks_per_step: int, data_granularity: int) -> int:
    """The bars in a step, from two arguments of Qlib's simulator that are both in minutes."""
    if ticks_per_step % data_granularity:
        raise ValueError("ticks_per_step (in YAML, time_per_step) must be a multiple of data_granularity.")
    return ticks_per_step // data_granularity


class StateCache:
    """What need not be built again for each ``SAOEState`` of the order in one row of a batch."""

    def __init__(self, batch: OrderBatch, row: int) -> None:
        orders = batch.orders
        self.data = DataframeIntradayBacktestData(orders.stock[row].frame(orders.day[row]))
        self.ticks = self.data.get_time_index()
        self.window = self.ticks[orders.first[row] : orders.stop[row]]
        self.steps: list[np.ndarray] = []
        """The rows of ``history_steps`` that have been worked out so far."""


def saoe_states(batch: OrderBatch, rows: np.ndarray, caches: Sequence[StateCache]) -> list[SAOEState]:
    """Qlib's state of each of these orders, given each one's cache. The tables are new, so a part may change them."""
    orders = batch.orders
    tables = zip(_history_exec(batch, rows), _history_steps(batch, rows, caches), _metrics(batch, rows, caches))
    states = []
    for row, cache, (history_exec, history_steps, metrics) in zip(rows.tolist(), caches, tables):
        order, tick = orders.source[row], batch.tick[row]
        state = SAOEState(
            order=order,
            cur_time=cache.ticks[tick] if tick < orders.stop[row] else order.end_time,
            cur_step=int(batch.steps[row]),
            position=batch.position[row],
            history_exec=history_exec,
            history_steps=history_steps,
            metrics=metrics,
            backtest_data=cache.data,
            ticks_per_step=batch.settings.bars_per_step,
            ticks_index=cache.ticks,
            ticks_for_order=cache.window,
        )
        states.append(state)
    return states


def _history_exec(batch: OrderBatch, rows: np.ndarray) -> list[pd.DataFrame]:
    """Each order's table of its bars so far."""
    orders = batch.orders
    counts = batch.tick[rows] - orders.first[rows]
    owner, offset = _ranges(counts)
    row = rows[owner]
    bar = orders.first[row] + offset
    price, dealt = orders.price[row, bar], batch.dealt[row, bar]
    twap, buying = batch.twap[row], orders.buying[row]
    pa_in_float32 = price_advantage(price.astype(np.float32), twap.astype(np.float32), buying)
    columns = {
        "market_volume": orders.volume[row, bar],
        "market_price": price,
        **dict.fromkeys(("amount", "inner_amount", "deal_amount"), dealt),
        "trade_price": price,
        "trade_value": price * dealt,
        "position": orders.amount[row] - batch.dealt[rows].cumsum(axis=1)[owner, bar],
        "ffr": dealt / orders.amount[row],
        "pa": np.where(orders.float32_price[row], pa_in_float32, price_advantage(price, twap, buying)),
    }
    if batch.settings.costs is not None:
        columns["cost_bp"] = batch.cost_bp[row, bar]
    return _tables(batch, rows, counts, bar, columns, ("market_volume", "market_price", "trade_price", "pa"))


def _history_steps(batch: OrderBatch, rows: np.ndarray, caches: Sequence[StateCache]) -> list[pd.DataFrame]:
    """Each order's table of its steps so far. Only the steps that its cache lacks are worked out."""
    counts = batch.steps[rows]
    cached = np.array([len(cache.steps) for cache in caches])
    owner, offset = _ranges(counts - cached)
    row, step = rows[owner], cached[owner] + offset
    metrics = batch.step_metrics(row, step)
    if batch.settings.costs is None:  # Qlib skips a missing price only for a whole order
        gaps = np.pad(np.isnan(batch.orders.price[row]).cumsum(axis=1), [(0, 0), (1, 0)])
        before, after = (gaps[np.arange(len(row)), batch.start_of(each, row)] for each in (step, step + 1))
        for name in ("market_price", "trade_value"):
            metrics[name][after > before] = np.nan
    for index, values in zip(owner.tolist(), np.column_stack(list(metrics.values()))):
        caches[index].steps.append(values)

    table = np.reshape([values for cache in caches for values in cache.steps], (-1, len(metrics)))
    owner, step = _ranges(counts)
    bar = batch.start_of(step, rows[owner])
    return _tables(batch, rows, counts, bar, dict(zip(metrics, table.T)), ("market_volume", "market_price"))


def _metrics(batch: OrderBatch, rows: np.ndarray, caches: Sequence[StateCache]) -> Iterator[dict[str, object] | None]:
    """Each order's ``SAOEMetrics``, or None while it is under way."""
    has_ended = batch.done(rows)
    metrics = batch.metrics(rows[has_ended]) if has_ended.any() else {}
    if metrics and batch.settings.costs is not None:
        metrics["twap_score"] = twap_scores(batch, rows[has_ended])
    of_ended = zip(*(values.tolist() for values in metrics.values()))
    for order, cache, is_done in zip(batch.orders.source[rows], caches, has_ended):
        if is_done:
            labels = {"stock_id": order.stock_id, "datetime": cache.ticks[0], "direction": order.direction}
            yield {**labels, **dict(zip(metrics, next(of_ended)))}
        else:
            yield None


def _ranges(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each item's owner and its number among that owner's items. The counts [2, 1] give [0, 0, 1] and [0, 1, 0]."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (counts.cumsum() - counts)[owner]


def _tables(
    batch: OrderBatch,
    rows: np.ndarray,
    counts: np.ndarray,
    bars: np.ndarray,
    columns: dict[str, np.ndarray],
    in_data_type: Sequence[str],
) -> list[pd.DataFrame]:
    """A table for each order. Slicing one long table is many times faster than making each.

    Args:
        batch: The orders.
        rows: Those that get a table.
        counts: The number of lines in each one's table.
        bars: For each line of all tables, the bar whose time is its index.
        columns: The numbers in those lines.
        in_data_type: The columns that Qlib keeps in the type of the data, which may be float32.
    """
    orders, owners = batch.orders, np.repeat(rows, counts)
    index = pd.DatetimeIndex(orders.times[owners, bars].astype("M8[ns]"), name="datetime")
    directions = np.array([order.direction for order in orders.source[rows]], object).repeat(counts)
    labels = {"stock_id": orders.symbol[owners], "direction": directions}
    kinds = list(zip(orders.float32_price[rows].tolist(), orders.float32_volume[rows].tolist()))
    tables = {}
    for float32_price, float32_volume in set(kinds):
        numbers = dict(columns)
        for name in in_data_type:
            if float32_volume if name == "market_volume" else float32_price:
                numbers[name] = columns[name].astype(np.float32)
        texts = {name: pd.Series(values, index, object) for name, values in labels.items()}
        tables[float32_price, float32_volume] = pd.DataFrame({**texts, **numbers}, index)
    stops = counts.cumsum().tolist()
    return [tables[kind].iloc[stop - count : stop] for kind, stop, count in zip(kinds, stops, counts.tolist())]
