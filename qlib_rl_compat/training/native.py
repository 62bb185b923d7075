"""Training a native tianshou 1.x policy or 2.x Algorithm in Qlib's vessel."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any, ContextManager

import numpy as np
import torch

from qlib_rl_compat import stack
from qlib_rl_compat.policies.classic import sampling_globally
from qlib_rl_compat.policies.collected_steps import counting_steps
from qlib_rl_compat.policies.native_losses import flatten
from qlib_rl_compat.training import replay

if TYPE_CHECKING:
    from qlib.rl.trainer import TrainingVessel
    from qlib.rl.utils.finite_env import FiniteVectorEnv
    from tianshou.data import ReplayBuffer


def _is_off_policy(policy: torch.nn.Module) -> bool:
    if stack.has("algorithms"):
        from tianshou.algorithm.algorithm_base import OffPolicyAlgorithm

        return isinstance(policy, OffPolicyAlgorithm)
    from tianshou.policy import DDPGPolicy, DQNPolicy

    # 1.x has no common base for them, and its ICMPolicy wraps either kind.
    return isinstance(getattr(policy, "policy", policy), (DQNPolicy, DDPGPolicy))


def _update_on_policy(policy: torch.nn.Module, buffer: ReplayBuffer, options: dict[str, Any]) -> dict[str, Any]:
    if not stack.has("algorithms"):
        return flatten(policy.update(sample_size=0, buffer=buffer, **options), clipped=False)
    from tianshou.algorithm import PPO

    stats = policy.update(buffer=buffer, **{"batch_size": None, "repeat": 1, **options})
    return flatten(stats, clipped=isinstance(getattr(policy, "wrapped_algorithm", policy), PPO))


def _update_off_policy(policy: torch.nn.Module, buffer: ReplayBuffer, options: dict[str, Any]) -> dict[str, Any]:
    # An off-policy update is one gradient step, so `repeat` of them are taken on samples of `batch_size`.
    rest = dict(options)
    size, repeat = rest.pop("sample_size", None) or rest.pop("batch_size", 0), rest.pop("repeat", 1)
    steps = [flatten(policy.update(sample_size=size, buffer=buffer, **rest), clipped=False) for _ in range(repeat)]
    keys = dict.fromkeys(key for step in steps for key in step)
    return {key: [step[key] for step in steps if key in step] for key in keys}


def _within_training_step(policy: torch.nn.Module) -> ContextManager[None]:
    """From 1.1 on a policy explores, and accepts an update, only inside this."""
    if not stack.has("training_step_flag"):
        return contextlib.nullcontext()
    from tianshou.utils.torch_utils import policy_within_training_step

    block: ContextManager[None] = policy_within_training_step(policy.policy if stack.has("algorithms") else policy)
    return block


def train(vessel: TrainingVessel, vector_env: FiniteVectorEnv) -> dict[str, Any]:
    """One iteration, with the statistics that ``TrainingVessel.train`` returns."""
    from qlib.log import get_module_logger
    from qlib.rl.trainer.vessel import Collector, VectorReplayBuffer

    policy = vessel.policy
    if not hasattr(policy, "update"):
        raise TypeError(f"{type(policy).__name__} only acts. To train it, pass the Algorithm that holds it.")
    if not stack.has("algorithms") and not vars(vessel).get("_named_native_policy"):
        vessel._named_native_policy = True
        get_module_logger("qlib-rl-compat").info(
            "%s was built with keywords and a gymnasium action space, so it trains as tianshou 1.x defines it. "
            "For 0.4's behaviour, pass its first argument by position.",
            type(policy).__name__,
        )
    policy.train()
    buffer = VectorReplayBuffer(vessel.buffer_size, len(vector_env))
    episodes = vessel.episode_per_iter if vessel.trainer.fast_dev_run is None else vessel.trainer.fast_dev_run
    with vector_env.collector_guard(), _within_training_step(policy):
        with counting_steps(buffer) as collected, torch.no_grad():
            Collector(policy, vector_env, buffer, exploration_noise=True).collect(n_episode=episodes)
        update = _update_on_policy
        if _is_off_policy(policy):
            update, buffer = _update_off_policy, replay.extend(vessel, buffer)
        with sampling_globally(buffer):
            result = {**collected.statistics(), **update(policy, buffer, vessel.update_kwargs)}
        result.setdefault("loss", _total(result))
        vessel.log_dict(result)
        return result


def _total(result: dict[str, Any]) -> float:
    """SAC and its kin report a loss for each network and no total."""
    return float(sum(np.mean(value) for key, value in result.items() if key.startswith("loss/")))
