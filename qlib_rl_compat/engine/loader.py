"""The engine that stands for a simulator and for the data of a state interpreter."""

from __future__ import annotations

import functools
import inspect
from typing import TYPE_CHECKING, Any, Callable, Iterator, Sequence

import numpy as np
from qlib.rl.order_execution import FullHistoryStateInterpreter, SingleAssetOrderExecutionSimple

from qlib_rl_compat.engine.data.days import PRICE, VOLUME, features_of, is_qlibs_provider, quotes_in
from qlib_rl_compat.engine.data.orders import FeatureFiles, load_orders
from qlib_rl_compat.engine.errors import refuse
from qlib_rl_compat.engine.from_config import KEYS_THAT_NEED_COSTS
from qlib_rl_compat.engine.parts.runner import array_method
from qlib_rl_compat.engine.simulation.batch import OrderBatch, SimulatorSettings
from qlib_rl_compat.engine.simulation.costs import Costs
from qlib_rl_compat.engine.simulation.simulator import SimulatorWithCosts, bars_per_step
from qlib_rl_compat.provenance import runs_library_code_only

if TYPE_CHECKING:
    from qlib.backtest import Order
    from qlib.rl import Simulator, StateInterpreter

FIRST_BATCH, BARS_AT_ONCE = 256, 160_000
_SIMULATORS = SingleAssetOrderExecutionSimple, SimulatorWithCosts
_OWN_SIMULATOR = "For a simulator of your own, give a subclass of qlib_rl_compat.ArraySimulator, or a partial of one."


class OrderLoader:
    """Opens books of orders on the data that the simulator and the state interpreter would read."""

    def __init__(self, simulator_fn: Callable[[Order], Simulator], state: StateInterpreter | None = None) -> None:
        given = _arguments(simulator_fn)
        if not {PRICE, VOLUME} <= {*given["feature_columns_today"]}:
            raise ValueError(f"The simulator's feature_columns_today must include {PRICE} and {VOLUME}.")
        limit = given["vol_threshold"]
        self.settings = SimulatorSettings(
            bars_per_step(given["ticks_per_step"], given["data_granularity"]),
            None if limit is None else float(limit),
            Costs.of(given["costs"]) if "costs" in given else None,
            **{key: given[key] for key in KEYS_THAT_NEED_COSTS if key in given},
        )
        self.quotes = quotes_in(given["data_dir"], tuple(given["feature_columns_today"]))
        self._features = _features_of(state)

    def load(self, orders: Sequence[Order]) -> OrderBatch:
        """The orders before their first step."""
        return OrderBatch(
            load_orders(orders, self.quotes, self._features, self.settings.costs is not None), self.settings
        )

    def batches(self, orders: Sequence[Order]) -> Iterator[OrderBatch]:
        """The same, in batches that bound the memory."""
        first, size = 0, FIRST_BATCH
        while first < len(orders):
            batch = self.load([orders[index] for index in range(first, min(first + size, len(orders)))])
            first, size = first + size, max(BARS_AT_ONCE // batch.dealt.shape[1], 1)
            yield batch


def sample(orders: Sequence[Order], most: int) -> list[Order]:
    """The same ones at every call, in their order."""
    chosen = np.sort(np.random.RandomState(0).permutation(len(orders))[:most])
    return [orders[index] for index in chosen.tolist()]


def _arguments(simulator_fn: Callable[[Order], Simulator]) -> dict[str, Any]:
    if type(simulator_fn) is not functools.partial or simulator_fn.args or not isinstance(simulator_fn.func, type):
        function = getattr(simulator_fn, "func", simulator_fn)
        refuse(
            f"the simulator_fn {getattr(function, '__name__', type(function).__name__)}, since it cannot see into it",
            "It takes functools.partial(SingleAssetOrderExecutionSimple, data_dir=..., ...), with keywords only. "
            + _OWN_SIMULATOR,
        )
    simulator = simulator_fn.func
    if simulator not in _SIMULATORS:
        covered = " and ".join(each.__name__ for each in _SIMULATORS)
        refuse(f"the simulator {simulator.__name__}", f"It covers {covered}, and no subclass. {_OWN_SIMULATOR}")
    if not runs_library_code_only(simulator):
        refuse(f"this {simulator.__name__}, because one of its methods has been replaced")
    bound = inspect.signature(vars(simulator)["__init__"]).bind("self", "order", **simulator_fn.keywords)
    bound.apply_defaults()
    return dict(bound.arguments)


def _features_of(state: StateInterpreter | None) -> FeatureFiles | None:
    """Those of an interpreter on arrays that has Qlib's provider."""
    provider: Any = getattr(state, "processed_data_provider", None)
    if not is_qlibs_provider(provider) or array_method(state, "interpret") is None:
        return None
    today, yesterday = provider.feature_columns_today, provider.feature_columns_yesterday
    if not isinstance(state, FullHistoryStateInterpreter):
        return FeatureFiles(features_of(provider), None, len(today))
    if not len(today) == len(yesterday) == state.data_dim:
        raise ValueError(
            f"The state interpreter has data_dim={state.data_dim}, but its provider has {len(today)} "
            f"feature_columns_today and {len(yesterday)} feature_columns_yesterday. Make the three the same."
        )
    return FeatureFiles(features_of(provider), state.data_ticks, len(today))
