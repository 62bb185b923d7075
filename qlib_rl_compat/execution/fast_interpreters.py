"""Qlib's order-execution interpreters without DataFrame operations, and with each space built once."""

from __future__ import annotations

from types import ModuleType
from typing import Any, Callable

import numpy as np
import pandas as pd

from qlib_rl_compat.execution import history
from qlib_rl_compat.execution.fast_simulator import is_clock
from qlib_rl_compat.execution.overrides import unchanged
from qlib_rl_compat.patching import require, wrap

# class: (its space, what that space depends on)
_SPACES: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "FullHistoryStateInterpreter": ("observation_space", lambda self: (self.max_step, self.data_ticks, self.data_dim)),
    "CurrentStepStateInterpreter": ("observation_space", lambda self: self.max_step),
    "DummyStateInterpreter": ("observation_space", lambda self: None),
    "CategoricalActionInterpreter": ("action_space", lambda self: len(self.action_values)),
    "TwapRelativeActionInterpreter": ("action_space", lambda self: None),
}


def _remember(owner: Any, name: str, settings: Callable[[Any], Any]) -> None:
    build = getattr(owner, name).fget

    def get(self: Any) -> Any:
        # A subclass that builds on this space may change it, so it gets a new one each time.
        if getattr(type(self), name) is not remembered:
            return build(self)
        key, known = settings(self), vars(self).get("_built_space")
        if known is None or known[0] != key:
            known = vars(self)["_built_space"] = (key, build(self))
        return known[1]

    remembered = property(get)
    setattr(owner, name, remembered)


def spaces_once(module: ModuleType) -> None:
    for owner, (name, _) in _SPACES.items():
        require(module, f"{owner}.{name}.fget")
    for owner, (name, settings) in _SPACES.items():
        _remember(getattr(module, owner), name, settings)


def array_observations(module: ModuleType) -> None:
    interpreter = require(module, "FullHistoryStateInterpreter")
    require(interpreter, "interpret", "self", "state")
    canonicalize = require(module, "canonicalize")
    has_stock_mask = unchanged(interpreter, "_mask_future_info")

    def as_array(frame: Any) -> Any:
        values = frame.values if type(frame) is pd.DataFrame else np.array(frame)
        return values.astype(np.float32, order="C") if values.dtype.kind == "f" else canonicalize(np.array(values))

    def known_so_far(self: Any, today: Any, now: Any) -> Any:
        if has_stock_mask(self) and type(today) is pd.DataFrame and is_clock(today.index, now):
            values = as_array(today)
            if values.dtype.kind == "f":
                values[today.index.values.searchsorted(now.asm8) :] = 0.0
                return values
        return as_array(self._mask_future_info(today, now))

    @wrap(interpreter, "interpret")
    def interpret(original: Any, self: Any, state: Any) -> Any:
        order, now, ticks = state.order, state.cur_time, state.ticks_index
        if not is_clock(ticks, now):
            return original(self, state)
        day = pd.Timestamp(order.start_time.date())
        data = self.processed_data_provider.get_data(
            stock_id=order.stock_id, date=day, feature_dim=self.data_dim, time_index=ticks
        )
        steps = history.unread_steps(state, "history_steps")
        if steps is None:
            past = state.history_steps["position"].to_numpy()
        else:
            past = [step.value("history_steps", "position") for step in steps]
        positions = np.zeros(self.max_step + 1, np.float32)
        positions[0] = order.amount
        positions[1 : len(past) + 1] = past
        return {
            "data_processed": known_so_far(self, data.today, now),
            "data_processed_prev": as_array(data.yesterday),
            "acquiring": np.array(order.direction == order.BUY, np.int32),
            "cur_tick": np.array(min(int(ticks.values.searchsorted(now.asm8)), self.data_ticks - 1), np.int32),
            "cur_step": np.array(min(state.cur_step, self.max_step - 1), np.int32),
            "num_step": np.array(self.max_step, np.int32),
            "target": np.array(order.amount, np.float32),
            "position": np.array(state.position, np.float32),
            "position_history": positions[:-1].copy(),
        }
