"""The installed release's return and loss code, called on behalf of a 0.4-style policy (tianshou 1 and later)."""

from __future__ import annotations

import importlib
from contextvars import ContextVar
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Callable

from qlib_rl_compat import stack
from qlib_rl_compat.policies.view import EpsilonIfZero, View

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


def remember() -> None:
    """Look tianshou's functions up now. A method that a user later assigns to its class would otherwise run twice."""
    _natives()


def native(job: str) -> Callable[..., Any]:
    """tianshou's own function for a job in the table above."""
    return _natives()[job][1]


def native_class(job: str) -> type[BasePolicy]:
    """The installed release's class that does a job in the table above."""
    return _natives()[job][0]


def run(job: str, policy: BasePolicy, /, *args: object, **fixed: object) -> Any:
    """Call tianshou's own function for a job, with a 0.4-style policy as its ``self``.

    Args:
        job: A key of the table above.
        policy: Its attributes are found under the installed release's names.
        *args: For the function.
        **fixed: Attributes that the function reads, and that the policy lacks or has in another form.

    Returns:
        What the function returns.
    """
    cls, function = _natives()[job]
    return function(View(policy, OLD_NAMES, cls, **fixed), *args)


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
