"""What the direct policy sees. None of it depends on the policy's earlier actions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import qlib.rl  # noqa: F401 (before gym, whose notice is then left out)
from gym import spaces
from qlib.backtest.decision import Order
from qlib.rl.data.base import ProcessedDataProvider
from qlib.rl.interpreter import StateInterpreter
from qlib.utils import init_instance_by_config

from qlib_rl_compat.engine.arrays import divided
from qlib_rl_compat.engine.data.days import DAY_NANOSECONDS, features_of, is_qlibs_provider, quotes_in
from qlib_rl_compat.engine.data.history import VOLUME_FLOOR
from qlib_rl_compat.engine.data.orders import FeatureFiles, check_source, load_orders
from qlib_rl_compat.engine.parts.interpreters import check_features
from qlib_rl_compat.engine.simulation import objectives
from qlib_rl_compat.engine.simulation.batch import ONLY_ROW, OrderBatch, SimulatorSettings
from qlib_rl_compat.engine.simulation.rollout import States, share_of_rest

if TYPE_CHECKING:
    from qlib.rl.order_execution.state import SAOEState

CLOCK_FEATURES, ORDER_FEATURES, VOLUME_FEATURES, MOVE_FEATURES = 13, 4, 11, 4
"""The number of columns of each kind, besides the provider's."""
_LARGEST_LOG_ODDS = 9.0


class MarketStateInterpreter(StateInterpreter):
    """The time, the order's window and size, today's volume against the usual, and the provider's features.

    It is the state interpreter of `DirectPolicy`. An observation has four keys. ``features`` are the same for a buy
    and a sell. ``price_features`` matter by the ``side``, which is -1 for a buy and 1 for a sell. ``vwap_share`` is the
    share of the position that VWAP would trade in the next step.

    A subclass may add columns to ``features`` and ``price_features``. Training records them once, along VWAP's
    schedule, so they must not depend on the position. After a split that has no factor in the data, the usual volume is
    wrong for a few days.

    Args:
        bars_per_step: The bars between two decisions.
        processed_data_provider: Qlib's ``HandlerProcessedDataProvider``, or its config.

    Raises:
        ValueError: The provider is of another class.
    """

    def __init__(self, bars_per_step: int, processed_data_provider: dict[str, object] | ProcessedDataProvider) -> None:
        super().__init__()
        self.bars_per_step = bars_per_step
        self.processed_data_provider = init_instance_by_config(
            processed_data_provider, accept_types=ProcessedDataProvider
        )
        if not is_qlibs_provider(self.processed_data_provider):
            raise ValueError("MarketStateInterpreter's processed_data_provider must be a HandlerProcessedDataProvider.")

    @property
    def observation_space(self) -> spaces.Dict:
        """The four keys. Their widths depend on the number of the provider's columns."""
        provided = len(features_of(self.processed_data_provider).columns)
        features = CLOCK_FEATURES + ORDER_FEATURES + VOLUME_FEATURES + provided
        return spaces.Dict(
            {
                "features": spaces.Box(-np.inf, np.inf, (features,)),
                "price_features": spaces.Box(-np.inf, np.inf, (MOVE_FEATURES + 2 * provided,)),
                "side": spaces.Box(-1.0, 1.0, ()),
                "vwap_share": spaces.Box(0.0, 1.0, (), np.float64),
            }
        )

    def interpret(self, state: SAOEState) -> dict[str, np.ndarray]:
        """Observe one order.

        Args:
            state: Qlib's state of it. Its bars are read from the provider's ``data_dir``.

        Returns:
            The observation.

        Raises:
            ValueError: The provider's data lacks the order's day, or a feature has no value.
        """
        given, window, provider = state.order, state.ticks_for_order, self.processed_data_provider
        order = Order(given.stock_id, given.amount, given.direction, window[0], window[-1] + pd.Timedelta(1, "s"))
        vars(order)["risk_aversion"] = getattr(given, "risk_aversion", np.nan)
        features = FeatureFiles(features_of(provider), None, len(provider.feature_columns_today))
        orders = load_orders([order], quotes_in(provider.data_dir), features, with_volatility=False)
        batch = OrderBatch(orders, SimulatorSettings(self.bars_per_step))
        # No observation depends on earlier fills, so the batch only needs the order's time.
        batch.tick[0] = min(state.ticks_index.searchsorted(state.cur_time), orders.stop[0])
        batch.steps[0] = batch.tick[0] // self.bars_per_step - orders.first[0] // self.bars_per_step
        return {name: values[0, ...] for name, values in self._observe(States(batch, ONLY_ROW)).items()}

    def on_arrays(self, states: States) -> dict[str, np.ndarray]:
        """Observe many orders.

        Args:
            states: The orders' states.

        Returns:
            The keys of an observation, each with a row for each order.

        Raises:
            ValueError: The simulator has other steps or other bars than this interpreter, or a feature has no value.
        """
        if states.batch.settings.bars_per_step != self.bars_per_step:
            raise ValueError(
                f"The state interpreter has bars_per_step={self.bars_per_step}, but the simulator's steps have "
                f"{states.batch.settings.bars_per_step} bars. Change it."
            )
        check_source(states.batch.orders, states.rows[0], self.processed_data_provider.data_dir, "state")
        return self._observe(states)

    def _observe(self, states: States) -> dict[str, np.ndarray]:
        orders, now = states.batch.orders, (states.rows, states.tick)
        sizes_of_moves, moves = np.split(orders.from_history("price_signals")[now], [2], axis=1)
        of_volume = [orders.from_history("volume_signals")[now], sizes_of_moves, *_volume_so_far(states)]
        latest, earliest = _provider_features(states)
        features = [self._clock_features(states), self._order_features(states), *of_volume, latest]
        return {
            "features": np.column_stack(features).astype(np.float32),
            "price_features": np.column_stack([moves, latest, earliest]).astype(np.float32),
            "side": np.where(states.buying, -1.0, 1.0).astype(np.float32),
            "vwap_share": states.vwap_share,
        }

    def _clock_features(self, states: States) -> np.ndarray:
        """The time of day, the way through the order's window, and whether it is a Monday or a Friday."""
        orders = states.batch.orders
        tick, first, stop = states.tick, states.first, states.stop
        bars = orders.bars[states.rows]
        time = tick / bars
        waves = [wave(np.pi * turns * time) for turns in (1, 2, 4) for wave in (np.sin, np.cos)]
        steps_left = np.ceil(stop / self.bars_per_step) - tick // self.bars_per_step
        window = (tick - first) / (stop - first), stop / bars, 1 / np.maximum(steps_left, 1)
        weekday = (orders.times[states.rows, 0] // DAY_NANOSECONDS + 3) % 7  # Day 0 was a Thursday.
        return np.column_stack([time, tick == 0, *waves, *window, weekday == 0, weekday == 4])

    def _order_features(self, states: States) -> np.ndarray:
        """How VWAP's next step compares with the cheapest schedule's and TWAP's, and the order's size and aversion."""
        orders, rows = states.batch.orders, states.rows
        ticks = np.array([states.tick, states.next_tick, states.stop])
        cheapest = _log_odds(share_of_rest(*orders.from_history("cheapest_curve", self.bars_per_step)[rows, ticks]))
        vwap = _log_odds(states.vwap_share)
        twap = _log_odds(states.twap_share)
        expected = orders.from_history("expected_so_far")
        in_window = expected[rows, states.stop] - expected[rows, states.first]
        # A stock's first day has no forecast of its volume.
        size = np.where(orders.day[rows] > 0, states.amount / in_window, objectives.USUAL_SIZE)
        aversion = objectives.aversions(orders, states.batch.settings.risk_aversion)[rows]
        return np.column_stack([cheapest - vwap, vwap - twap, np.log(size), np.log(aversion + 0.01)])


def _log_odds(share: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.asarray((np.log(share) - np.log1p(-share)).clip(-_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS))


def _volume_so_far(states: States) -> list[np.ndarray]:
    """The log of the window's volume over its forecast, now and a step ago. Tracking must make up for the change."""
    orders, rows, first = states.batch.orders, states.rows, states.first
    earlier = states.batch.start_of(np.maximum(states.cur_step - 1, 0), rows)
    traded, expected = (
        orders.from_history(name)[rows, np.array([states.tick, earlier])] - orders.from_history(name)[rows, first]
        for name in ("volume_so_far", "expected_so_far")
    )
    over_forecast = np.where(orders.day[rows] > 0, divided(traded, expected, 1.0), 1.0)
    return list(np.log(over_forecast + VOLUME_FLOOR))


def _provider_features(states: States) -> tuple[np.ndarray, np.ndarray]:
    """Two arrays: the features of today's and yesterday's latest bars that have ended, and those of their first."""
    orders, rows, tick = states.batch.orders, states.rows, states.tick
    has_begun = (tick > 0)[:, None]
    today_latest = np.where(has_begun, orders.today[rows, np.maximum(tick - 1, 0)], 0.0)
    today_first = np.where(has_begun, orders.today[rows, 0], 0.0)
    latest = today_latest, orders.yesterday[rows, orders.bars[rows] - 1]
    earliest = today_first, orders.yesterday[rows, 0]
    if np.isnan(np.concatenate([*latest, *earliest], axis=1)).any():
        check_features(states, np.where(states.is_past[:, :, None], states.today, 0.0), states.yesterday)
    return np.concatenate(latest, axis=1), np.concatenate(earliest, axis=1)
