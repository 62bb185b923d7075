"""The interpreters and the reward of a batched run. A part that the engine does not reproduce is refused."""

from __future__ import annotations

from typing import TYPE_CHECKING, Collection, NoReturn

import numpy as np
from qlib.rl.reward import RewardCombination

from qlib_rl_compat.engine import rewards
from qlib_rl_compat.engine.actions import AMOUNTS
from qlib_rl_compat.engine.book import Book
from qlib_rl_compat.engine.observations import OBSERVERS, Observations
from qlib_rl_compat.provenance import runs_library_code_only

if TYPE_CHECKING:
    from qlib.rl import ActionInterpreter, Reward, StateInterpreter


class UnsupportedPartError(ValueError):
    """``batched`` was asked to run something that it does not reproduce."""

    part = ""


def refuse(what: str, remedy: str = "") -> NoReturn:
    """Raise UnsupportedPartError."""
    error = UnsupportedPartError(
        f"parallel_mode batched cannot run {what}. {remedy}{' ' if remedy else ''}"
        'Set parallel_mode (in Python, finite_env_type) to "dummy", which runs anything.'
    )
    error.part = what
    raise error


def require_exactly(role: str, part: object, classes: Collection[type]) -> None:
    """Refuse a class or an instance unless it is exactly of one of these classes, with every method unchanged."""
    cls = part if isinstance(part, type) else type(part)
    if cls not in classes:
        covered = ", ".join(each.__name__ for each in classes)
        refuse(f"the {role} {cls.__name__}", f"It covers {covered}, and no subclass.")
    if not runs_library_code_only(part):
        refuse(f"this {cls.__name__}, because one of its methods has been replaced")


def _require_reward(reward: Reward) -> None:
    require_exactly("reward", reward, rewards.PAYERS)
    if type(reward) is RewardCombination:
        for part, _ in reward.rewards.values():
            _require_reward(part)


class Parts:
    def __init__(self, state: StateInterpreter, action: ActionInterpreter, reward: Reward | None = None) -> None:
        require_exactly("state interpreter", state, OBSERVERS)
        require_exactly("action interpreter", action, AMOUNTS)
        if reward is not None:
            _require_reward(reward)
        self.state, self.action, self.reward = state, action, reward

    def observe(self, book: Book, rows: np.ndarray) -> Observations:
        """The observations, stacked."""
        return OBSERVERS[type(self.state)](self.state, book, rows)

    def amounts(self, book: Book, rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """What each order's action asks to trade."""
        return AMOUNTS[type(self.action)](self.action, book, rows, actions)

    def pay(self, book: Book, rows: np.ndarray) -> tuple[np.ndarray, rewards.Logs]:
        """The rewards for the step just taken, and what the reward logs."""
        logs: rewards.Logs = {}
        paid = rewards.pay(self.reward, book, rows, logs)
        for row in rows[~np.isfinite(paid)]:
            raise ValueError(f"The reward for {book.orders.name(row)} is not a finite number. Check that day's prices.")
        return paid, logs
