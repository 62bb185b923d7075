"""What a baseline is, and what it may learn from before it is judged."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Callable

import numpy as np

from qlib_rl_compat.engine import executions
from qlib_rl_compat.engine.book import Book
from qlib_rl_compat.engine.one_by_one import by_state
from qlib_rl_compat.engine.parts import one_each
from qlib_rl_compat.engine.protocol import array_method
from qlib_rl_compat.engine.rollout import Decide, run
from qlib_rl_compat.engine.states import States

if TYPE_CHECKING:
    from qlib.rl import ActionInterpreter
    from qlib.rl.order_execution.state import SAOEState


@dataclass
class Trial:
    """What a baseline may learn from: the orders of the training and validation days, before their first step."""

    train: Book
    valid: Book
    policy: Callable[[], Decide]
    """Gives the policy that is being judged, for one book."""
    action_interpreter: ActionInterpreter | None

    def score(self, decide: Decide) -> float:
        """The mean score on the validation days, without what the prices happened to give."""
        book, rows = run(self.valid.restarted(), decide), np.arange(len(self.valid.orders))
        if book.rules.costs is None:
            return float(executions.shares(book).sum(axis=1).mean())
        return float((book.score(rows) - book.stakes(rows).price(executions.shares(book))).mean())


class Baseline:
    """A schedule that a policy is compared with. A subclass defines `amount`, or ``on_arrays(states)``, or both."""

    name = ""
    """Comes before its columns in a run's tables. By default it is made from the class's name."""
    label = ""
    """As it reads within a sentence."""
    description = ""

    def fit(self, trial: Trial) -> None:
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
