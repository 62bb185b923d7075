"""Qlib's PPO and DQN: either family's spaces, text, weights from any stack, and one pass through a shared trunk."""

from __future__ import annotations

import contextlib
import importlib.util
from typing import TYPE_CHECKING, Any, Callable, Iterator, Mapping

import numpy as np
import torch
from qlib.rl.order_execution import policy as upstream
from qlib.rl.order_execution.network import Recurrent
from qlib.rl.order_execution.policy import DQN, PPO, PPOActor, PPOCritic
from tianshou.data import Batch
from torch import nn

from qlib_rl_compat.attributes import shadowing
from qlib_rl_compat.envs.spaces import FAMILIES
from qlib_rl_compat.patches._changes import applied, assign, replace, wrap
from qlib_rl_compat.patches._torch import has_hooks, is_plain
from qlib_rl_compat.patches._upstream import Untouched, is_library_code, require, runs_library_code_only
from qlib_rl_compat.training import episode_minibatches as minibatches
from qlib_rl_compat.training import weights
from qlib_rl_compat.training.episode_minibatches import sharing_passes

if TYPE_CHECKING:
    from gym import Space

_PURE_LAYERS = (
    *(nn.Sequential, nn.ModuleList, nn.Identity, nn.Flatten, nn.Linear, nn.Conv1d, nn.Conv2d, nn.LayerNorm),
    *(nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid, nn.Softmax, nn.RNN, nn.GRU, nn.LSTM),
)
_ACTOR = Untouched(PPOActor, "forward")
_CRITIC = Untouched(PPOCritic, "forward")


def either_discrete() -> None:
    # The module uses this name in isinstance checks alone.
    others = [importlib.import_module(f"{name}.spaces").Discrete for name in FAMILIES if importlib.util.find_spec(name)]
    assign(upstream, "Discrete", (require(upstream, "Discrete"), *others))
    wrap(PPO, "__init__", _init)
    wrap(DQN, "__init__", _init)


def text_observations() -> None:
    wrap(upstream, "to_torch", _to_torch)


def weight_file() -> None:
    replace(upstream, "set_weight", _set_weight)


def shared_trunk() -> None:
    _ACTOR.require()
    _CRITIC.require()
    wrap(PPO, "learn", _learn)


def episode_minibatches() -> None:
    wrap(PPO, "learn", _learn)
    wrap(DQN, "learn", _learn_from_all_steps)


def _init(
    original: Callable[..., None],
    self: PPO | DQN,
    network: nn.Module,
    obs_space: Space,
    action_space: Space,
    *args: object,
    **kwargs: object,
) -> None:
    if not isinstance(action_space, upstream.Discrete):
        raise AssertionError(  # the type that Qlib raises, without a word
            f"Qlib's {type(self).__name__} chooses among a fixed number of actions, so it needs a Discrete action "
            f"space, not {action_space}. Either list the actions and give the action interpreter spaces.Discrete(n), "
            "or for a continuous action build tianshou.policy.PPOPolicy(actor, critic, optim, dist_fn, "
            "action_space=action_space) with an actor that returns (mean, deviation). It trains in the same vessel: "
            "see examples/portfolio_weights.py."
        )
    original(self, network, obs_space, action_space, *args, **kwargs)


def _to_torch(
    original: Callable[..., object], x: Any, dtype: torch.dtype | None = None, device: torch.device | str | int = "cpu"
) -> object:
    """tianshou's ``to_torch``, except that arrays of text stay as they are."""
    if not isinstance(x, Batch):
        is_text = isinstance(x, np.ndarray) and x.size and isinstance(x.flat[0], str)
        return x if is_text else original(x, dtype, device)
    converted = Batch()
    for key, part in x.items():
        # tianshou hands the network a copy of a Batch, which it may therefore change.
        if type(part) is np.ndarray and part.dtype.kind in "biufc" and dtype is None:
            vars(converted)[key] = torch.from_numpy(part.copy("K")).to(device)
        else:
            vars(converted)[key] = _to_torch(original, _copy(part), dtype, device)
    return converted


def _copy(part: Any) -> object:
    return part.copy("K") if isinstance(part, np.ndarray) else part.clone() if hasattr(part, "clone") else part


def _set_weight(policy: nn.Module, loaded_weight: Mapping[str, Any]) -> None:
    with weights.restoring_on_error(getattr(loaded_weight, "source", None), policy):
        policy.load_state_dict(weights.translate(loaded_weight, policy))


def _is_pure(layer: nn.Module) -> bool:
    """Whether a second pass is sure to give what the first did. A user's own forward() could do anything."""
    from qlib_rl_compat.patches.qlib.rl.order_execution.network import RECURRENT

    if RECURRENT(layer):
        return not has_hooks(layer)
    return is_plain(layer, *_PURE_LAYERS) and not (getattr(layer, "dropout", 0) or getattr(layer, "inplace", False))


def _can_share(policy: PPO) -> bool:
    """No code of a user's may run from the actor's pass to the critic's.

    Sharing adds up the gradients in another order. So it is for Qlib's ``Recurrent`` only, whose last bits move anyway.
    """
    actor = policy.actor
    critic = policy.critic
    return (
        _ACTOR(actor)
        and _CRITIC(critic)
        and actor.extractor is critic.extractor
        and type(actor.extractor) is Recurrent
        and not any(map(has_hooks, (policy, actor, critic)))
        and all(_is_pure(layer) for part in (actor.extractor, actor.layer_out) for layer in part.modules())
        and all(map(runs_library_code_only, (policy, policy.dist_fn)))
        and all(map(is_library_code, (upstream.to_torch, upstream.auto_device)))
    )


def _learn_from_all_steps(original: Callable[..., object], self: DQN, *args: object, **kwargs: object) -> object:
    if kwargs.get("minibatches") == "episodes":
        raise ValueError("minibatches: episodes is for PPO. DQN makes no minibatches, so remove it.")
    return original(self, *args, **kwargs)


def _learn(original: Callable[..., object], self: PPO, batch: Batch, *args: object, **kwargs: object) -> object:
    """For the rows ``episode_minibatches`` and ``shared_trunk``."""
    choice = kwargs.pop("minibatches", "steps") if "episode_minibatches" in applied else "steps"
    minibatches.check(choice)
    with contextlib.ExitStack() as stack:
        if choice == "episodes":
            stack.enter_context(sharing_passes())
            batch = minibatches.EpisodeBatch(batch)
        if "shared_trunk" in applied and _can_share(self):
            stack.enter_context(_sharing_trunk(self))
        return original(self, batch, *args, **kwargs)


@contextlib.contextmanager
def _sharing_trunk(policy: PPO) -> Iterator[None]:
    """The critic takes the actor's features if its next call has the very same observations, and else runs as usual."""
    actor_forward = policy.actor.forward
    critic_forward = policy.critic.forward
    latest: dict[str, Any] = {}

    def act(obs: Batch, *args: object, **kwargs: object) -> object:
        latest["obs"] = obs
        return actor_forward(obs, *args, **kwargs)

    def judge(obs: Batch, *args: object, **kwargs: object) -> torch.Tensor:
        if latest.pop("obs", None) is not obs:
            return critic_forward(obs, *args, **kwargs)
        return policy.critic.value_out(latest.pop("features")).squeeze(dim=-1)

    with contextlib.ExitStack() as stack:
        hook = policy.actor.extractor.register_forward_hook(lambda *call: latest.update(features=call[2]))
        stack.callback(hook.remove)
        stack.enter_context(shadowing(policy.actor, "forward", act))
        stack.enter_context(shadowing(policy.critic, "forward", judge))
        yield
