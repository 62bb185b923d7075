"""The installed tianshou's return and loss code, run on a 0.4-style policy, whose attributes have other names.

When a release renames an attribute or moves a method, edit the two tables here.
"""

from __future__ import annotations

import importlib
import math
from contextvars import ContextVar
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Callable, Mapping

import numpy as np
import torch

from qlib_rl_compat import stack

if TYPE_CHECKING:
    from tianshou.data import Batch
    from tianshou.policy.base import BasePolicy, TrainingStats

OLD_NAMES = {
    "gamma": "_gamma",
    "rew_norm": "_rew_norm",
    "return_scaling": "_rew_norm",
    "gae_lambda": "_lambda",
    "vf_coef": "_weight_vf",
    "ent_coef": "_weight_ent",
    "max_grad_norm": "_grad_norm",
    "max_batchsize": "_batch",
    "eps_clip": "_eps_clip",
    "dual_clip": "_dual_clip",
    "value_clip": "_value_clip",
    "norm_adv": "_norm_adv",
    "advantage_normalization": "_norm_adv",
    "recompute_adv": "_recompute_adv",
    "freq": "_freq",
    "target_update_freq": "_freq",
    "use_target_network": "_target",
    "clip_loss_grad": "_clip_loss_grad",
    "_add_returns_and_advantages": "_compute_returns",
    "_update_lagged_network_weights": "sync_weight",
}
"""Each attribute's name in a later release, with its name in 0.4."""

# job: (where it is on 1.x, below tianshou.policy; where it is on 2.x, below tianshou.algorithm)
_NATIVE = {
    "map_action": ("base.BasePolicy.map_action", "algorithm_base.Policy.map_action"),
    "map_action_inverse": ("base.BasePolicy.map_action_inverse", "algorithm_base.Policy.map_action_inverse"),
    "advantages": ("modelfree.a2c.A2CPolicy._compute_returns", "modelfree.a2c.A2C._add_returns_and_advantages"),
    "PG": ("modelfree.pg.PGPolicy.learn", "modelfree.reinforce.Reinforce._update_with_batch"),
    "A2C": ("modelfree.a2c.A2CPolicy.learn", "modelfree.a2c.A2C._update_with_batch"),
    "PPO": ("modelfree.ppo.PPOPolicy.learn", "modelfree.ppo.PPO._update_with_batch"),
    "DQN": ("modelfree.dqn.DQNPolicy.learn", "modelfree.dqn.DQN._update_with_batch"),
}

wants_sequences: ContextVar[bool] = ContextVar("wants_sequences", default=False)
"""True inside `learn`: 0.4 reports every minibatch's loss, where later releases summarise them."""


class AttributeProxy:
    """Stands in for ``self``. It holds no state, so an attribute that the user sets takes effect at once.

    Args:
        policy: Has the attributes.
        old_names: The policy's name for each attribute that tianshou's code knows by another.
        native: The class whose methods run on this proxy, and whose helper methods it supplies.
        **fixed: Attributes that the policy lacks, and as ``_call`` what to call in its place.
    """

    def __init__(self, policy: object, old_names: Mapping[str, str], native: type = object, /, **fixed: object) -> None:
        vars(self).update(fixed, _policy=policy, _old_names=old_names, _native=native)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that ``super()`` works in the native class's methods."""
        return self._native  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        try:
            return getattr(self._policy, self._old_names.get(name, name))
        except AttributeError:
            if not hasattr(self._native, name):
                raise
        return getattr(self._native, name).__get__(self)  # a helper method or property of the native class

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._policy, self._old_names.get(name, name), value)

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return vars(self).get("_call", self._policy)(*args, **kwargs)


class EpsilonIfZero:
    """PPO divides advantages by ``std + eps`` from 0.4.11 on, which moves the weights when rewards are tiny.

    This adds it only to a deviation of zero, where 0.4.10 gives NaN.
    """

    def __init__(self, epsilon: float) -> None:
        self._epsilon = epsilon

    def __radd__(self, deviation: torch.Tensor) -> torch.Tensor:
        return deviation if deviation else deviation + self._epsilon


class NarrowEpsilon:
    """Stands for ``eps`` in A2C's ``values * np.sqrt(variance + eps)``, so that float32 values stay float32.

    The root then is a Python float, which NumPy 2 does not let widen an array.
    """

    __array_ufunc__ = None  # a NumPy number on the left leaves the addition to this class

    def __init__(self, epsilon: float) -> None:
        self._epsilon = epsilon

    def __radd__(self, variance: np.ndarray | float) -> _Variance | np.ndarray | float:
        return variance + self._epsilon if np.ndim(variance) else _Variance(float(variance) + self._epsilon)


class _Variance:
    """A variance whose root is a Python float. ``np.sqrt`` calls the method of an object that is no number."""

    def __init__(self, value: float) -> None:
        self._value = value

    def sqrt(self) -> float:
        return math.sqrt(self._value)


@lru_cache(maxsize=None)
def _natives() -> dict[str, tuple[type, Callable[..., Any]]]:
    """For each job, the installed release's class and its function."""
    found = {}
    for job, (on_1, on_2) in _NATIVE.items():
        path = f"algorithm.{on_2}" if stack.has("algorithms") else f"policy.{on_1}"
        module, class_name, method = path.rsplit(".", 2)
        cls = getattr(importlib.import_module(f"tianshou.{module}"), class_name)
        found[job] = cls, getattr(cls, method)
    return found


def look_up_early() -> None:
    """Look tianshou's functions up now. A method that a user later assigns to its class would otherwise run twice."""
    _natives()


def native(job: str) -> Callable[..., Any]:
    """tianshou's own function for a job in `_NATIVE`."""
    return _natives()[job][1]


def native_class(job: str) -> type[BasePolicy]:
    """The installed release's class that does a job in `_NATIVE`."""
    return _natives()[job][0]


def run(job: str, policy: BasePolicy, /, *args: object, **fixed: object) -> Any:
    """Call tianshou's own function for a job, with a 0.4-style policy as its ``self``.

    Args:
        job: A key of `_NATIVE`.
        policy: Its attributes are found under the installed release's names.
        *args: For the function.
        **fixed: Attributes that the function reads, and that the policy lacks or has in another form.

    Returns:
        What the function returns.
    """
    cls, function = _natives()[job]
    return function(AttributeProxy(policy, OLD_NAMES, cls, **fixed), *args)


def learn(algorithm: str, policy: BasePolicy, batch: Batch, *args: int) -> dict[str, Any]:
    """Run one update with the installed release's loss.

    Args:
        algorithm: PG, A2C, PPO or DQN.
        policy: Has 0.4's API.
        batch: What ``process_fn`` returned.
        *args: The minibatches' size and the number of passes, except for DQN.

    Returns:
        The losses, under 0.4's keys.
    """
    fixed: dict[str, Any] = {}
    if algorithm == "PPO":
        fixed["_eps"] = EpsilonIfZero(policy._eps)
    if stack.has("algorithms"):
        from tianshou.algorithm import Algorithm

        clipping = (policy._actor_critic, policy._grad_norm or None) if algorithm in ("A2C", "PPO") else (policy, None)
        fixed.update(policy=policy, optim=Algorithm.Optimizer(policy.optim, *clipping))
        if algorithm == "DQN":
            fixed["huber_loss_delta"] = 1.0 if policy._clip_loss_grad else None
    token = wants_sequences.set(True)
    try:
        stats = run(algorithm, policy, batch, *args, **fixed)
    finally:
        wants_sequences.reset(token)
    return flatten(stats, clipped=algorithm == "PPO")


def flatten(stats: TrainingStats, clipped: bool) -> dict[str, Any]:
    """Put an update's statistics under 0.4's keys, where ``vf_loss`` is ``loss/vf``.

    Args:
        stats: What the installed release's update returned.
        clipped: Whether the actor's loss is PPO's, which 0.4 calls ``loss/clip``.

    Returns:
        The losses by key.
    """
    flat = {}
    for name, value in stats.get_loss_stats_dict().items():
        if name != "gradient_steps":
            part = "clip" if clipped and name == "actor_loss" else name[: -len("_loss")]
            flat[f"loss/{part}" if name.endswith("_loss") else name] = value
    return flat
