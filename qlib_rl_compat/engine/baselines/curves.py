"""Baselines that are fixed before the day begins."""

from __future__ import annotations

import functools

import numpy as np

from qlib_rl_compat.engine import objectives
from qlib_rl_compat.engine.arrays import divided
from qlib_rl_compat.engine.baselines.base import Baseline, Trial
from qlib_rl_compat.engine.history import POWER
from qlib_rl_compat.engine.objectives import USUAL_SIZE
from qlib_rl_compat.engine.rollout import evenly
from qlib_rl_compat.engine.states import States, share_of_rest

URGENCIES = (0.01, 0.25, 0.5, 0.75, 1, 1.4, 2, 2.8, 4, 5.6, 8)
LARGEST_URGENCY = 50.0


class Twap(Baseline):
    name, label = "twap", "TWAP"
    description = "Spreads what is left evenly over the bars that are left."

    def on_arrays(self, states: States) -> np.ndarray:
        return evenly(states)


class Vwap(Baseline):
    name, label = "vwap", "VWAP"
    description = "Spreads what is left as the symbol's volume was spread on its previous 60 days."

    def on_arrays(self, states: States) -> np.ndarray:
        return np.asarray(states.position * states.vwap_share)


def _almgren_chriss(states: States, clock: np.ndarray, urgency: np.ndarray | float) -> np.ndarray:
    """The next amounts of Almgren and Chriss's schedule, in which holdings fall as sinh(urgency * time left).

    The time left is a share of the window. `clock` has the times of the window's start, now, the step's end and the
    window's end.
    """
    left = divided(clock[:, -1:] - clock[:, 1:], clock[:, -1:] - clock[:, :1])
    return np.asarray(states.position * share_of_rest(*-np.sinh(left.T * urgency)))


def _ticks(states: States) -> np.ndarray:
    """For each order, the window's start, now, the step's end and the window's end, in bars."""
    return np.stack([states.first, states.tick, states.next_tick, states.stop], axis=1)


class AlmgrenChriss(Baseline):
    name, label = "almgren_chriss", "Almgren-Chriss"
    description = "Trades early to cut price risk, by the clock, with kappa times the window's length at 1."

    def on_arrays(self, states: States) -> np.ndarray:
        return _almgren_chriss(states, _ticks(states), 1.0)


class VolumeAlmgrenChriss(Baseline):
    name, label = "volume_almgren_chriss", "Almgren-Chriss in volume time"
    description = "Trades ahead of VWAP, with the urgency that did best on the validation days."
    urgency = 1.0

    def fit(self, trial: Trial) -> None:
        self.urgency = max(URGENCIES, key=lambda each: trial.score(functools.partial(self._amounts, urgency=each)))

    def on_arrays(self, states: States) -> np.ndarray:
        return self._amounts(states, self.urgency)

    def _amounts(self, states: States, urgency: float) -> np.ndarray:
        orders, rules, rows = states.book.orders, states.book.rules, states.rows
        scale: np.ndarray | float = 1.0
        if rules.objective == "shortfall":  # kappa squared is the charge for risk over that for impact
            size = divided(states.amount, orders.from_history("usual_volume")[rows], USUAL_SIZE) / USUAL_SIZE
            scale = np.sqrt(objectives.aversions(orders, rules.risk_aversion)[rows] / size**POWER)
        clock = orders.usual_curve(rows, _ticks(states))
        return _almgren_chriss(states, clock, np.clip(urgency * scale, URGENCIES[0], LARGEST_URGENCY))
