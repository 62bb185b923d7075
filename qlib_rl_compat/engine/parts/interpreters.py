"""Qlib's state and action interpreters on arrays, and two action interpreters that Qlib lacks."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, Sequence

import numpy as np
import qlib.rl  # noqa: F401 (before gym, whose notice is then left out)
from gym import spaces
from qlib.rl.data.native import IntradayBacktestData
from qlib.rl.interpreter import ActionInterpreter
from qlib.rl.order_execution.interpreter import (
    CategoricalActionInterpreter,
    CurrentStepStateInterpreter,
    DummyStateInterpreter,
    FullHistoryStateInterpreter,
    TwapRelativeActionInterpreter,
)

from qlib_rl_compat.engine.data.days import is_qlibs_provider, quotes_in
from qlib_rl_compat.engine.data.orders import check_source, day_of
from qlib_rl_compat.engine.parts.protocol import ArrayCounterpart
from qlib_rl_compat.engine.simulation.rollout import States, share_of_rest

if TYPE_CHECKING:
    from qlib.rl.order_execution.state import SAOEState


class ArrayFullHistoryStateInterpreter(ArrayCounterpart, FullHistoryStateInterpreter):
    """Qlib's ``FullHistoryStateInterpreter`` with ``on_arrays``, for a subclass to build on.

    It shows today's features so far, all of yesterday's, and the position after each step.

    Args:
        max_step: The most steps that an order takes.
        data_ticks: The bars in a day.
        data_dim: The number of features of a bar.
        processed_data_provider: Where the features come from, or its config. Only Qlib's
            ``HandlerProcessedDataProvider`` runs on arrays.
    """

    def fits_arrays(self) -> bool:
        """Check the data provider.

        Returns:
            Whether it is Qlib's own and unchanged, so that ``on_arrays`` can read its files.
        """
        return is_qlibs_provider(self.processed_data_provider)

    def on_arrays(self, states: States) -> dict[str, np.ndarray]:
        """Observe many orders.

        Args:
            states: The orders' states.

        Returns:
            The keys of Qlib's observation, each with a row for each order.

        Raises:
            ValueError: A feature has no value, or an order takes more than `max_step` steps.
        """
        orders, rows = states.batch.orders, states.rows
        tick, max_step = states.tick, self.max_step
        has_time = tick < states.stop
        now = np.where(has_time, orders.times[rows, tick * has_time], orders.end[rows])
        today, yesterday = states.today, states.yesterday
        today[orders.feature_times[rows] >= now[:, None]] = 0.0  # as Qlib's _mask_future_info does
        check_features(states, today, yesterday)
        positions = states.batch.position_after[rows, : max_step - 1]
        history = np.zeros((len(rows), max_step), np.float32)
        history[:, 0] = states.amount
        history[:, 1 : positions.shape[1] + 1] = positions
        return {
            "data_processed": today,
            "data_processed_prev": yesterday,
            "acquiring": states.buying.astype(np.int32),
            "cur_tick": np.minimum(tick, self.data_ticks - 1).astype(np.int32),
            "cur_step": _cur_step(max_step, states).astype(np.int32),
            "num_step": np.full(len(rows), max_step, np.int32),
            "target": states.amount.astype(np.float32),
            "position": states.position.astype(np.float32),
            "position_history": history,
        }


class ArrayCurrentStepStateInterpreter(ArrayCounterpart, CurrentStepStateInterpreter):
    """Qlib's ``CurrentStepStateInterpreter`` with ``on_arrays``, for a subclass to build on.

    It shows the order's side, amount, position and step, and nothing of the market.

    Args:
        max_step: The most steps that an order takes.
    """

    def on_arrays(self, states: States) -> dict[str, np.ndarray]:
        """Observe many orders.

        Args:
            states: The orders' states.

        Returns:
            The keys of Qlib's observation, each with a value for each order.

        Raises:
            ValueError: An order takes more than `max_step` steps.
        """
        return {
            "acquiring": states.buying,
            "cur_step": _cur_step(self.max_step, states),
            "num_step": np.full(len(states), self.max_step),
            "target": states.amount,
            "position": states.position,
        }


class ArrayDummyStateInterpreter(ArrayCounterpart, DummyStateInterpreter):
    """Qlib's ``DummyStateInterpreter`` with ``on_arrays``."""

    def on_arrays(self, states: States) -> dict[str, np.ndarray]:
        return {"DUMMY": np.ones(len(states), np.int32)}


class ArrayCategoricalActionInterpreter(ArrayCounterpart, CategoricalActionInterpreter):
    """Qlib's ``CategoricalActionInterpreter`` with ``on_arrays``, for a subclass to build on.

    An action chooses a share of the whole order.

    Args:
        values: The share for each action. A number ``n`` stands for 0, 1/n, 2/n and so on up to 1.
        max_step: The number of steps. If it is given, the last step trades all that is left.
    """

    def on_arrays(self, states: States, actions: np.ndarray) -> np.ndarray:
        """Turn the actions of many orders into amounts.

        Args:
            states: The orders' states.
            actions: Each order's choice among the `values`.

        Returns:
            The shares that each order is to trade in its next step.
        """
        position = states.position
        wanted = np.minimum(position, states.amount * np.array(self.action_values, float)[actions.astype(int)])
        is_last = states.cur_step >= (np.inf if self.max_step is None else self.max_step - 1)
        return np.asarray(np.where(is_last, position, wanted))


class ArrayTwapRelativeActionInterpreter(ArrayCounterpart, TwapRelativeActionInterpreter):
    """Qlib's ``TwapRelativeActionInterpreter`` with ``on_arrays``, for a subclass to build on.

    An action is a multiple of the amount that would spread the position evenly over the steps that are left.
    """

    def on_arrays(self, states: States, actions: np.ndarray) -> np.ndarray:
        """Turn the actions of many orders into amounts.

        Args:
            states: The orders' states.
            actions: Each order's multiple of TWAP's amount.

        Returns:
            The shares that each order is to trade in its next step.
        """
        position = states.position
        bars = states.stop - states.first
        # Qlib's estimate is one step short for a window that starts within a step. It then trades all that is left.
        steps_left = -(-bars // states.batch.settings.bars_per_step) - states.cur_step
        with np.errstate(all="ignore"):
            return np.asarray(np.fmin(position, position / steps_left * actions))


class ShareActionInterpreter(ActionInterpreter):
    """An action is the share of the position to trade, from 0 to 1. `DirectPolicy` acts through this."""

    @property
    def action_space(self) -> spaces.Box:
        """One number from 0 to 1."""
        return spaces.Box(0.0, 1.0, shape=(), dtype=np.float64)

    def interpret(self, state: SAOEState, action: float) -> float:
        """Turn one order's action into an amount.

        Args:
            state: Qlib's state of the order.
            action: The share of its position to trade.

        Returns:
            The shares to trade in the next step.
        """
        return float(state.position * action)

    def on_arrays(self, states: States, actions: np.ndarray) -> np.ndarray:
        """Turn the actions of many orders into amounts.

        Args:
            states: The orders' states.
            actions: The share of its position that each order is to trade.

        Returns:
            The shares that each order is to trade in its next step.
        """
        return np.asarray(states.position * actions)


class VolumePaceActionInterpreter(ActionInterpreter):
    """Action ``i`` trades at ``paces[i]`` times the pace that would spread what is left over the usual volume.

    The last step trades all that is left.

    Args:
        paces: The multiple for each action. A pace of 1 follows VWAP.
        curve: The usual volume of a bar in each step of the day, in any unit. If it is None, each symbol has its own
            curve, from its previous 60 days in `data_dir`.
        bars_per_step: The bars in one of the simulator's steps.
        data_dir: The simulator's ``data_dir``. Give it only if `curve` is None.

    Raises:
        ValueError: A pace is negative, a volume is not above 0, or both or neither of `curve` and `data_dir` are given.
    """

    def __init__(
        self,
        paces: Sequence[float],
        curve: Sequence[float] | None,
        bars_per_step: int,
        data_dir: str | Path | None = None,
    ) -> None:
        super().__init__()
        if not (len(paces) and all(0 <= pace < math.inf for pace in paces)):
            raise ValueError(f"paces is {paces!r}, but must be a list of numbers from 0.")
        if (curve is None) == (data_dir is None):
            raise ValueError("Give either a curve for all symbols, or curve: null and the data_dir of their own days.")
        if curve is not None and not (len(curve) and all(0 < volume < math.inf for volume in curve)):
            raise ValueError(f"curve is {curve!r}, but must be a list of numbers above 0, one for each step of a day.")
        self.paces = list(paces)
        self.curve = None if curve is None else list(curve)
        self.bars_per_step = bars_per_step
        self.data_dir = data_dir

    @property
    def action_space(self) -> spaces.Discrete:
        """One choice for each pace."""
        return spaces.Discrete(len(self.paces))

    def interpret(self, state: SAOEState, action: int) -> float:
        """Turn one order's action into an amount.

        Args:
            state: Qlib's state of the order.
            action: A position in `paces`.

        Returns:
            The shares to trade in the next step.

        Raises:
            ValueError: The simulator's steps are not of `bars_per_step` bars, or `curve` ends before the order does.
        """
        if not isinstance(state.backtest_data, IntradayBacktestData):  # Qlib's full backtest counts minutes there
            self._check_step(state.ticks_per_step)
        tick = state.ticks_index.searchsorted(state.cur_time)
        stop = state.ticks_index.searchsorted(state.ticks_for_order[-1]) + 1
        next_tick = min((tick // self.bars_per_step + 1) * self.bars_per_step, stop)
        ticks = np.array([tick, next_tick, stop])
        if self.data_dir is None:
            volumes = self._on_curve(ticks)
        else:
            stock, day = day_of(state.order, quotes_in(self.data_dir))
            volumes = stock.history.curve[day, ticks]
        share = self._paced(np.asarray(action), share_of_rest(*volumes), next_tick == stop)
        return float(state.position * share)

    def on_arrays(self, states: States, actions: np.ndarray) -> np.ndarray:
        """Turn the actions of many orders into amounts.

        Args:
            states: The orders' states.
            actions: Each order's position in `paces`.

        Returns:
            The shares that each order is to trade in its next step.

        Raises:
            ValueError: As for `interpret`, or `data_dir` has other bars than the simulator's.
        """
        self._check_step(states.batch.settings.bars_per_step)
        shares = self._paced(actions, self.usual_share(states), states.next_tick == states.stop)
        return np.asarray(states.position * shares)

    def usual_share(self, states: States) -> np.ndarray:
        """What a pace of 1 trades.

        Args:
            states: The orders' states.

        Returns:
            The share of each order's position, for its next step.
        """
        if self.data_dir is None:
            return states.share_by(self._on_curve)
        check_source(states.batch.orders, states.rows[0], self.data_dir, "action")
        return states.vwap_share

    def _paced(self, actions: np.ndarray, usual: np.ndarray, is_last: np.ndarray) -> np.ndarray:
        """The share of the position that each action trades, where a pace of 1 trades the `usual` share."""
        return np.where(is_last, 1.0, np.minimum(np.take(self.paces, actions) * usual, 1.0))

    def _on_curve(self, ticks: np.ndarray) -> np.ndarray:
        """The sum of `curve` over the bars before each tick."""
        assert self.curve is not None
        so_far = np.append(0.0, np.repeat(self.curve, self.bars_per_step).cumsum())
        if ticks.max() >= len(so_far):
            raise ValueError(
                f"The action interpreter's curve has {len(self.curve)} steps of {self.bars_per_step} bars, but an "
                f"order runs until bar {ticks.max()}. Give curve one number for each step of a day."
            )
        return np.asarray(so_far[ticks])

    def _check_step(self, bars_per_step: int) -> None:
        if bars_per_step != self.bars_per_step:
            raise ValueError(
                f"The action interpreter has bars_per_step={self.bars_per_step}, but the simulator's steps have "
                f"{bars_per_step} bars. Change it, and give curve one number for each such step of a day."
            )


def _cur_step(max_step: int, states: States) -> np.ndarray:
    """The step number that Qlib shows, which stays below `max_step` even after the last step."""
    steps = states.cur_step
    for row in states.rows[steps > max_step]:
        raise ValueError(
            f"Cannot execute {states.batch.orders.name(row)}: it takes more than the state interpreter's "
            f"max_step={max_step} steps. Raise max_step."
        )
    return np.asarray(np.minimum(steps, max_step - 1))


def check_features(states: States, *features: np.ndarray) -> None:
    """Raise ValueError for a missing value in the orders' features, shaped (order, bar, column)."""
    for values in features:
        if values.size and np.isnan(values.min()):
            row, bar, column = np.argwhere(np.isnan(values))[0]
            raise ValueError(
                f"Cannot execute {states.batch.orders.name(states.rows[row])}: feature {column + 1} has no value in "
                f"bar {bar + 1}. Fill it or drop that day."
            )
