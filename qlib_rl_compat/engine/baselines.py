"""Schedules that a policy is compared with. None of them sees its own day beyond the bars that have ended."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Callable

import numpy as np
import pandas as pd

from qlib_rl_compat.engine.arrays import divided
from qlib_rl_compat.engine.data.history import POWER, step_weights
from qlib_rl_compat.engine.parts.interpreters import VolumePaceActionInterpreter
from qlib_rl_compat.engine.parts.protocol import array_method
from qlib_rl_compat.engine.parts.runner import by_state, one_each
from qlib_rl_compat.engine.policy_runner import run_policy
from qlib_rl_compat.engine.simulation import metrics, objectives
from qlib_rl_compat.engine.simulation.batch import OrderBatch
from qlib_rl_compat.engine.simulation.objectives import USUAL_SIZE
from qlib_rl_compat.engine.simulation.rollout import Decide, States, run, share_of_rest, twap_amounts

if TYPE_CHECKING:
    from qlib.rl import ActionInterpreter
    from qlib.rl.order_execution.state import SAOEState


@dataclass
class TuningData:
    """What a baseline may learn from: the orders of the training and validation days, before their first step."""

    train: OrderBatch
    valid: OrderBatch
    policy: Callable[[], Decide]
    """Gives the policy that is being judged, for one book."""
    action_interpreter: ActionInterpreter | None

    def score(self, decide: Decide) -> float:
        """The mean score on the validation days, without what the prices happened to give."""
        batch, rows = run(self.valid.restarted(), decide), np.arange(len(self.valid.orders))
        if batch.settings.costs is None:
            return float(metrics.filled_shares(batch).sum(axis=1).mean())
        return float((batch.score(rows) - batch.stakes(rows).price(metrics.filled_shares(batch))).mean())


class Baseline:
    """A schedule that a policy is compared with. A subclass defines `amount`, or ``on_arrays(states)``, or both."""

    name = ""
    """Comes before its columns in a run's tables. By default it is made from the class's name."""
    label = ""
    """As it reads within a sentence."""
    description = ""

    def fit(self, tuning: TuningData) -> None:
        """Learn or tune whatever the baseline needs. It is called once, before the baseline is judged.

        Args:
            trial: The orders of the training and validation days.
        """

    def amount(self, state: SAOEState) -> float:
        """What one order is to trade in its next step.

        Args:
            state: Qlib's state of the order.

        Returns:
            A number of shares, from 0 to ``state.position``.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method amount(state) or on_arrays(states).")

    def decider(self) -> Decide:
        """The function that gives the next amounts of a batch of orders. Each batch needs a new one."""
        method = array_method(self, "amount")
        if method is None:
            return by_state(self.amount)

        def decide(states: States) -> np.ndarray:
            return one_each(method(states), states.rows, self)

        return decide

    def entry(self) -> dict[str, str]:
        """The name, the label and the description, as a run's result.json lists them."""
        name = self.name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(self).__name__).lower()
        return {"name": name, "label": self.label or self.name or type(self).__name__, "description": self.description}


URGENCIES = (0.01, 0.25, 0.5, 0.75, 1, 1.4, 2, 2.8, 4, 5.6, 8)
LARGEST_URGENCY = 50.0


class Twap(Baseline):
    name, label = "twap", "TWAP"
    description = "Spreads what is left evenly over the bars that are left."

    def on_arrays(self, states: States) -> np.ndarray:
        return twap_amounts(states)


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

    def fit(self, tuning: TuningData) -> None:
        self.urgency = max(URGENCIES, key=lambda each: tuning.score(functools.partial(self._amounts, urgency=each)))

    def on_arrays(self, states: States) -> np.ndarray:
        return self._amounts(states, self.urgency)

    def _amounts(self, states: States, urgency: float) -> np.ndarray:
        orders, settings, rows = states.batch.orders, states.batch.settings, states.rows
        scale: np.ndarray | float = 1.0
        if settings.objective == "shortfall":  # kappa squared is the charge for risk over that for impact
            size = divided(states.amount, orders.from_history("usual_volume")[rows], USUAL_SIZE) / USUAL_SIZE
            scale = np.sqrt(objectives.aversions(orders, settings.risk_aversion)[rows] / size**POWER)
        clock = orders.usual_curve(rows, _ticks(states))
        return _almgren_chriss(states, clock, np.clip(urgency * scale, URGENCIES[0], LARGEST_URGENCY))


TILTS = (0, 0.1, 0.2, 0.4, 0.8)
RIDGE = 10.0  # in days of a symbol: keeps a forecast from few days close to the usual curve


class DynamicVwap(Baseline):
    """Each later bar's log volume is regressed on the surprises in volume so far, over all symbols."""

    name, label = "dynamic_vwap", "dynamic VWAP"
    description = (
        "Forecasts the rest of the day's volume again at every step, from the volume so far. The forecast is fitted "
        "on the training days, and how early to trade is tuned on the validation days."
    )

    def fit(self, tuning: TuningData) -> None:
        orders = tuning.train.orders
        days = np.column_stack([np.unique(orders.symbol, return_inverse=True)[1], orders.day])
        rows = np.unique(days, axis=0, return_index=True)[1]
        self._news, self._surprise = orders.from_history("volume_news")[rows], orders.from_history("surprise")[rows]
        self._regressions: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        plans: list[Decide] = [functools.partial(self._cheapest, tilt=tilt) for tilt in TILTS]
        plans.append(self._tracking)
        self._plan = max(plans, key=tuning.score)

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
        orders, rows, ticks = states.batch.orders, states.rows, states.tick
        logs = power * orders.from_history("expected")[rows, :-1].astype(float)
        news, bars = _with_ones(orders.from_history("volume_news")[rows, ticks]), range(logs.shape[1])
        for tick in np.unique(ticks).tolist():
            weights, variance = (each.take(bars, -1, mode="clip") for each in self._regression(tick))
            logs[ticks == tick] += power * news[ticks == tick] @ weights + power**2 * variance / 2
        return np.asarray(np.exp(logs))

    def _cheapest(self, states: States, tilt: float) -> np.ndarray:
        """Spreads what is left for the least expected impact. A `tilt` above 0 moves some of it earlier."""
        weights = step_weights(self._expected(states, -POWER), states.batch.settings.bars_per_step)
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


FEWEST_IN_WINDOW = 4
ROUNDS = 8
Unit = Callable[[States], np.ndarray]


def _mean_paces(seen: pd.DataFrame, key: str, fewest: int) -> pd.Series:
    """For each value of the key, the pace that asks for as much in all, given that no request exceeds the position."""
    group, keys = pd.factorize(seen[key])
    asked, unit, most = (seen[name].to_numpy() for name in ("asked", "unit", "most"))
    paces = divided(np.bincount(group, asked), np.bincount(group, unit), 1.0)
    for _ in range(ROUNDS):  # of Newton's method, on a line with a few bends
        wanted = paces[group] * unit
        missing = np.bincount(group, asked - np.minimum(wanted, most))
        paces += divided(missing, np.bincount(group, unit * (wanted < most)))
    return pd.Series(paces, keys)[np.bincount(group) >= fewest]


class _Paces:
    """Requests as multiples of one kind of amount, for each side and step, and for each window that is common."""

    def __init__(self, unit: Unit, by_own_step: bool = False) -> None:
        self._unit, self._by_own_step = unit, by_own_step
        self._seen: list[pd.DataFrame] = []

    def _keys(self, states: States) -> dict[str, np.ndarray]:
        """Two numbers for each order: one for its side and step, and one for those and its window."""
        step = states.cur_step if self._by_own_step else states.tick // states.batch.settings.bars_per_step
        side_and_step = 2 * np.where(states.next_tick < states.stop, step + 1, 0) + states.buying  # 0 is the last
        return {"pooled": side_and_step, "window": (states.first << 40) + (states.stop << 20) + side_and_step}

    def add(self, states: States, amounts: np.ndarray) -> None:
        """Note what the policy asked for. A schedule made from its fills would fill less under a volume limit."""
        shares = {"asked": np.minimum(amounts, states.position), "unit": self._unit(states), "most": states.position}
        self._seen.append(
            pd.DataFrame({**self._keys(states), **{name: each / states.amount for name, each in shares.items()}})
        )

    def fit(self) -> float:
        """Find the paces, and return their squared error on the requests that were noted."""
        seen = pd.concat(self._seen)
        self._tables = {
            key: _mean_paces(seen, key, fewest) for key, fewest in (("pooled", 1), ("window", FEWEST_IN_WINDOW))
        }
        fitted = np.minimum(
            self._paces({key: seen[key].to_numpy() for key in self._tables}) * seen["unit"], seen["most"]
        )
        return float(((fitted - seen["asked"]) ** 2).sum())

    def _paces(self, keys: dict[str, np.ndarray]) -> np.ndarray:
        """Each order's pace. A side without orders takes the other side's, and is NaN if neither has any."""
        pooled, window = self._tables["pooled"], self._tables["window"]
        paces = window.reindex(keys["window"]).to_numpy()
        for fallback in (keys["pooled"], keys["pooled"] ^ 1):
            paces = np.where(np.isnan(paces), pooled.reindex(fallback).to_numpy(), paces)
        return np.asarray(paces)

    def amounts(self, states: States) -> np.ndarray:
        """The next amounts at the fitted paces."""
        paces, position = self._paces(self._keys(states)), states.position
        usual = position * states.vwap_share if self._by_own_step else self._unit(states)
        wanted = np.where(np.isnan(paces), usual, paces * self._unit(states))
        return np.asarray(np.minimum(wanted, position))


class AverageSchedule(Baseline):
    """A policy's requests may follow the volume, the clock, a curve of its own or fixed shares. The best fit counts."""

    name, label = "static", "its own average schedule"
    description = (
        "What the policy asked for on average on the validation days, for each side, window and step. It does not "
        "react to the day, so the lead over it is what reacting earns."
    )

    def fit(self, tuning: TuningData) -> None:
        kinds = [
            _Paces(lambda states: states.position * states.vwap_share),
            _Paces(lambda states: states.position * states.twap_share),
            _Paces(lambda states: states.amount, by_own_step=True),
        ]
        action = tuning.action_interpreter
        if isinstance(action, VolumePaceActionInterpreter) and action.curve is not None:
            kinds.append(_Paces(lambda states: states.position * action.usual_share(states)))
        policy = tuning.policy()

        def watched(states: States) -> np.ndarray:
            amounts = policy(states)
            for kind in kinds:
                kind.add(states, amounts)
            return amounts

        run_policy(tuning.valid.restarted(), watched)
        self._paces = min(kinds, key=_Paces.fit)

    def on_arrays(self, states: States) -> np.ndarray:
        return self._paces.amounts(states)


def built_in() -> list[Baseline]:
    """A new one of each baseline that every run is compared with. A verdict names the first one first."""
    return [Vwap(), Twap(), DynamicVwap(), AlmgrenChriss(), VolumeAlmgrenChriss(), AverageSchedule()]
