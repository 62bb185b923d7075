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
from qlib_rl_compat.engine.data.history import THINNEST
from qlib_rl_compat.engine.data.orders import FeatureFiles, check_source, load_orders
from qlib_rl_compat.engine.parts.interpreters import check_features
from qlib_rl_compat.engine.simulation import objectives
from qlib_rl_compat.engine.simulation.batch import OrderBatch, SimulatorSettings
from qlib_rl_compat.engine.simulation.rollout import States, share_of_rest

if TYPE_CHECKING:
    from qlib.rl.order_execution.state import SAOEState

CLOCK_FEATURES, ORDER_FEATURES, VOLUME_FEATURES, MOVE_FEATURES = 13, 4, 11, 4
_LARGEST_LOG_ODDS = 9.0


class MarketStateInterpreter(StateInterpreter):
    """The time, the order's window and size, today's volume against the usual, and the provider's features.

    An observation has `features`, which are the same for a buy and a sell, `price_features`, which matter by the
    `side`, and `vwap_share`, the share of the position that VWAP would trade in the next step.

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
        """The observation of one order, from Qlib's state of it."""
        given, window, provider = state.order, state.ticks_for_order, self.processed_data_provider
        order = Order(given.stock_id, given.amount, given.direction, window[0], window[-1] + pd.Timedelta(1, "s"))
        vars(order)["risk_aversion"] = getattr(given, "risk_aversion", np.nan)
        features = FeatureFiles(features_of(provider), None, len(provider.feature_columns_today))
        batch = OrderBatch(
            load_orders([order], quotes_in(provider.data_dir), features, False), SimulatorSettings(self.bars_per_step)
        )
        batch.tick[0] = min(state.ticks_index.searchsorted(state.cur_time), batch.orders.stop[0])
        batch.steps[0] = batch.tick[0] // self.bars_per_step - batch.orders.first[0] // self.bars_per_step
        return {name: values[0, ...] for name, values in self._observe(States(batch, np.zeros(1, int))).items()}

    def on_arrays(self, states: States) -> dict[str, np.ndarray]:
        """The observations of many orders, with a row for each."""
        if states.batch.settings.bars_per_step != self.bars_per_step:
            raise ValueError(
                f"The state interpreter has bars_per_step={self.bars_per_step}, but the simulator's steps have "
                f"{states.batch.settings.bars_per_step} bars. Change it."
            )
        check_source(states.batch.orders, states.rows[0], self.processed_data_provider.data_dir, "state")
        return self._observe(states)

    def _observe(self, states: States) -> dict[str, np.ndarray]:
        orders, rows = states.batch.orders, states.rows
        now, ticks = (rows, states.tick), (rows, np.array([states.tick, states.next_tick, states.stop]))
        vwap_share, expected = states.vwap_share, orders.from_history("expected_so_far")
        cheapest = share_of_rest(*orders.from_history("cheapest_curve", self.bars_per_step)[ticks])
        over_vwap = _log_odds(cheapest) - _log_odds(vwap_share)
        in_window = expected[rows, states.stop] - expected[rows, states.first]
        size = np.log(np.where(orders.day[rows] > 0, states.amount / in_window, objectives.USUAL_SIZE))
        sizes_of_moves, moves = np.split(orders.from_history("price_news")[now], [2], axis=1)
        news = np.column_stack([orders.from_history("volume_news")[now], sizes_of_moves, *_volume_so_far(states)])
        aversion = np.log(objectives.aversions(orders, states.batch.settings.risk_aversion)[rows] + 0.01)
        of_order = np.column_stack([over_vwap, _log_odds(vwap_share) - _log_odds(states.twap_share), size, aversion])
        latest, earliest = _provided(states)
        return {
            "features": np.column_stack([self._clock(states), of_order, news, latest]).astype(np.float32),
            "price_features": np.column_stack([moves, latest, earliest]).astype(np.float32),
            "side": np.where(states.buying, -1.0, 1.0).astype(np.float32),
            "vwap_share": vwap_share,
        }

    def _clock(self, states: States) -> np.ndarray:
        """The time of day, the way through the order's window, and whether it is a Monday or a Friday."""
        orders, tick, first, stop = states.batch.orders, states.tick, states.first, states.stop
        bars = orders.bars[states.rows]
        time, steps_left = tick / bars, np.ceil(stop / self.bars_per_step) - tick // self.bars_per_step
        weekday = (orders.times[states.rows, 0] // DAY_NANOSECONDS + 3) % 7  # Day 0 was a Thursday.
        waves = [wave(np.pi * turns * time) for turns in (1, 2, 4) for wave in (np.sin, np.cos)]
        window = (tick - first) / (stop - first), stop / bars, 1 / np.maximum(steps_left, 1)
        return np.column_stack([time, tick == 0, *waves, *window, weekday == 0, weekday == 4])


def _log_odds(share: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.asarray((np.log(share) - np.log1p(-share)).clip(-_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS))


def _volume_so_far(states: States) -> list[np.ndarray]:
    """The log of the window's volume over its forecast, now and a step earlier. A tracker makes up for the change."""
    orders, rows, first = states.batch.orders, states.rows, states.first
    earlier = states.batch.start_of(np.maximum(states.cur_step - 1, 0), rows)
    traded, expected = (
        orders.from_history(name)[rows, np.array([states.tick, earlier])] - orders.from_history(name)[rows, first]
        for name in ("volume_so_far", "expected_so_far")
    )
    over_forecast = np.where(orders.day[rows] > 0, divided(traded, expected, 1.0), 1.0)
    return list(np.log(over_forecast + THINNEST))


def _provided(states: States) -> tuple[np.ndarray, np.ndarray]:
    """The features of today's and yesterday's latest bars that have ended, and of their first."""
    orders, rows, tick = states.batch.orders, states.rows, states.tick
    has_begun, last = (tick > 0)[:, None], orders.bars[rows] - 1
    latest = np.where(has_begun, orders.today[rows, np.maximum(tick - 1, 0)], 0.0), orders.yesterday[rows, last]
    earliest = np.where(has_begun, orders.today[rows, 0], 0.0), orders.yesterday[rows, 0]
    if np.isnan(np.concatenate([*latest, *earliest], axis=1)).any():
        check_features(states, np.where(states.is_past[:, :, None], states.today, 0.0), states.yesterday)
    return np.concatenate(latest, axis=1), np.concatenate(earliest, axis=1)
