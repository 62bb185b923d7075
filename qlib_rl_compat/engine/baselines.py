"""Schedules that a policy is compared with. None of them sees its own day beyond the bars that have ended."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Callable

import numpy as np
import pandas as pd

from qlib_rl_compat.engine.arrays import divided
from qlib_rl_compat.engine.data.history import FORECAST_EXPONENT, step_weights
from qlib_rl_compat.engine.parts.interpreters import VolumePaceActionInterpreter
from qlib_rl_compat.engine.parts.protocol import array_method
from qlib_rl_compat.engine.parts.runner import by_state, one_each
from qlib_rl_compat.engine.policy_runner import run_policy
from qlib_rl_compat.engine.simulation import objectives
from qlib_rl_compat.engine.simulation.batch import OrderBatch
from qlib_rl_compat.engine.simulation.objectives import USUAL_SIZE
from qlib_rl_compat.engine.simulation.rollout import Decide, States, run, share_of_rest, twap_amounts

if TYPE_CHECKING:
    from qlib.rl import ActionInterpreter
    from qlib.rl.order_execution.state import SAOEState

URGENCIES = (0.01, 0.25, 0.5, 0.75, 1, 1.4, 2, 2.8, 4, 5.6, 8)
"""The values of kappa times the window's length that `VolumeAlmgrenChriss` tries."""
LARGEST_URGENCY = 50.0
FRONT_LOADINGS = (0, 0.1, 0.2, 0.4, 0.8)
"""The rates, over a whole day, at which `DynamicVwap` tries to let the weights of later bars fall."""
RIDGE = 10.0  # in days of a symbol: keeps a forecast from few days close to the usual curve
FEWEST_IN_WINDOW = 4
"""`AverageSchedule` gives a window a pace of its own if the policy made this many requests for that side and step."""
NEWTON_ROUNDS = 8


@dataclass
class TuningData:
    """What `Baseline.fit` may learn from. It holds no test day.

    Args:
        train: Orders of the training days, before their first step.
        valid: The same for the validation days.
        policy: Makes the function that gives the amounts of the policy being judged, for one batch of orders.
        action_interpreter: That policy's action interpreter, if it has one.
    """

    train: OrderBatch
    valid: OrderBatch
    policy: Callable[[], Decide]
    action_interpreter: ActionInterpreter | None

    def score(self, decide: Decide) -> float:
        """Try a schedule on the validation days.

        Args:
            decide: A function from `States` to the amount that each order is to trade next.

        Returns:
            Its mean score in bp, without what the prices happened to give. Without costs, its mean fill rate.
        """
        batch = run(self.valid.restarted(), decide)
        if batch.settings.costs is None:
            return float(batch.filled_shares().sum(axis=1).mean())
        rows = np.arange(len(batch.orders))
        return float((batch.score(rows) - batch.price_gain(rows)).mean())


class Baseline:
    """A schedule that a policy is compared with.

    A subclass defines `amount` for one order, or ``on_arrays(states)``, or both. ``on_arrays`` takes the `States` of
    many orders, and returns the shares that each is to trade in its next step. If a baseline fails on a test order,
    take it out of the config's ``baselines`` and resume the run.

    Attributes:
        name: Comes before its columns in a run's tables. By default, the class's name in lower case with underscores.
        label: Its name within a sentence of the report. By default `name`, or else the class's name.
        description: What the report says that it does.
    """

    name = ""
    label = ""
    description = ""

    def fit(self, tuning: TuningData) -> None:
        """Learn or tune whatever the baseline needs. It is called once, before the baseline is judged.

        Args:
            tuning: The orders of the training and validation days. ``tuning.score(decide)`` takes a function from
                `States` to amounts, and gives its mean score on the validation days, without what the prices happened
                to give.
        """

    def amount(self, state: SAOEState) -> float:
        """What one order is to trade in its next step.

        Args:
            state: Qlib's state of the order.

        Returns:
            A number of shares, from 0 to ``state.position``.

        Raises:
            NotImplementedError: The subclass does not define this method.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method amount(state) or on_arrays(states).")

    def decider(self) -> Decide:
        """Choose between ``on_arrays`` and `amount`. The workflow calls this once for each batch of orders.

        Returns:
            A function from `States` to the amount that each order is to trade next.

        Raises:
            ValueError: A subclass overrides ``on_arrays``, but inherits an `amount` that would then differ from it.
        """
        method = array_method(self, "amount")
        if method is None:
            return by_state(self.amount)

        def decide(states: States) -> np.ndarray:
            return one_each(method(states), states.rows, self)

        return decide

    def entry(self) -> dict[str, str]:
        """Describe the baseline for a run's ``result.json``.

        Returns:
            Its `name`, `label` and `description`, with their defaults filled in.
        """
        class_name = type(self).__name__
        name = self.name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", class_name).lower()
        return {"name": name, "label": self.label or self.name or class_name, "description": self.description}


def built_in() -> list[Baseline]:
    """A new instance of each baseline that every run is compared with, in the sequence in which a verdict has them."""
    return [Vwap(), Twap(), DynamicVwap(), AlmgrenChriss(), VolumeAlmgrenChriss(), AverageSchedule()]


class Twap(Baseline):
    """The time-weighted schedule."""

    name = "twap"
    label = "TWAP"
    description = "Spreads what is left evenly over the bars that are left."

    def on_arrays(self, states: States) -> np.ndarray:
        return twap_amounts(states)


class Vwap(Baseline):
    """The volume-weighted schedule, which the verdict is against by default."""

    name = "vwap"
    label = "VWAP"
    description = "Spreads what is left as the symbol's volume was spread on its previous 60 days."

    def on_arrays(self, states: States) -> np.ndarray:
        return np.asarray(states.position * states.vwap_share)


class AlmgrenChriss(Baseline):
    """The schedule of Almgren and Chriss (2000), with a fixed urgency."""

    name = "almgren_chriss"
    label = "Almgren-Chriss"
    description = "Trades early to cut price risk, by the clock, with kappa times the window's length at 1."

    def on_arrays(self, states: States) -> np.ndarray:
        return _almgren_chriss(states, _ticks(states), 1.0)


class VolumeAlmgrenChriss(Baseline):
    """The same schedule on a clock that runs with the usual volume."""

    name = "volume_almgren_chriss"
    label = "Almgren-Chriss in volume time"
    description = "Trades ahead of VWAP, with the urgency that did best on the validation days."
    urgency = 1.0

    def fit(self, tuning: TuningData) -> None:
        self.urgency = max(URGENCIES, key=lambda each: tuning.score(functools.partial(self._amounts, urgency=each)))

    def on_arrays(self, states: States) -> np.ndarray:
        return self._amounts(states, self.urgency)

    def _amounts(self, states: States, urgency: float) -> np.ndarray:
        orders, settings, rows = states.batch.orders, states.batch.settings, states.rows
        scale: np.ndarray | float = 1.0
        if settings.objective == "shortfall":  # kappa squared is the charge for risk over that for impact
            size = divided(states.amount, orders.from_history("usual_volume")[rows], USUAL_SIZE) / USUAL_SIZE
            scale = np.sqrt(objectives.aversions(orders, settings.risk_aversion)[rows] / size**FORECAST_EXPONENT)
        times = orders.usual_curve(rows, _ticks(states))
        return _almgren_chriss(states, times, np.clip(urgency * scale, URGENCIES[0], LARGEST_URGENCY))


def _ticks(states: States) -> np.ndarray:
    """For each order, the window's start, now, the step's end and the window's end, in bars."""
    return np.stack([states.first, states.tick, states.next_tick, states.stop], axis=1)


def _almgren_chriss(states: States, times: np.ndarray, urgency: np.ndarray | float) -> np.ndarray:
    """The next amounts of Almgren and Chriss's schedule, in which holdings fall as sinh(urgency * time left).

    `times` has the four moments of `_ticks`, in bars or in volume. The time left is a share of the window.
    """
    start, end = times[:, :1], times[:, -1:]
    time_left = divided(end - times[:, 1:], end - start)
    holdings = np.sinh(time_left.T * urgency)
    return np.asarray(states.position * share_of_rest(*-holdings))


class DynamicVwap(Baseline):
    """A VWAP that updates its forecast of the day's volume, in the manner of Busseti and Boyd (2015).

    Each later bar's surprise in volume is regressed on the `StockHistory.volume_signals` so far, over all symbols.
    """

    name = "dynamic_vwap"
    label = "dynamic VWAP"
    description = (
        "Forecasts the rest of the day's volume again at every step, from the volume so far. The forecast is fitted "
        "on the training days, and how early to trade is tuned on the validation days."
    )

    def fit(self, tuning: TuningData) -> None:
        orders = tuning.train.orders
        symbol_numbers = np.unique(orders.symbol, return_inverse=True)[1]
        one_per_day = np.unique(np.column_stack([symbol_numbers, orders.day]), axis=0, return_index=True)[1]
        self._signals = orders.from_history("volume_signals")[one_per_day]
        self._surprise = orders.from_history("surprise")[one_per_day]
        self._regressions: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        schedules: list[Decide] = [functools.partial(self._cheapest, front_loading=each) for each in FRONT_LOADINGS]
        schedules.append(self._tracking)
        self._schedule = max(schedules, key=tuning.score)

    def on_arrays(self, states: States) -> np.ndarray:
        return self._schedule(states)

    def _regression(self, tick: int) -> tuple[np.ndarray, np.ndarray]:
        """For each bar, the coefficients of its surprise on the signals at `tick`, and the variance that they leave."""
        if tick not in self._regressions:
            signals = _with_intercept(self._signals.take(tick, axis=1, mode="clip"))
            ridge = RIDGE * np.eye(signals.shape[1])
            weights = np.linalg.solve(signals.T @ signals + ridge, signals.T @ self._surprise)
            variance = ((self._surprise - signals @ weights) ** 2).mean(axis=0)
            self._regressions[tick] = weights, variance
        return self._regressions[tick]

    def _expected_volume(self, states: States, power: float) -> np.ndarray:
        """The expectation of each bar's volume to this power, taking its log to be normal."""
        orders, rows, ticks = states.batch.orders, states.rows, states.tick
        logs = power * orders.from_history("expected_log_volume")[rows, :-1].astype(float)
        signals = _with_intercept(orders.from_history("volume_signals")[rows, ticks])
        bars = range(logs.shape[1])
        for tick in np.unique(ticks).tolist():
            weights, variance = (each.take(bars, -1, mode="clip") for each in self._regression(tick))
            logs[ticks == tick] += power * signals[ticks == tick] @ weights + power**2 * variance / 2
        return np.asarray(np.exp(logs))

    def _cheapest(self, states: States, front_loading: float) -> np.ndarray:
        """Spreads what is left for the least expected impact. A `front_loading` above 0 moves some of it earlier."""
        illiquidity = self._expected_volume(states, -FORECAST_EXPONENT)
        weights = step_weights(illiquidity, states.batch.settings.bars_per_step)
        earlier_first = np.exp(-front_loading * np.arange(weights.shape[1]) / weights.shape[1])
        return np.asarray(states.position * states.weighted_share(weights * earlier_first))

    def _tracking(self, states: States) -> np.ndarray:
        """Keeps the share of the order that is filled at the share of the window's volume that has traded."""
        volume = np.where(states.is_past, np.nan_to_num(states.volume), self._expected_volume(states, 1.0))
        by_step_end = (volume * states.bars(states.first, states.next_tick)).sum(1)
        in_window = (volume * states.bars(states.first, states.stop)).sum(1)
        to_hold = states.amount * (1 - divided(by_step_end, in_window, 1.0))
        return np.asarray((states.position - to_hold).clip(min=0))


def _with_intercept(signals: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(signals)), signals])


class AverageSchedule(Baseline):
    """What the policy asks for on average, with no regard to the day.

    A policy's requests may follow the volume, the clock, a curve of its own or fixed shares. The best fit counts.
    """

    name = "static"
    label = "its own average schedule"
    description = (
        "What the policy asked for on average on the validation days, for each side, window and step. It does not "
        "react to the day, so the lead over it is what reacting earns."
    )

    def fit(self, tuning: TuningData) -> None:
        candidates = [
            _Paces(lambda states: states.position * states.vwap_share),
            _Paces(twap_amounts),
            _Paces(lambda states: states.amount, by_own_step=True),
        ]
        action = tuning.action_interpreter
        if isinstance(action, VolumePaceActionInterpreter) and action.curve is not None:
            candidates.append(_Paces(lambda states: states.position * action.usual_share(states)))
        policy = tuning.policy()

        def decide_and_record(states: States) -> np.ndarray:
            amounts = policy(states)
            for candidate in candidates:
                candidate.record(states, amounts)
            return amounts

        run_policy(tuning.valid.restarted(), decide_and_record)
        self._paces = min(candidates, key=_Paces.fit)

    def on_arrays(self, states: States) -> np.ndarray:
        return self._paces.amounts(states)


class _Paces:
    """A policy's requests as multiples of a reference amount, for each side and step, and for each common window.

    Args:
        reference: Gives the amounts that a pace of 1 trades.
        by_own_step: Whether steps are counted from each order's start. Otherwise they are counted from the day's.
    """

    def __init__(self, reference: Decide, by_own_step: bool = False) -> None:
        self._reference = reference
        self._by_own_step = by_own_step
        self._requests: list[pd.DataFrame] = []

    def _keys(self, states: States) -> dict[str, np.ndarray]:
        """Two numbers for each order: one for its side and step, and one for those and its window.

        The lowest bit is the side. An order's last step has the number 0, whenever it comes.
        """
        step = states.cur_step if self._by_own_step else states.tick // states.batch.settings.bars_per_step
        side_and_step = 2 * np.where(states.next_tick < states.stop, step + 1, 0) + states.buying
        return {"pooled": side_and_step, "window": (states.first << 40) + (states.stop << 20) + side_and_step}

    def record(self, states: States, amounts: np.ndarray) -> None:
        """Note what the policy asked for. A schedule made from its fills would fill less under a volume limit."""
        position, whole = states.position, states.amount
        requests = {
            **self._keys(states),
            "asked": np.minimum(amounts, position) / whole,
            "reference": self._reference(states) / whole,
            "position": position / whole,
        }
        self._requests.append(pd.DataFrame(requests))

    def fit(self) -> float:
        """Find the paces, and return their squared error on the recorded requests."""
        requests = pd.concat(self._requests)
        self._pooled = _mean_paces(requests, "pooled", fewest=1)
        self._by_window = _mean_paces(requests, "window", fewest=FEWEST_IN_WINDOW)
        paces = self._look_up({key: requests[key].to_numpy() for key in ("pooled", "window")})
        fitted = np.minimum(paces * requests["reference"], requests["position"])
        return float(((fitted - requests["asked"]) ** 2).sum())

    def _look_up(self, keys: dict[str, np.ndarray]) -> np.ndarray:
        """Each order's pace: its window's, or else its side's, or else the other side's. NaN if there is none."""
        paces = self._by_window.reindex(keys["window"]).to_numpy()
        other_side = keys["pooled"] ^ 1
        for fallback in (keys["pooled"], other_side):
            paces = np.where(np.isnan(paces), self._pooled.reindex(fallback).to_numpy(), paces)
        return np.asarray(paces)

    def amounts(self, states: States) -> np.ndarray:
        """The next amounts at the fitted paces."""
        paces = self._look_up(self._keys(states))
        reference = self._reference(states)
        without_pace = states.position * states.vwap_share if self._by_own_step else reference
        wanted = np.where(np.isnan(paces), without_pace, paces * reference)
        return np.asarray(np.minimum(wanted, states.position))


def _mean_paces(requests: pd.DataFrame, key: str, fewest: int) -> pd.Series:
    """The pace that asks for as much in all as the requests did, given that none can exceed the position.

    There is one for each value of the column `key` that has at least `fewest` requests.
    """
    group, keys = pd.factorize(requests[key])
    asked, reference, position = (requests[name].to_numpy() for name in ("asked", "reference", "position"))
    paces = divided(np.bincount(group, asked), np.bincount(group, reference), 1.0)
    for _ in range(NEWTON_ROUNDS):  # the total is linear in the pace, with a bend wherever a position is reached
        wanted = paces[group] * reference
        missing = np.bincount(group, asked - np.minimum(wanted, position))
        paces += divided(missing, np.bincount(group, reference * (wanted < position)))
    return pd.Series(paces, keys)[np.bincount(group) >= fewest]
