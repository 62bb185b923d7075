"""Training a native tianshou 1.x policy or 2.x Algorithm in Qlib's vessel."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from qlib_rl_compat import stack
from qlib_rl_compat.attributes import shadowing
from qlib_rl_compat.policies.classic import sampling_globally
from qlib_rl_compat.policies.collected_steps import counting_steps
from qlib_rl_compat.policies.native_losses import flatten

if TYPE_CHECKING:
    from qlib.rl.trainer import TrainingVessel
    from qlib.rl.utils.finite_env import FiniteVectorEnv
    from tianshou.data import ReplayBuffer


def _update_native(policy: torch.nn.Module, buffer: ReplayBuffer, options: dict[str, Any]) -> dict[str, Any]:
    if stack.has("algorithms"):
        from tianshou.algorithm import PPO
        from tianshou.algorithm.algorithm_base import OffPolicyAlgorithm

        if not isinstance(policy, OffPolicyAlgorithm):
            stats = policy.update(buffer=buffer, **{"batch_size": None, "repeat": 1, **options})
            return flatten(stats, clipped=isinstance(getattr(policy, "wrapped_algorithm", policy), PPO))
    else:
        from tianshou.policy import DDPGPolicy, DQNPolicy

        if not isinstance(getattr(policy, "policy", policy), (DQNPolicy, DDPGPolicy)):
            return flatten(policy.update(sample_size=0, buffer=buffer, **options), clipped=False)
    # An off-policy update is one gradient step, so `repeat` of them are taken on samples of `batch_size`.
    rest = dict(options)
    size, repeat = rest.pop("sample_size", None) or rest.pop("batch_size", 0), rest.pop("repeat", 1)
    steps = [flatten(policy.update(sample_size=size, buffer=buffer, **rest), clipped=False) for _ in range(repeat)]
    keys = dict.fromkeys(key for step in steps for key in step)
    return {key: [step[key] for step in steps if key in step] for key in keys}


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
    acting = policy.policy if stack.has("algorithms") else policy
    buffer = VectorReplayBuffer(vessel.buffer_size, len(vector_env))
    episodes = vessel.episode_per_iter if vessel.trainer.fast_dev_run is None else vessel.trainer.fast_dev_run
    with vector_env.collector_guard(), shadowing(acting, "is_within_training_step", True):
        with counting_steps(buffer) as collected, torch.no_grad():
            Collector(policy, vector_env, buffer, exploration_noise=True).collect(n_episode=episodes)
        with sampling_globally(buffer):
            result = {**collected.statistics(), **_update_native(policy, buffer, vessel.update_kwargs)}
        result.setdefault("loss", _total(result))
        vessel.log_dict(result)
        return result


def _total(result: dict[str, Any]) -> float:
    """SAC and its kin report a loss for each network and no total."""
    return float(sum(np.mean(value) for key, value in result.items() if key.startswith("loss/")))
