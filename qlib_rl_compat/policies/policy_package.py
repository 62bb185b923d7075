"""tianshou 2.x: the ``tianshou.policy`` package, with 0.4's basic and off-policy classes."""

from __future__ import annotations

import importlib
import inspect
from abc import abstractmethod
from types import ModuleType
from typing import Any, Callable, NoReturn

import numpy as np
import torch
from tianshou.algorithm import Algorithm
from tianshou.algorithm.algorithm_base import Policy
from tianshou.data import Batch, ReplayBuffer
from tianshou.utils.lagged_network import polyak_parameter_update

from qlib_rl_compat.envs.errors import refuse_overrides
from qlib_rl_compat.policies import basic, generation, off_policy
from qlib_rl_compat.policies.acting import Actions, State

_FAMILY = {
    "BasePolicy": ("base", ""),
    "PGPolicy": ("modelfree.pg", "BasePolicy"),
    "A2CPolicy": ("modelfree.a2c", "PGPolicy"),
    "PPOPolicy": ("modelfree.ppo", "A2CPolicy"),
    "DQNPolicy": ("modelfree.dqn", "BasePolicy"),
    "DDPGPolicy": ("modelfree.ddpg", "BasePolicy"),
    "TD3Policy": ("modelfree.td3", "DDPGPolicy"),
    "SACPolicy": ("modelfree.sac", "DDPGPolicy"),
    "DiscreteSACPolicy": ("modelfree.discrete_sac", "SACPolicy"),
    "C51Policy": ("modelfree.c51", "DQNPolicy"),
    "RainbowPolicy": ("modelfree.rainbow", "C51Policy"),
    "QRDQNPolicy": ("modelfree.qrdqn", "DQNPolicy"),
}
"""Each class with its module, which pickles name, and its parent."""
_TEMPLATES = {template.__name__: template for template in (*basic.TEMPLATES, *off_policy.TEMPLATES)}
_SAME_NAME = "IQN FQF NPG TRPO REDQ BCQ CQL TD3BC GAIL PSRL"
SUCCESSORS = {
    **{f"{name}Policy": name for name in (*_SAME_NAME.split(), "DiscreteBCQ", "DiscreteCQL", "DiscreteCRR")},
    "RandomPolicy": "MARLRandomDiscreteMaskedOffPolicyAlgorithm",
    "BranchingDQNPolicy": "BDQN",
    "ImitationPolicy": "OffPolicyImitationLearning",
    "ICMPolicy": "ICMOnPolicyWrapper",
    "MultiAgentPolicyManager": "MultiAgentOffPolicyAlgorithm",
}
"""0.4's other policies, which are not supplied, with their names in ``tianshou.algorithm``."""


def _refuse_own_value_mask() -> None:
    """0.4 asks ``BasePolicy.value_mask``, never a subclass's. 2.x's returns ask ``Algorithm``'s."""
    refuse_overrides(
        _CLASSES["BasePolicy"], ["value_mask"], "Override compute_episodic_return or compute_nstep_return."
    )


class _DroppedFromBase:
    """What 0.4's and 1.x's ``BasePolicy`` has, and 2.x's ``Policy`` lacks."""

    action_type = ""
    value_mask = staticmethod(Algorithm.value_mask)

    @abstractmethod
    def forward(self, batch: Batch, state: State = None, **kwargs: Any) -> Batch: ...

    @abstractmethod
    def learn(self, batch: Batch, *args: Any, **kwargs: Any) -> dict[str, Any]: ...

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        return batch

    def exploration_noise(self, act: Actions, batch: Batch) -> Actions:
        return act

    def set_agent_id(self, agent_id: int) -> None:
        self.agent_id = agent_id

    def soft_update(self, tgt: torch.nn.Module, src: torch.nn.Module, tau: float) -> None:
        polyak_parameter_update(tgt, src, tau)

    @staticmethod
    def compute_episodic_return(*args: object, **kwargs: object) -> tuple[np.ndarray, np.ndarray]:
        _refuse_own_value_mask()
        returns, advantages = Algorithm.compute_episodic_return(*args, **kwargs)
        return returns, advantages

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
        _refuse_own_value_mask()
        return Algorithm.compute_nstep_return(batch, buffer, indice, target_q_fn, gamma, n_step)


def _members(template: type) -> dict[str, object]:
    """What a template defines. From Python 3.13 on, ``inspect`` finds a class's source by its first line."""
    special = ("__init__", "__firstlineno__")
    return {name: member for name, member in vars(template).items() if name in special or not name.startswith("__")}


def _make_classes() -> dict[str, type]:
    """With 0.4's order of inheritance, so that ``super(PPOPolicy, self)`` is ``A2CPolicy``."""
    classes: dict[str, type] = {}
    for name, template in _TEMPLATES.items():
        module, parent = _FAMILY[name]
        members = {**({} if parent else _members(_DroppedFromBase)), **_members(template)}
        members.update(__module__=f"tianshou.policy.{module}", __doc__=template.__doc__)
        bases = (classes[parent],) if parent else (generation.OldPolicyBase, Policy)
        classes[name] = basic.policy_class_of[template] = type(name, bases, members)
    return classes


_CLASSES = _make_classes()


def _missing(name: str) -> NoReturn:
    """The module's ``__getattr__``, which names the successor of a class that is not supplied."""
    if name not in SUCCESSORS:
        raise AttributeError(f"module 'tianshou.policy' has no attribute {name!r}")
    raise ImportError(
        f"tianshou 2 has no {name}. Its successor is tianshou.algorithm.{SUCCESSORS[name]}, "
        "which Qlib's train() and backtest() accept as it is."
    )


def populate(module: ModuleType) -> None:
    """Fill ``tianshou.policy``, or a module below it, with the classes that it had."""
    classes = {name: cls for name, cls in _CLASSES.items() if cls.__module__.startswith(module.__name__)}
    vars(module).update(classes, __all__=list(classes), __getattr__=_missing)
    for name, cls in classes.items():
        if cls.__module__ == module.__name__:
            module.__file__ = inspect.getfile(_TEMPLATES[name])  # where inspect.getsource looks for the class
        elif module.__name__ == "tianshou.policy":
            importlib.import_module(cls.__module__)
