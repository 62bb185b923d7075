"""``trainer.floor``: a policy starts as VWAP, and a run keeps that start unless validation shows better."""

from __future__ import annotations

import numpy as np
import pandas as pd
import torch
from qlib.rl.order_execution.policy import PPOActor

from qlib_rl_compat.engine.acting import run_policy
from qlib_rl_compat.engine.actions import VolumePaceActionInterpreter
from qlib_rl_compat.engine.days import DAY_NANOSECONDS
from qlib_rl_compat.engine.executions import Yardsticks
from qlib_rl_compat.engine.sure_gain import is_sure_gain
from qlib_rl_compat.execution.workflows.agent import Agent, same_random_state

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


class Floor:
    """Made while the agent's policy is the one that training starts from."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self._orders = agent, agent.orders("valid")
        self._start = self._validate()

    def _validate(self) -> pd.DataFrame:
        tables, was_training = [], self._agent.policy.training
        with same_random_state():
            for book in self._agent.engine.books(self._orders):
                figures = Yardsticks(book.orders).figures(run_policy(book, self._agent.decider()))
                tables.append(pd.DataFrame({"day": book.orders.times[:, 0] // DAY_NANOSECONDS, **figures}))
        self._agent.policy.train(was_training)
        return pd.concat(tables)

    def figures(self) -> dict[str, float]:
        """The start's, as a trainer names them."""
        return {f"val/{name}": float(np.mean(self._start[name])) for name in ("pa", "cost_bp", "net_pa", "score")}

    def is_cleared(self) -> bool:
        """Whether the policy, as it is now, is surely better than the start."""
        scores, start, days = (
            each.to_numpy() for each in (self._validate()["score"], self._start["score"], self._start["day"])
        )
        return is_sure_gain(scores, start, days, self._agent.engine.rules.objective)
