"""A VWAP that updates its forecast of the day's volume, in the manner of Busseti and Boyd (2015)."""

from __future__ import annotations

import functools

import numpy as np

from qlib_rl_compat.engine.arrays import divided
from qlib_rl_compat.engine.baselines.base import Baseline, Trial
from qlib_rl_compat.engine.history import POWER, step_weights
from qlib_rl_compat.engine.rollout import Decide
from qlib_rl_compat.engine.states import States

TILTS = (0, 0.1, 0.2, 0.4, 0.8)
RIDGE = 10.0  # in days of a symbol: keeps a forecast from few days close to the usual curve


class DynamicVwap(Baseline):
    """Each later bar's log volume is regressed on the surprises in volume so far, over all symbols."""

    name, label = "dynamic_vwap", "dynamic VWAP"
    description = (
        "Forecasts the rest of the day's volume again at every step, from the volume so far. The forecast is fitted "
        "on the training days, and how early to trade is tuned on the validation days."
    )

    def fit(self, trial: Trial) -> None:
        orders = trial.train.orders
        days = np.column_stack([np.unique(orders.symbol, return_inverse=True)[1], orders.day])
        rows = np.unique(days, axis=0, return_index=True)[1]
        self._news, self._surprise = orders.from_history("volume_news")[rows], orders.from_history("surprise")[rows]
        self._regressions: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        plans: list[Decide] = [functools.partial(self._cheapest, tilt=tilt) for tilt in TILTS]
        plans.append(self._tracking)
        self._plan = max(plans, key=trial.score)

    def on_arrays(self, states: States) -> np.ndarray:
        return self._plan(states)

    def _regression(self, tick: int) -> tuple[np.ndarray, np.ndarray]:
        """For each bar, the coefficients of its surprise on the news at `tick`, and the variance that they leave."""
        if tick not in self._regressions:
            news = _with_ones(self._news.take(tick, axis=1, mode="clip"))
            weights = np.linalg.solve(news.T @ news + RIDGE * np.eye(news.shape[1]), news.T @ self._surprise)
            self._regressions[tick] = weights, ((self._surprise - news @ weights) ** 2).mean(axis=0)
        return self._regressions[tick]

    def _expected(self, states: States, power: float) -> np.ndarray:
        """Each bar's volume to this power, taking its log to be normal."""
        orders, rows, ticks = states.book.orders, states.rows, states.tick
        logs = power * orders.from_history("expected")[rows, :-1].astype(float)
        news, bars = _with_ones(orders.from_history("volume_news")[rows, ticks]), range(logs.shape[1])
        for tick in np.unique(ticks).tolist():
            weights, variance = (each.take(bars, -1, mode="clip") for each in self._regression(tick))
            logs[ticks == tick] += power * news[ticks == tick] @ weights + power**2 * variance / 2
        return np.asarray(np.exp(logs))

    def _cheapest(self, states: States, tilt: float) -> np.ndarray:
        """Spreads what is left for the least expected impact. A `tilt` above 0 moves some of it earlier."""
        weights = step_weights(self._expected(states, -POWER), states.book.rules.bars_per_step)
        earlier_first = np.exp(-tilt * np.arange(weights.shape[1]) / weights.shape[1])
        return np.asarray(states.position * states.weighted_share(weights * earlier_first))

    def _tracking(self, states: States) -> np.ndarray:
        """Keeps the share of the order that is filled at the share of the window's volume that has traded."""
        volume = np.where(states.is_past, np.nan_to_num(states.volume), self._expected(states, 1.0))
        by_step_end, in_all = (
            (volume * states.bars(states.first, end)).sum(1) for end in (states.next_tick, states.stop)
        )
        to_hold = states.amount * (1 - divided(by_step_end, in_all, 1.0))
        return np.asarray((states.position - to_hold).clip(min=0))


def _with_ones(news: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(news)), news])
