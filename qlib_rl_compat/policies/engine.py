"""The installed release's return and loss code, called on behalf of a 0.4-style policy (tianshou 1 and later)."""

from __future__ import annotations

import importlib
from contextvars import ContextVar
from typing import Any, Callable

from tianshou.data import Batch, SequenceSummaryStats

from qlib_rl_compat import stack
from qlib_rl_compat.policies.view import EpsilonIfZero, View

_OLD_NAMES = {
    "gamma": "_gamma",
    "rew_norm": "_rew_norm",
    "return_scaling": "_rew_norm",
    "return_standardization": "_rew_norm",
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
    "returns": (
        "modelfree.pg.PGPolicy.process_fn",
        "modelfree.reinforce.DiscountedReturnComputation.add_discounted_returns",
    ),
    "advantages": ("modelfree.a2c.A2CPolicy._compute_returns", "modelfree.a2c.A2C._add_returns_and_advantages"),
    "PG": ("modelfree.pg.PGPolicy.learn", "modelfree.reinforce.Reinforce._update_with_batch"),
    "A2C": ("modelfree.a2c.A2CPolicy.learn", "modelfree.a2c.A2C._update_with_batch"),
    "PPO": ("modelfree.ppo.PPOPolicy.learn", "modelfree.ppo.PPO._update_with_batch"),
    "DQN": ("modelfree.dqn.DQNPolicy.learn", "modelfree.dqn.DQN._update_with_batch"),
}

_wants_sequences: ContextVar[bool] = ContextVar("wants_sequences", default=False)
_summarise = SequenceSummaryStats.from_sequence.__func__


def _from_sequence(cls: type, sequence: Any) -> Any:
    return list(sequence) if _wants_sequences.get() else _summarise(cls, sequence)


def keep_loss_sequences() -> None:
    """0.4 reports every minibatch's loss. Later releases summarise them, except inside `learn` below."""
    SequenceSummaryStats.from_sequence = classmethod(_from_sequence)


def _locate(job: str) -> tuple[type, str]:
    package, path = ("algorithm", _NATIVE[job][1]) if stack.has("algorithms") else ("policy", _NATIVE[job][0])
    module, class_name, method = path.rsplit(".", 2)
    return getattr(importlib.import_module(f"tianshou.{package}.{module}"), class_name), method


def native(job: str) -> Callable[..., Any]:
    """On 1.x this is the grafted method, which runs the native code for anything but a 0.4-style policy."""
    function: Callable[..., Any] = getattr(*_locate(job))
    return function


def run(job: str, policy: Any, /, *args: Any, **fixed: Any) -> Any:
    cls, method = _locate(job)
    return getattr(cls, method)(View(policy, _OLD_NAMES, cls, **fixed), *args)


def learn(algorithm: str, policy: Any, batch: Batch, *args: Any) -> dict[str, Any]:
    """One update with the release's own loss. Returns 0.4's dict."""
    fixed: dict[str, Any] = {}
    if algorithm == "PPO":
        fixed["_eps"] = EpsilonIfZero(policy._eps)
    if stack.has("algorithms"):
        from tianshou.algorithm import Algorithm

        clipping = (policy._actor_critic, policy._grad_norm or None) if algorithm in ("A2C", "PPO") else (policy, None)
        fixed.update(policy=policy, optim=Algorithm.Optimizer(policy.optim, *clipping))
        if algorithm == "DQN":
            fixed["huber_loss_delta"] = 1.0 if policy._clip_loss_grad else None
    token = _wants_sequences.set(True)
    try:
        stats = run(algorithm, policy, batch, *args, **fixed)
    finally:
        _wants_sequences.reset(token)
    return flatten(stats, clipped=algorithm == "PPO")


def flatten(stats: Any, clipped: bool) -> dict[str, Any]:
    """An update's statistics under 0.4's keys: ``vf_loss`` becomes ``loss/vf``."""
    flat = {}
    for name, value in stats.get_loss_stats_dict().items():
        if name != "gradient_steps":
            part = "clip" if clipped and name == "actor_loss" else name[: -len("_loss")]
            flat[f"loss/{part}" if name.endswith("_loss") else name] = value
    return flat
