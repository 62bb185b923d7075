"""What the policy asks for on average, with no regard to the day. The lead over this is what reacting earns."""

from __future__ import annotations

from typing import Callable

import numpy as np
import pandas as pd

from qlib_rl_compat.engine.acting import run_policy
from qlib_rl_compat.engine.actions import VolumePaceActionInterpreter
from qlib_rl_compat.engine.arrays import divided
from qlib_rl_compat.engine.baselines.base import Baseline, Trial
from qlib_rl_compat.engine.states import States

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
        step = states.cur_step if self._by_own_step else states.tick // states.book.rules.bars_per_step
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


class Static(Baseline):
    """A policy's requests may follow the volume, the clock, a curve of its own or fixed shares. The best fit counts."""

    name, label = "static", "its own average schedule"
    description = (
        "What the policy asked for on average on the validation days, for each side, window and step. It does not "
        "react to the day, so the lead over it is what reacting earns."
    )

    def fit(self, trial: Trial) -> None:
        kinds = [
            _Paces(lambda states: states.position * states.vwap_share),
            _Paces(lambda states: states.position * states.twap_share),
            _Paces(lambda states: states.amount, by_own_step=True),
        ]
        action = trial.action_interpreter
        if isinstance(action, VolumePaceActionInterpreter) and action.curve is not None:
            kinds.append(_Paces(lambda states: states.position * action.usual_share(states)))
        policy = trial.policy()

        def watched(states: States) -> np.ndarray:
            amounts = policy(states)
            for kind in kinds:
                kind.add(states, amounts)
            return amounts

        run_policy(trial.valid.restarted(), watched)
        self._paces = min(kinds, key=_Paces.fit)

    def on_arrays(self, states: States) -> np.ndarray:
        return self._paces.amounts(states)
