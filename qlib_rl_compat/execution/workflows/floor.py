"""Judging checkpoints on the validation days. Under ``trainer.floor``, a run keeps its start unless one is better."""

from __future__ import annotations

import numpy as np
import pandas as pd
import torch
from qlib.rl.order_execution.policy import PPOActor

from qlib_rl_compat.engine.acting import run_policy
from qlib_rl_compat.engine.actions import VolumePaceActionInterpreter
from qlib_rl_compat.engine.days import DAY_NANOSECONDS
from qlib_rl_compat.engine.direct.policy import DirectPolicy
from qlib_rl_compat.engine.executions import Yardsticks
from qlib_rl_compat.engine.sure_gain import is_sure_gain
from qlib_rl_compat.execution.workflows.agent import Agent, same_random_state
from qlib_rl_compat.execution.workflows.order_lists import OrderList

PREFERENCE = 0.5
"""The start's logit for a pace of 1, where the other paces have 0. It leaves room to explore."""


def start_as_vwap(agent: Agent) -> None:
    """Make a pace of 1 the choice of Qlib's PPO and DQN in every state. Other policies start as they are."""
    action = agent.parts["action_interpreter"]
    if not isinstance(action, VolumePaceActionInterpreter) or 1 not in action.paces:
        return
    with torch.no_grad():
        for actor in (module for module in agent.policy.modules() if isinstance(module, PPOActor)):
            last = actor.layer_out[0]
            last.weight.zero_()
            last.bias.zero_()
            last.bias[action.paces.index(1)] = PREFERENCE


def _validate(agent: Agent, orders: OrderList) -> pd.DataFrame:
    """A row for each order: its day, the policy's figures, and the part of its score that the prices gave."""
    tables, was_training = [], agent.policy.training
    with same_random_state():
        for book in agent.engine.books(orders):
            run_policy(book, agent.decider())
            day = book.orders.times[:, 0] // DAY_NANOSECONDS
            from_prices = book.price_gain(np.arange(len(day)))
            tables.append(
                pd.DataFrame({"day": day, "from_prices": from_prices, **Yardsticks(book.orders).figures(book)})
            )
    agent.policy.train(was_training)
    return pd.concat(tables, ignore_index=True)


class Validation:
    """Runs the agent's policy, as it is at each call, on the validation orders."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self._orders = agent, agent.orders("valid")
        self.objective = agent.engine.rules.objective
        self.knows_luck = isinstance(agent.policy, DirectPolicy)
        """Whether the policy has a part that never aims at prices, so that what they give that part is luck."""

    def table(self) -> pd.DataFrame:
        """A row for each order. Its `luck` is what prices gave the cost network's schedule, and 0 for other policies.

        That luck cancels between a buy and its mirror image. Among a desk's own orders it drowns any gain in costs.
        """
        table = _validate(self._agent, self._orders)
        if not self.knows_luck:
            return table.assign(luck=0.0)
        uses_prices = self._agent.policy.uses_prices
        if not uses_prices:
            return table.assign(luck=table["from_prices"])
        uses_prices.fill_(False)
        try:
            return table.assign(luck=_validate(self._agent, self._orders)["from_prices"])
        finally:
            uses_prices.fill_(True)


def clears_floor(table: pd.DataFrame, start: pd.DataFrame, objective: str) -> bool:
    """Whether a policy is surely better than the one that training started from, by their `Validation.table`."""
    scores, floor = ((each["score"] - each["luck"]).to_numpy() for each in (table, start))
    return is_sure_gain(scores, floor, start["day"].to_numpy(), objective)
