"""From a vessel's ``simulator_fn`` and Qlib's orders to batches that the engine can step."""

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

FIRST_BATCH = 256
"""The orders in the first batch, which shows how many bars a day has."""
BARS_AT_ONCE = 160_000
"""In each later batch. This bounds the memory."""
_SIMULATORS = SingleAssetOrderExecutionSimple, SimulatorWithCosts
_OWN_SIMULATOR = "For a simulator of your own, give a subclass of qlib_rl_compat.ArraySimulator, or a partial of one."


class OrderLoader:
    """Loads orders with the data and the settings that a simulator and a state interpreter would use.

    Args:
        simulator_fn: A ``functools.partial`` of Qlib's simple simulator or of `SimulatorWithCosts`. Its arguments are
            read, and it is never called.
        state: The state interpreter, if its features are to be loaded too.

    Raises:
        UnsupportedPartError: `simulator_fn` is anything else.
        ValueError: One of its arguments is not allowed, or the interpreter does not fit its provider.
    """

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
        """One batch of the orders, before their first step. It raises what `load_orders` does."""
        arrays = load_orders(orders, self.quotes, self._features, with_volatility=self.settings.costs is not None)
        return OrderBatch(arrays, self.settings)

    def batches(self, orders: Sequence[Order]) -> Iterator[OrderBatch]:
        """Like `load`, in as many batches as it takes to bound the memory."""
        first, size = 0, FIRST_BATCH
        while first < len(orders):
            stop = min(first + size, len(orders))
            batch = self.load([orders[index] for index in range(first, stop)])  # a list of orders may not take slices
            first = stop
            size = max(BARS_AT_ONCE // batch.dealt.shape[1], 1)
            yield batch


def sample(orders: Sequence[Order], most: int) -> list[Order]:
    """Up to `most` of the orders, in their own sequence. They are drawn at random, but alike at every call."""
    chosen = np.sort(np.random.RandomState(0).permutation(len(orders))[:most])
    return [orders[index] for index in chosen.tolist()]


def _arguments(simulator_fn: Callable[[Order], Simulator]) -> dict[str, Any]:
    """All arguments that the simulator would be made with, defaults included."""
    if type(simulator_fn) is not functools.partial or simulator_fn.args or not isinstance(simulator_fn.func, type):
        function = getattr(simulator_fn, "func", simulator_fn)
        refuse(
            f"the simulator_fn {getattr(function, '__name__', type(function).__name__)}, since it cannot see into it",
            f"{_OWN_SIMULATOR} For order execution, pass "
            "functools.partial(SingleAssetOrderExecutionSimple, data_dir=..., ...), with keywords only.",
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
    """Where the interpreter's features are, if it runs on arrays and has Qlib's provider. Any other reads its own."""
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
