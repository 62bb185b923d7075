"""The engine that stands for a simulator, two interpreters and a reward."""

from __future__ import annotations

import functools
import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Sequence

from qlib.rl.data.native import HandlerProcessedDataProvider
from qlib.rl.order_execution import FullHistoryStateInterpreter, SingleAssetOrderExecutionSimple

from qlib_rl_compat.engine import order_arrays
from qlib_rl_compat.engine.book import Book, Rules
from qlib_rl_compat.engine.costs import Costs
from qlib_rl_compat.engine.parts import Parts, refuse, require_exactly
from qlib_rl_compat.engine.simulator import SimulatorWithCosts, quotes_in
from qlib_rl_compat.engine.stored_days import PRICE, VOLUME, Table
from qlib_rl_compat.engine.vector_env import BatchedVectorEnv

if TYPE_CHECKING:
    from qlib.backtest import Order
    from qlib.rl import Simulator, StateInterpreter
    from qlib.rl.trainer import Trainer


class Engine:
    """Opens books of orders on the data that the simulator and the state interpreter would read."""

    def __init__(self, simulator_fn: Callable[[Order], Simulator], state: StateInterpreter | None = None) -> None:
        given = _arguments(simulator_fn)
        if given["ticks_per_step"] % given["data_granularity"]:
            raise ValueError("ticks_per_step (in YAML, time_per_step) must be a multiple of data_granularity.")
        if not {PRICE, VOLUME} <= {*given["feature_columns_today"]}:
            raise ValueError(f"The simulator's feature_columns_today must include {PRICE} and {VOLUME}.")
        limit = given["vol_threshold"]
        self.rules = Rules(
            given["ticks_per_step"] // given["data_granularity"],
            None if limit is None else float(limit),
            Costs.of(given["costs"]) if "costs" in given else None,
        )
        self.quotes = quotes_in(given["data_dir"])
        self._features = _features_of(state) if isinstance(state, FullHistoryStateInterpreter) else None

    def book(self, orders: Sequence[Order]) -> Book:
        """The orders before their first step."""
        return Book(order_arrays.load(orders, self.quotes, self._features, self.rules.costs is not None), self.rules)


def _arguments(simulator_fn: Callable[[Order], Simulator]) -> dict[str, Any]:
    if type(simulator_fn) is not functools.partial or simulator_fn.args or not isinstance(simulator_fn.func, type):
        function = getattr(simulator_fn, "func", simulator_fn)
        refuse(
            f"the simulator_fn {getattr(function, '__name__', type(function).__name__)}, since it cannot see into it",
            "It takes functools.partial(SingleAssetOrderExecutionSimple, data_dir=..., ...), with keywords only.",
        )
    require_exactly("simulator", simulator_fn.func, (SingleAssetOrderExecutionSimple, SimulatorWithCosts))
    bound = inspect.signature(vars(simulator_fn.func)["__init__"]).bind("self", "order", **simulator_fn.keywords)
    bound.apply_defaults()
    return dict(bound.arguments)


def _features_of(state: FullHistoryStateInterpreter) -> order_arrays.Features:
    provider = state.processed_data_provider
    require_exactly("data provider", provider, (HandlerProcessedDataProvider,))
    today, yesterday = provider.feature_columns_today, provider.feature_columns_yesterday
    if not len(today) == len(yesterday) == state.data_dim:
        raise ValueError(
            f"The state interpreter has data_dim={state.data_dim}, but its provider has {len(today)} "
            f"feature_columns_today and {len(yesterday)} feature_columns_yesterday. Make the three the same."
        )
    table = Table(Path(provider.data_dir, "backtest" if provider.backtest else "feature"), (*today, *yesterday))
    return order_arrays.Features(table, state.data_ticks)


def vector_env(trainer: Trainer, loglevel: int) -> BatchedVectorEnv:
    """For the trainer's vessel. The caller gives its fleet the orders."""
    vessel = trainer.vessel
    parts = Parts(vessel.state_interpreter, vessel.action_interpreter, vessel.reward)
    engine = Engine(vessel.simulator_fn, parts.state)
    return BatchedVectorEnv(engine.book, parts, trainer.concurrency, trainer.loggers, loglevel)
