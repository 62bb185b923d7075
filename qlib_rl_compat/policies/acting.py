"""How a 0.4-style policy acts and prepares its batch, where later releases differ."""

from __future__ import annotations

import inspect
from functools import lru_cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Callable, Dict, Union

import numpy as np
import torch
from tianshou.data import Batch, ReplayBuffer, to_torch_as

from qlib_rl_compat import stack
from qlib_rl_compat.envs import spaces

if TYPE_CHECKING:
    from gym import Space
    from tianshou.policy import BasePolicy

Actions = Union[np.ndarray, Batch]
State = Union[Dict[str, Any], Batch, np.ndarray, torch.Tensor, None]
"""A recurrent policy's memory."""

_ACTION_TYPES = {"Discrete": "discrete", "MultiDiscrete": "discrete", "MultiBinary": "discrete", "Box": "continuous"}


def action_type(space: Space | None) -> str:
    """0.4's ``action_type`` for a space: "discrete", "continuous", or empty if it is neither."""
    return _ACTION_TYPES.get(spaces.kind(space), "")


@lru_cache(maxsize=256)
def _requires_info(function: Callable[..., Any]) -> bool:
    try:
        info = inspect.signature(function).parameters.get("info")
    except (TypeError, ValueError):
        return False
    return info is not None and info.default is info.empty


def takes_info(actor: torch.nn.Module) -> bool:
    """Whether to pass ``info``. 0.4.10 never did, so only an actor that cannot do without gets it."""
    forward = getattr(actor, "forward", actor)
    return _requires_info(getattr(forward, "__func__", forward))


def check_action_type(policy: BasePolicy) -> None:
    """Raise if the policy is to act greedily and cannot know how."""
    if not policy._deterministic_eval or policy.training or policy.action_type:
        return
    policy.action_type = action_type(policy.action_space)  # unset if it was built before Qlib was imported
    if not policy.action_type:
        raise ValueError("deterministic_eval=True needs to know the kind of action: pass action_space= to the policy.")


def sample_or_best(policy: BasePolicy, batch: Batch, state: State) -> Batch:
    """A stochastic policy's forward pass. The module's mode alone decides whether it explores."""
    check_action_type(policy)
    actor = policy.actor
    extra = {"info": batch.get("info", Batch())} if takes_info(actor) else {}
    output, next_state = actor(batch.obs, state=state, **extra)
    arguments = output if isinstance(output, tuple) else (output,)
    distribution = policy.dist_fn(*arguments)
    if policy.training or not policy._deterministic_eval:
        action = distribution.sample()
    else:
        action = output.argmax(-1) if policy.action_type == "discrete" else output[0]
    return Batch(logits=output, act=action, state=next_state, dist=distribution)


def sample_or_best_logit(
    policy: BasePolicy, batch: Batch, state: State = None, input: str = "obs", **kwargs: object
) -> Batch:
    """Discrete SAC's forward pass."""
    logits, next_state = policy.actor(batch[input], state=state, info=batch.get("info", Batch()))
    distribution = torch.distributions.Categorical(logits=logits)
    explores = policy.training or not policy._deterministic_eval
    action = distribution.sample() if explores else logits.argmax(-1)
    return Batch(logits=logits, act=action, state=next_state, dist=distribution)


def with_advantages(policy: BasePolicy, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
    """A2C's ``process_fn``: the batch with its values, returns and advantages, and its actions as a tensor."""
    prepared = policy._compute_returns(batch, buffer, indices)
    prepared.act = to_torch_as(prepared.act, prepared.v_s)
    return prepared


def prepare_for_ppo(policy: BasePolicy, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
    """PPO's ``process_fn``: what `with_advantages` gives, and each action's present log-probability."""
    if policy._recompute_adv:
        policy._buffer = buffer
        policy._indices = indices
    prepared = with_advantages(policy, batch, buffer, indices)
    # In chunks, as 0.4.10 has it: each pass draws random numbers, so one large pass would change the run.
    with torch.no_grad():
        chunks = prepared.split(policy._batch, shuffle=False, merge_last=True)
        prepared.logp_old = torch.cat([policy(chunk).dist.log_prob(chunk.act) for chunk in chunks])
    return prepared


def map_box_action(native: Callable[..., Any], policy: BasePolicy, action: Actions) -> Actions:
    """Call tianshou's `map_action` or its inverse, which know the Box of one family only."""
    if spaces.kind(policy.action_space) != "Box":
        return action
    stand_in = SimpleNamespace(
        action_space=spaces.convert(policy.action_space, "gymnasium" if stack.has("reset_returns_info") else "gym"),
        action_scaling=policy.action_scaling,
        action_bound_method=policy.action_bound_method,
        _action_to_numpy=np.asarray,
    )
    return native(stand_in, action)
