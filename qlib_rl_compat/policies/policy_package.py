"""tianshou 2.x: the ``tianshou.policy`` package, with 0.4's basic and off-policy classes."""

from __future__ import annotations

from abc import abstractmethod
from types import ModuleType
from typing import Any, Callable, NoReturn

import numpy as np
import torch
from tianshou.algorithm import Algorithm
from tianshou.algorithm.algorithm_base import Policy
from tianshou.data import Batch, ReplayBuffer
from tianshou.utils.lagged_network import polyak_parameter_update

from qlib_rl_compat.policies import classic, off_policy
from qlib_rl_compat.policies.acting import Actions, State


class BasePolicy(classic.Base, Policy):
    """tianshou 0.4's base class: a policy that also learns."""

    action_type = ""
    value_mask = staticmethod(Algorithm.value_mask)
    compute_episodic_return = staticmethod(Algorithm.compute_episodic_return)

    @abstractmethod
    def forward(self, batch: Batch, state: State = None, **kwargs: Any) -> Batch: ...

    @abstractmethod
    def learn(self, batch: Batch, *args: Any, **kwargs: Any) -> dict[str, Any]: ...

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        return batch

    def exploration_noise(self, act: Actions, batch: Batch) -> Actions:
        return act

    def add_exploration_noise(self, act: Actions, batch: Batch) -> Actions:
        return self.exploration_noise(act, batch)

    def set_agent_id(self, agent_id: int) -> None:
        self.agent_id = agent_id

    def soft_update(self, tgt: torch.nn.Module, src: torch.nn.Module, tau: float) -> None:
        polyak_parameter_update(tgt, src, tau)

    @staticmethod
    def compute_nstep_return(
        batch: Batch,
        buffer: ReplayBuffer,
        indice: np.ndarray,
        target_q_fn: Callable[[ReplayBuffer, np.ndarray], torch.Tensor],
        gamma: float = 0.99,
        n_step: int = 1,
        rew_norm: bool = False,
    ) -> Batch:
        if rew_norm:
            raise AssertionError("No tianshou release can normalise n-step returns: set reward_normalization=False.")
        return Algorithm.compute_nstep_return(batch, buffer, indice, target_q_fn, gamma, n_step)


class PGPolicy(classic.PG, BasePolicy):
    """REINFORCE, with tianshou 0.4's API."""


class A2CPolicy(classic.A2C, PGPolicy):
    """Advantage actor-critic, with tianshou 0.4's API."""


class PPOPolicy(classic.PPO, A2CPolicy):
    """Proximal policy optimisation, with tianshou 0.4's API."""


class DQNPolicy(classic.DQN, BasePolicy):
    """Deep Q-learning, with tianshou 0.4's API."""


_HOMES = {
    BasePolicy: "base",
    PGPolicy: "modelfree.pg",
    A2CPolicy: "modelfree.a2c",
    PPOPolicy: "modelfree.ppo",
    DQNPolicy: "modelfree.dqn",
}
for _row in off_policy.TABLE:
    _parent = next(cls for cls in _HOMES if cls.__name__ == _row.parent)
    _members: dict[str, object] = {**off_policy.bundle(_row), "__doc__": f"{_row.successor}, with tianshou 0.4's API."}
    if _parent is BasePolicy:
        _members["_mse_optimizer"] = staticmethod(off_policy.fit_critic)
    _HOMES[type(_row.name, (_parent,), _members)] = f"modelfree.{_row.module}"
for _class, _home in _HOMES.items():
    _class.__module__ = f"tianshou.policy.{_home}"  # what a pickle names, as on every other release

_SAME_NAME = "IQN FQF NPG TRPO REDQ BCQ CQL TD3BC GAIL PSRL"
SUCCESSORS = {
    **{f"{name}Policy": name for name in (*_SAME_NAME.split(), "DiscreteBCQ", "DiscreteCQL", "DiscreteCRR")},
    "RandomPolicy": "MARLRandomDiscreteMaskedOffPolicyAlgorithm",
    "BranchingDQNPolicy": "BDQN",
    "ImitationPolicy": "OffPolicyImitationLearning",
    "ICMPolicy": "ICMOnPolicyWrapper",
    "MultiAgentPolicyManager": "MultiAgentOffPolicyAlgorithm",
}


def _missing(name: str) -> NoReturn:
    if name not in SUCCESSORS:
        raise AttributeError(f"module 'tianshou.policy' has no attribute {name!r}")
    raise ImportError(
        f"tianshou 2 has no {name}. Its successor is tianshou.algorithm.{SUCCESSORS[name]}, "
        "which Qlib's train() and backtest() accept as it is."
    )


def populate(module: ModuleType) -> None:
    """Fill ``tianshou.policy``, or a module below it, with the classes that it had."""
    classes = {cls.__name__: cls for cls in _HOMES if cls.__module__.startswith(module.__name__)}
    vars(module).update(classes, __all__=list(classes), __getattr__=_missing)
