"""tianshou 0.4.8 to 0.5.1, whose policies have 0.4.10's API but for these details."""

from __future__ import annotations

import weakref
from types import ModuleType
from typing import Any, Callable

from tianshou.data import Batch

from qlib_rl_compat import stack
from qlib_rl_compat.envs.fleet import fleet_of
from qlib_rl_compat.patching import replace, require, wrap
from qlib_rl_compat.policies import acting
from qlib_rl_compat.policies.view import EpsilonIfZero, View


def accept_clip_loss_grad(tianshou: ModuleType) -> None:
    @wrap(require(tianshou, "policy.DQNPolicy"), "__init__")
    def init(original: Callable[..., None], self: Any, *args: Any, clip_loss_grad: bool = False, **kwargs: Any) -> None:
        if clip_loss_grad or any(args[7:]):
            raise ValueError(
                f"clip_loss_grad=True needs {stack.first_release('huber_loss')} or later. "
                "Upgrade tianshou, or leave it False."
            )
        original(self, *args[:7], **kwargs)
        self._clip_loss_grad = False


def accept_both_families(tianshou: ModuleType) -> None:
    base = require(tianshou, "policy.BasePolicy")
    require(base, "map_action_inverse")

    @wrap(base, "__init__")
    def init(original: Callable[..., None], self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        self.action_type = acting.action_type(self.action_space)

    for name in ("map_action", "map_action_inverse"):

        @wrap(base, name)
        def map_action(original: Callable[..., Any], self: Any, act: Any) -> Any:
            return acting.map_box_action(original, self, act)


def make_info_optional(tianshou: ModuleType) -> None:
    stochastic, greedy = require(tianshou, "policy.PGPolicy"), require(tianshou, "policy.DQNPolicy")

    @replace(stochastic, "forward")
    def sample(self: Any, batch: Batch, state: Any = None, **kwargs: Any) -> Batch:
        return acting.sample_or_best(self, batch, state)

    @wrap(greedy, "forward")
    def choose(original: Callable[..., Batch], self: Any, batch: Batch, *args: Any, **kwargs: Any) -> Batch:
        return original(self, batch if "info" in batch else Batch(batch, info={}), *args, **kwargs)


def keep_ppo_numbers(tianshou: ModuleType) -> None:
    """Only for policies that have collected from a finite env: a native 0.5 program keeps its own numbers."""
    ppo, collector = require(tianshou, "policy.PPOPolicy"), require(tianshou, "data.Collector")
    in_qlib: weakref.WeakSet[Any] = weakref.WeakSet()

    @wrap(collector, "collect")
    def collect(original: Callable[..., Any], self: Any, *args: Any, **kwargs: Any) -> Any:
        if fleet_of(self.env) and hasattr(self.policy, "modules"):
            in_qlib.update(module for module in self.policy.modules() if isinstance(module, ppo))
        return original(self, *args, **kwargs)

    @wrap(ppo, "process_fn")
    def process_fn(original: Callable[..., Batch], self: Any, batch: Batch, buffer: Any, indices: Any) -> Batch:
        return (acting.prepare_for_ppo if self in in_qlib else original)(self, batch, buffer, indices)

    @wrap(ppo, "learn")
    def learn(original: Callable[..., Any], self: Any, *args: Any, **kwargs: Any) -> Any:
        return original(View(self, {}, _eps=EpsilonIfZero(self._eps)) if self in in_qlib else self, *args, **kwargs)
