"""Qlib's simple simulator, with the engine's costs."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping, Sequence

import numpy as np
import pandas as pd
from qlib.backtest.decision import OrderDir
from qlib.constant import EPS
from qlib.rl.order_execution.simulator_simple import SingleAssetOrderExecutionSimple

from qlib_rl_compat.engine.book import fills, price_advantage, ratio, tradable
from qlib_rl_compat.engine.costs import Costs
from qlib_rl_compat.engine.stored_days import DAY, PRICE, VOLUME, Table, UnreadableDataError

if TYPE_CHECKING:
    from qlib.backtest import Order


def quotes_in(data_dir: str | Path) -> Table:
    """The prices and volumes that Qlib's simple simulator trades against."""
    return Table(Path(data_dir, "backtest"), (PRICE, VOLUME))


class SimulatorWithCosts(SingleAssetOrderExecutionSimple):
    """Takes Qlib's arguments, and `costs`. Nothing fills in a bar that has no volume or no price.

    ``history_steps`` and ``metrics`` gain `cost_bp`, `penalty_bp` and `net_pa`, and ``history_exec`` gains `cost_bp`.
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
    ) -> None:
        self.costs = Costs.of(costs)
        columns = list(feature_columns_today), list(feature_columns_yesterday)
        super().__init__(order, Path(data_dir), *columns, data_granularity, ticks_per_step, vol_threshold)
        try:
            stock = quotes_in(data_dir).stock(order.stock_id)
        except UnreadableDataError as error:
            raise ValueError(f"Costs need the volatility of earlier days, which cannot be read from {error}.") from None
        self._volatility = stock.volatility[stock.find(np.array([order.start_time.value // DAY]))[0]]
        self._buying = np.array([order.direction == OrderDir.BUY])
        self._is_last_step = False
        self._fill_costs = np.zeros(0)
        price, volume = (
            series.loc[self.ticks_for_order].to_numpy(float)[None]
            for series in (self.backtest_data.get_deal_price(), self.backtest_data.get_volume())
        )
        self._penalty_bp = self.costs.of_unfilled(
            price_advantage(price, np.asarray(self.twap_price), self._buying),
            np.where(tradable(price, volume), volume, 0.0),
            np.array([order.amount], float),
            self._volatility,
            self._buying,
            self.vol_threshold,
        )[0]

    def _split_exec_vol(self, exec_vol_sum: float) -> np.ndarray:
        super()._split_exec_vol(exec_vol_sum)  # for market_price and market_vol
        volume = self.market_vol
        limit = np.inf if self.vol_threshold is None else self.vol_threshold * volume
        caps = np.where(tradable(self.market_price, volume), limit, 0.0).astype(float)
        self._is_last_step = self._next_time() >= self.order.end_time
        amount, position = np.array([[exec_vol_sum], [self.position]], float)
        dealt = fills(amount, position, caps[None], np.array([self._is_last_step]))
        paid = self.costs.of_fills(dealt, volume[None], self._volatility, self._buying)
        self._fill_costs = np.append(self._fill_costs, paid)
        return np.asarray(dealt[0])

    def _dataframe_append(self, df: pd.DataFrame, other: Any) -> pd.DataFrame:
        if isinstance(other, dict):  # the bars of history_exec
            other = {**other, "cost_bp": self._fill_costs[len(df) :]}
        return super()._dataframe_append(df, other)

    def _metrics_collect(
        self,
        datetime: pd.Timestamp,
        market_vol: np.ndarray,
        market_price: np.ndarray,
        amount: float,
        exec_vol: np.ndarray,
    ) -> dict[str, Any]:
        price, dealt = pd.Series(np.asarray(market_price, float)), np.asarray(exec_vol, float)
        volume = np.nan_to_num(np.asarray(market_vol, float))
        metrics = super()._metrics_collect(datetime, volume, price.fillna(0.0).to_numpy(), amount, dealt)
        pa = metrics["pa"] if dealt.sum() >= EPS else 0.0  # Qlib compares a price of 0 with TWAP
        cost_bp = float(ratio(np.dot(dealt, self._fill_costs[-len(dealt) :]), dealt.sum()))
        penalty_bp = float(self._is_last_step * self.position / self.order.amount * self._penalty_bp)
        return {
            **metrics,
            "market_price": float(np.nan_to_num(price.mean())),
            **{"pa": pa, "cost_bp": cost_bp, "penalty_bp": penalty_bp},
            "net_pa": metrics["ffr"] * (pa - cost_bp) - penalty_bp,
        }
