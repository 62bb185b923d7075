"""Qlib's order-execution interpreters without DataFrame operations, and with each space built once."""

from __future__ import annotations

import functools
import math
from types import ModuleType
from typing import Any, Callable

import numpy as np
import pandas as pd

from qlib_rl_compat.execution import history
from qlib_rl_compat.execution.clock import clock_of, midnight
from qlib_rl_compat.execution.deferred import unread
from qlib_rl_compat.execution.overrides import unchanged
from qlib_rl_compat.patching import replace, require, wrap

_KEYS = (
    *("data_processed", "data_processed_prev", "acquiring", "cur_tick", "cur_step", "num_step"),
    *("target", "position", "position_history"),
)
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

    interpreter = module.FullHistoryStateInterpreter
    has_stock_space = unchanged(interpreter, "observation_space")

    @replace(interpreter, "validate")
    def validate(self: Any, obs: Any) -> None:
        if not (has_stock_space(self) and _is_valid(self, obs)):
            super(interpreter, self).validate(obs)


def _is_valid(interpreter: Any, seen: Any) -> bool:
    """FullHistoryStateInterpreter's space, spelt out. False only means that the space itself must be asked."""
    if type(seen) is not dict or tuple(seen) != _KEYS or set(map(type, seen.values())) != {np.ndarray}:
        return False
    day, steps = (interpreter.data_ticks, interpreter.data_dim), interpreter.max_step
    if [(value.dtype, value.shape) for value in seen.values()] != _layout(day, steps):
        return False
    today, yesterday, *numbers = seen.values()
    buying, tick, step, total, target, position, positions = (number.tolist() for number in numbers)
    amounts = [target, position, *positions]
    return bool(
        buying in (0, 1)
        and 0 <= tick < day[0]
        and 0 <= step < total == steps
        and min(amounts) >= 0
        # NaN anywhere spreads to this sum.
        and not math.isnan(sum(amounts) + float(np.vdot(today, yesterday)))
    )


@functools.lru_cache(maxsize=16)
def _layout(day: tuple[int, int], steps: int) -> list[tuple[Any, Any]]:
    real, whole = np.dtype(np.float32), np.dtype(np.int32)
    return [(real, day)] * 2 + [(whole, ())] * 4 + [(real, ())] * 2 + [(real, (steps,))]


def array_observations(module: ModuleType) -> None:
    interpreter = require(module, "FullHistoryStateInterpreter")
    require(interpreter, "interpret", "self", "state")
    canonicalize = require(module, "canonicalize")
    has_stock_mask = unchanged(interpreter, "_mask_future_info")

    def as_array(frame: Any) -> Any:
        values = frame.values if type(frame) is pd.DataFrame else np.array(frame)
        return values.astype(np.float32, order="C") if values.dtype.kind == "f" else canonicalize(np.array(values))

    def features(data: Any, name: str) -> tuple[Any, Any]:
        """A new array of today's or yesterday's features, and their index."""
        columns = unread(data, name)
        values = None if columns is None else columns.float32()
        if values is not None:
            return values, columns.index
        frame = getattr(data, name)
        return as_array(frame), frame.index if type(frame) is pd.DataFrame else None

    def known_so_far(self: Any, data: Any, now: Any) -> Any:
        values, index = features(data, "today")
        clock = clock_of(index)
        if clock is None or values.dtype.kind != "f" or not has_stock_mask(self):
            return as_array(self._mask_future_info(data.today, now))
        values[clock.ticks_before(now) :] = 0.0
        return values

    @wrap(interpreter, "interpret")
    def interpret(original: Any, self: Any, state: Any) -> Any:
        order, now, ticks = state.order, state.cur_time, state.ticks_index
        clock = clock_of(ticks, now)
        if clock is None:
            return original(self, state)
        day = midnight(order.start_time.date())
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
            "data_processed": known_so_far(self, data, now),
            "data_processed_prev": features(data, "yesterday")[0],
            "acquiring": np.array(order.direction == order.BUY, np.int32),
            "cur_tick": np.array(min(clock.ticks_before(now), self.data_ticks - 1), np.int32),
            "cur_step": np.array(min(state.cur_step, self.max_step - 1), np.int32),
            "num_step": np.array(self.max_step, np.int32),
            "target": np.array(order.amount, np.float32),
            "position": np.array(state.position, np.float32),
            "position_history": positions[:-1].copy(),
        }
