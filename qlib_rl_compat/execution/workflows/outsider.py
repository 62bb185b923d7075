"""A policy of any kind in a config's setting."""

from __future__ import annotations

from typing import Callable

import numpy as np
from qlib.rl import ActionInterpreter, StateInterpreter
from tianshou.data import Batch
from tianshou.policy import BasePolicy

from qlib_rl_compat.engine.acting import Acting
from qlib_rl_compat.engine.baselines.base import Baseline
from qlib_rl_compat.engine.one_by_one import by_state
from qlib_rl_compat.engine.rollout import Decide
from qlib_rl_compat.engine.states import States
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.project.settings import Config
from qlib_rl_compat.execution.workflows.agent import Contestant


class Outsider(Contestant):
    """A policy that `train` did not make, among a config's parts. An interpreter that is None is the config's."""

    def __init__(
        self, config: Config, policy: object, state: StateInterpreter | None, action: ActionInterpreter | None
    ) -> None:
        super().__init__(config, config["runtime"].get("seed", 1))
        given = {"state_interpreter": state, "action_interpreter": action}
        self.parts.update({name: part for name, part in given.items() if part is not None})
        self._policy = policy
        if not (isinstance(policy, (BasePolicy, Baseline)) or hasattr(policy, "predict") or callable(policy)):
            raise InputError(
                f"policy is a {type(policy).__name__}, but must be a function of an order's state, a Baseline, a "
                "tianshou policy, or an object with predict()."
            )
        if any(given.values()) and not (isinstance(policy, BasePolicy) or hasattr(policy, "predict")):
            raise InputError(
                "A function or a Baseline gets the state and gives the amount, so it takes no interpreter."
            )

    def decider(self) -> Decide:
        policy = self._policy
        if isinstance(policy, Baseline):
            return policy.decider()
        if isinstance(policy, BasePolicy):
            return Acting(policy, self.interpreters())
        if hasattr(policy, "predict"):
            return self._by_prediction(policy.predict)
        assert callable(policy)
        return by_state(policy)

    def _by_prediction(self, predict: Callable[..., tuple[np.ndarray, object]]) -> Decide:
        parts, memory = self.interpreters(), None

        def decide(states: States) -> np.ndarray:
            nonlocal memory
            # Orders that have ended are shown too, so that a policy's memory keeps its rows.
            seen = parts.observe(states.book, np.arange(len(states.book.orders)))
            remembered: dict[str, object] = {} if memory is None else {"state": memory}
            actions, memory = predict(
                dict(seen.items()) if isinstance(seen, Batch) else seen, deterministic=True, **remembered
            )
            return parts.amounts(states.book, states.rows, np.asarray(actions)[states.rows])

        return decide
