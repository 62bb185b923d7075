"""One order of the engine, as a Qlib simulator."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Mapping, Sequence

import numpy as np
from qlib.rl.order_execution.state import SAOEState
from qlib.rl.simulator import Simulator
from qlib.rl.utils import LogLevel

from qlib_rl_compat.engine import order_arrays, saoe
from qlib_rl_compat.engine.book import Book, Rules
from qlib_rl_compat.engine.costs import Costs
from qlib_rl_compat.engine.days import PRICE, VOLUME, quotes_in
from qlib_rl_compat.engine.errors import UnsupportedPartError

if TYPE_CHECKING:
    from qlib.backtest import Order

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
        objective: str = Rules.objective,
        risk_aversion: float = Rules.risk_aversion,
        lot_size: int | None = Rules.lot_size,
    ) -> None:
        super().__init__(order)
        self.data_dir, self.vol_threshold, self.costs = Path(data_dir), vol_threshold, Costs.of(costs)
        size, limit = bars_per_step(ticks_per_step, data_granularity), vol_threshold and float(vol_threshold)
        rules = Rules(size, limit, self.costs, objective, risk_aversion, lot_size)
        try:
            orders = order_arrays.load([order], quotes_in(data_dir, tuple(feature_columns_today)), None, True)
        except UnsupportedPartError as error:
            raise ValueError(f"A simulator with costs cannot run {error.part}.") from None
        self._book = Book(orders, rules)
        self.twap_price = self._book.twap.item()
        self._ledger = saoe.Ledger(self._book, 0)
        self._show_state()

    def _show_state(self) -> None:
        (state,) = saoe.states(self._book, _ROW, [self._ledger])
        for name, value in zip(state._fields, state):
            setattr(self, name, value)

    def step(self, amount: float) -> None:
        """Try to trade this many shares in the next step."""
        self._book.step(_ROW, np.array(amount, float).reshape(1))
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
        return bool(self._book.done(_ROW)[0])
