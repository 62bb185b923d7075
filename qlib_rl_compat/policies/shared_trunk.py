"""Qlib's PPO gives actor and critic one network, and runs it twice on every minibatch. Once is enough."""

from __future__ import annotations

import contextlib
from types import ModuleType
from typing import Any, Callable

import torch
from torch import nn

from qlib_rl_compat.patching import require, shadowing, wrap

_PURE_LAYERS = (
    *(nn.Sequential, nn.ModuleList, nn.Identity, nn.Flatten, nn.Linear, nn.Conv1d, nn.Conv2d, nn.LayerNorm),
    *(nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid, nn.Softmax, nn.RNN, nn.GRU, nn.LSTM),
)
_PURE_QLIB = ("qlib.rl.order_execution.network.Recurrent",)


def _is_unmodified(module: nn.Module) -> bool:
    hooks = module._forward_hooks, module._forward_pre_hooks, module._backward_hooks
    return not any(hooks) and "forward" not in vars(module)


def is_pure(trunk: nn.Module) -> bool:
    """Whether a second pass is sure to give what the first did. A user's own forward() could do anything."""
    return all(
        (type(layer) in _PURE_LAYERS or f"{type(layer).__module__}.{type(layer).__name__}" in _PURE_QLIB)
        and not getattr(layer, "dropout", 0)
        and _is_unmodified(layer)
        for layer in trunk.modules()
    )


def run_once(module: ModuleType) -> None:
    actor_class, critic_class = require(module, "PPOActor"), require(module, "PPOCritic")
    require(module, "PPOCritic.forward", "self", "obs", "state", "info")

    def can_share(policy: Any) -> bool:
        actor, critic = policy.actor, policy.critic
        return (
            (type(actor), type(critic)) == (actor_class, critic_class)
            and actor.extractor is critic.extractor
            and all(map(_is_unmodified, (actor, critic)))
            and is_pure(actor.extractor)
            # An overridden forward() might change the observations between the two passes.
            and type(policy).forward is module.PPO.forward
        )

    @wrap(require(module, "PPO"), "learn")
    def learn(original: Callable[..., Any], self: Any, *args: Any, **kwargs: Any) -> Any:
        if not can_share(self):
            return original(self, *args, **kwargs)
        actor_forward, critic_forward = self.actor.forward, self.critic.forward
        latest: dict[str, Any] = {}

        def act(obs: Any, *args: Any, **kwargs: Any) -> Any:
            latest["obs"] = obs
            return actor_forward(obs, *args, **kwargs)

        def judge(obs: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
            if latest.pop("obs", None) is not obs:
                return critic_forward(obs, *args, **kwargs)
            return self.critic.value_out(latest.pop("features")).squeeze(dim=-1)

        with contextlib.ExitStack() as stack:
            hook = self.actor.extractor.register_forward_hook(lambda *call: latest.update(features=call[2]))
            stack.callback(hook.remove)
            stack.enter_context(shadowing(self.actor, "forward", act))
            stack.enter_context(shadowing(self.critic, "forward", judge))
            return original(self, *args, **kwargs)
