"""The interpreters and the reward on a book. Each runs on arrays if it can, and otherwise one order at a time."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Mapping, Sequence

import numpy as np
from qlib.rl.interpreter import GymSpaceValidationError
from qlib.rl.utils import LogLevel
from tianshou.data import Batch

from qlib_rl_compat.engine import actions as _actions  # noqa: F401 (these three define the stand-ins for Qlib's parts)
from qlib_rl_compat.engine import observations as _observations  # noqa: F401
from qlib_rl_compat.engine import rewards as _rewards  # noqa: F401
from qlib_rl_compat.engine.book import Book
from qlib_rl_compat.engine.errors import UnsupportedPartError as UnsupportedPartError
from qlib_rl_compat.engine.one_by_one import OneByOne
from qlib_rl_compat.engine.protocol import ArrayMethod, Observations
from qlib_rl_compat.engine.protocol import array_method as array_method
from qlib_rl_compat.engine.states import States
from qlib_rl_compat.envs import stacking

if TYPE_CHECKING:
    from gym import Space
    from qlib.rl import ActionInterpreter, Reward, StateInterpreter

_logger = logging.getLogger(__name__)


class Parts:
    """For each step, call `amounts`, step the book, and call `pay` if there is a reward. `observe` at any time."""

    def __init__(
        self,
        state: StateInterpreter,
        action: ActionInterpreter,
        reward: Reward | None = None,
        loglevel: int = LogLevel.PERIODIC,
    ) -> None:
        self.state, self.action, self.reward = state, action, reward
        self._spaces = state.observation_space, action.action_space
        self._observe, self._amounts = _method(state, "interpret"), _method(action, "interpret")
        self._pay = _nothing if reward is None else _method(reward, "reward")
        self.on_arrays = None not in (self._observe, self._amounts, self._pay)
        """Whether all of the parts run on arrays."""
        slow = (None if self._observe else state, None if self._amounts else action, None if self._pay else reward)
        self._one_by_one = OneByOne(slow, self._spaces, self._observe_each, int(loglevel))
        self._checks_observations = not type(state).__module__.startswith(("qlib.", "qlib_rl_compat."))

    def observe(self, book: Book, rows: np.ndarray) -> Observations | Batch:
        """The observations, stacked."""
        if self._observe is None:
            envs = self._one_by_one.observed(book, rows)
            return stacking.stack([env.status["obs_history"][-1] for env in envs], as_batch=True)
        observations = self._observe(States(book, rows))
        if self._checks_observations:
            _check(self._spaces[0], observations, len(rows), f"An observation of {type(self.state).__name__}")
        return observations

    def _observe_each(self, book: Book, rows: np.ndarray) -> Sequence[object]:
        each: Sequence[object] = stacking.unstack(self.observe(book, rows))
        return each

    def amounts(self, book: Book, rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """What each order's action asks to trade."""
        if self._amounts is None:
            return self._one_by_one.amounts(book, rows, stacking.unstack(actions))
        if not self.on_arrays:
            self._one_by_one.note_actions(book, rows, stacking.unstack(actions))
        _check(self._spaces[1], actions, len(rows), "The action")
        return one_each(self._amounts(States(book, rows), actions), rows, self.action)

    def pay(self, book: Book, rows: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The rewards for the step just taken, and what a reward on arrays logs."""
        states = States(book, rows)
        paid = one_each(self._pay(states), rows, self.reward) if self._pay else None
        if paid is None or not self.on_arrays:
            paid = self._one_by_one.pay(book, rows, paid)
        for row in rows[~np.isfinite(paid)]:
            raise ValueError(f"The reward for {book.orders.name(row)} is not a finite number. Check that day's prices.")
        return paid, states.logs

    def start_afresh(self) -> None:
        """Parts that are called for each order forget all orders so far."""
        self._one_by_one.envs.clear()

    def own_logs(self, rows: np.ndarray) -> list[dict[str, tuple[int, object]]]:
        """After `pay`: what the other parts logged for each row, as a level and a value by name. Empty if none."""
        return [] if self.on_arrays else self._one_by_one.logs(rows)


def _method(part: object, one_order: str) -> ArrayMethod:
    method = array_method(part, one_order)
    if method is None:
        _logger.debug("%s has no on_arrays that stands for it, so it is called for each order.", type(part).__name__)
    return method


def _nothing(states: States) -> np.ndarray:
    return np.zeros(len(states))


def one_each(values: np.ndarray, rows: np.ndarray, part: object) -> np.ndarray:
    """What an ``on_arrays`` gave, if it is a number for each order."""
    if np.shape(values) != rows.shape:
        raise ValueError(
            f"{type(part).__name__}.on_arrays gave the shape {np.shape(values)}, but must give one number for each "
            f"of the {len(rows)} orders."
        )
    return np.asarray(values, float)


def _check(space: Space, values: Observations, count: int, what: str) -> None:
    """Qlib's validation, for a stack of dicts, boxes or choices."""
    if isinstance(getattr(space, "spaces", None), Mapping):
        if not isinstance(values, (Mapping, Batch)) or set(values.keys()) != set(space.spaces):
            raise GymSpaceValidationError(f"{what} does not have the keys of its space.", space, values)
        for key, part in space.spaces.items():
            _check(part, values[key], count, f"{what}, under {key},")
        return
    stack = np.asarray(values)
    if space.shape is not None and stack.shape != (count, *space.shape):
        raise GymSpaceValidationError(f"{what} does not have the shape of its space.", space, stack[:1])
    if hasattr(space, "low"):
        in_space = stack.astype(space.dtype) if space.dtype.kind == "f" else stack
        valid = ((in_space >= space.low) & (in_space <= space.high)).reshape(count, -1).all(axis=1)
    elif space.shape == ():
        start = getattr(space, "start", 0)
        valid = (stack >= start) & (stack < start + space.n) & (stack.dtype.kind in "iub")
    else:
        valid = np.array([space.contains(each) for each in stack])
    if not valid.all():
        raise GymSpaceValidationError(f"{what} is not in its space.", space, stack[valid.argmin()])
