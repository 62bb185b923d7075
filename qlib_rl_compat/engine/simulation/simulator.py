"""Qlib's ``SAOEState`` of each order, built from the arrays."""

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
from qlib_rl_compat.engine.simulation.batch import OrderBatch, SimulatorSettings
from qlib_rl_compat.engine.simulation.costs import Costs, price_advantage
from qlib_rl_compat.engine.simulation.rollout import twap_scores

if TYPE_CHECKING:
    from qlib.backtest import Order


class StateCache:
    """What one order's states have in common, and the figures of the steps that they have shown so far."""

    def __init__(self, batch: OrderBatch, row: int) -> None:
        orders = batch.orders
        self.data = DataframeIntradayBacktestData(orders.stock[row].frame(orders.day[row]))
        self.ticks = self.data.get_time_index()
        self.window = self.ticks[orders.first[row] : orders.stop[row]]
        self.steps: list[np.ndarray] = []


def saoe_states(batch: OrderBatch, rows: np.ndarray, caches: Sequence[StateCache]) -> list[SAOEState]:
    """The tables are new, so a part may change them."""
    orders, found = batch.orders, []
    tables = zip(_by_bar(batch, rows), _by_step(batch, rows, caches), _metrics(batch, rows, caches))
    for row, cache, (by_bar, by_step, metrics) in zip(rows.tolist(), caches, tables):
        order, tick = orders.source[row], batch.tick[row]
        state = SAOEState(
            order=order,
            cur_time=cache.ticks[tick] if tick < orders.stop[row] else order.end_time,
            cur_step=int(batch.steps[row]),
            position=batch.position[row],
            history_exec=by_bar,
            history_steps=by_step,
            metrics=metrics,
            backtest_data=cache.data,
            ticks_per_step=batch.settings.bars_per_step,
            ticks_index=cache.ticks,
            ticks_for_order=cache.window,
        )
        found.append(state)
    return found


def _ranges(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of the items counted, whose it is and which of theirs."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (counts.cumsum() - counts)[owner]


def _split(
    batch: OrderBatch,
    rows: np.ndarray,
    counts: np.ndarray,
    ticks: np.ndarray,
    columns: dict[str, np.ndarray],
    narrow: Sequence[str],
) -> list[pd.DataFrame]:
    """Slicing one table for all orders is many times faster than making one for each.

    Qlib keeps the `narrow` columns in the type of the data.
    """
    orders, owners = batch.orders, np.repeat(rows, counts)
    index = pd.DatetimeIndex(orders.times[owners, ticks].astype("M8[ns]"), name="datetime")
    directions = np.array([order.direction for order in orders.source[rows]], object).repeat(counts)
    labels = {"stock_id": orders.symbol[owners], "direction": directions}
    kinds = list(zip(orders.float32_price[rows].tolist(), orders.float32_volume[rows].tolist()))
    tables = {}
    for of_price, of_volume in set(kinds):
        wanted = [name for name in narrow if (of_volume if name == "market_volume" else of_price)]
        numbers = {**columns, **{name: columns[name].astype(np.float32) for name in wanted}}
        texts = {name: pd.Series(values, index, object) for name, values in labels.items()}
        tables[of_price, of_volume] = pd.DataFrame({**texts, **numbers}, index)
    stops = counts.cumsum().tolist()
    return [tables[kind].iloc[stop - count : stop] for kind, stop, count in zip(kinds, stops, counts.tolist())]


def _by_bar(batch: OrderBatch, rows: np.ndarray) -> list[pd.DataFrame]:
    orders = batch.orders
    counts = batch.tick[rows] - orders.first[rows]
    owner, offset = _ranges(counts)
    row = rows[owner]
    bars = row, orders.first[row] + offset
    price, dealt, twap, buying = orders.price[bars], batch.dealt[bars], batch.twap[row], orders.buying[row]
    in_float32 = price_advantage(price.astype(np.float32), twap.astype(np.float32), buying)
    columns = {
        "market_volume": orders.volume[bars],
        "market_price": price,
        **dict.fromkeys(("amount", "inner_amount", "deal_amount"), dealt),
        "trade_price": price,
        "trade_value": price * dealt,
        "position": orders.amount[row] - batch.dealt[rows].cumsum(axis=1)[owner, bars[1]],
        "ffr": dealt / orders.amount[row],
        "pa": np.where(orders.float32_price[row], in_float32, price_advantage(price, twap, buying)),
    }
    if batch.settings.costs is not None:
        columns["cost_bp"] = batch.cost_bp[bars]
    return _split(batch, rows, counts, bars[1], columns, ("market_volume", "market_price", "trade_price", "pa"))


def _by_step(batch: OrderBatch, rows: np.ndarray, caches: Sequence[StateCache]) -> list[pd.DataFrame]:
    counts, known = batch.steps[rows], np.array([len(cache.steps) for cache in caches])
    owner, offset = _ranges(counts - known)
    row, step = rows[owner], known[owner] + offset
    figures = batch.step_metrics(row, step)
    if batch.settings.costs is None:  # Qlib skips a missing price only for a whole order
        gaps = np.pad(np.isnan(batch.orders.price[row]).cumsum(axis=1), [(0, 0), (1, 0)])
        before, after = (gaps[np.arange(len(row)), batch.start_of(each, row)] for each in (step, step + 1))
        for name in ("market_price", "trade_value"):
            figures[name][after > before] = np.nan
    for index, values in zip(owner.tolist(), np.column_stack(list(figures.values()))):
        caches[index].steps.append(values)
    table = np.reshape([values for cache in caches for values in cache.steps], (-1, len(figures)))
    owner, step = _ranges(counts)
    ticks = batch.start_of(step, rows[owner])
    return _split(batch, rows, counts, ticks, dict(zip(figures, table.T)), ("market_volume", "market_price"))


def _metrics(batch: OrderBatch, rows: np.ndarray, caches: Sequence[StateCache]) -> Iterator[dict[str, object] | None]:
    has_ended = batch.done(rows)
    figures = batch.metrics(rows[has_ended]) if has_ended.any() else {}
    if figures and batch.settings.costs is not None:
        figures["twap_score"] = twap_scores(batch, rows[has_ended])
    of_ended = zip(*(values.tolist() for values in figures.values()))
    for order, cache, is_done in zip(batch.orders.source[rows], caches, has_ended):
        if is_done:
            labels = {"stock_id": order.stock_id, "datetime": cache.ticks[0], "direction": order.direction}
            yield {**labels, **dict(zip(figures, next(of_ended)))}
        else:
            yield None


_ROW = np.zeros(1, int)


def bars_per_step(ticks_per_step: int, data_granularity: int) -> int:
    """From the two arguments of Qlib's simulator, which are minutes."""
    if ticks_per_step % data_granularity:
        raise ValueError("ticks_per_step (in YAML, time_per_step) must be a multiple of data_granularity.")
    return ticks_per_step // data_granularity


class SimulatorWithCosts(Simulator):
    """Takes the arguments of Qlib's simple simulator, and `costs`. Nothing fills in a bar without volume or a price.

    It has the fields of its state as attributes, and `twap_price`.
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
        lot_size: int | None = SimulatorSettings.lot_size,
    ) -> None:
        super().__init__(order)
        self.data_dir, self.vol_threshold, self.costs = Path(data_dir), vol_threshold, Costs.of(costs)
        size, limit = bars_per_step(ticks_per_step, data_granularity), vol_threshold and float(vol_threshold)
        settings = SimulatorSettings(size, limit, self.costs, objective, risk_aversion, lot_size)
        try:
            orders = load_orders([order], quotes_in(data_dir, tuple(feature_columns_today)), None, True)
        except UnsupportedPartError as error:
            raise ValueError(f"A simulator with costs cannot run {error.part}.") from None
        self._batch = OrderBatch(orders, settings)
        self.twap_price = self._batch.twap.item()
        self._ledger = StateCache(self._batch, 0)
        self._show_state()

    def _show_state(self) -> None:
        (state,) = saoe_states(self._batch, _ROW, [self._ledger])
        for name, value in zip(state._fields, state):
            setattr(self, name, value)

    def step(self, amount: float) -> None:
        """Try to trade this many shares in the next step."""
        self._batch.step(_ROW, np.array(amount, float).reshape(1))
        self._show_state()
        if self.env is None or self.metrics is None:
            return
        logger = self.env.logger
        for name in ("history_steps", "history_exec"):
            logger.add_any(name, getattr(self, name), loglevel=LogLevel.DEBUG)
        for name, value in self.metrics.items():
            if name != "twap_score":
                (logger.add_scalar if isinstance(value, float) else logger.add_any)(name, value)

    def get_state(self) -> SAOEState:
        return SAOEState(*(getattr(self, name) for name in SAOEState._fields))

    def done(self) -> bool:
        return bool(self._batch.done(_ROW)[0])
