"""Training a native tianshou 1.x policy or 2.x Algorithm in Qlib's vessel."""

from __future__ import annotations

from types import ModuleType
from typing import Any, Callable

import numpy as np
import torch

from qlib_rl_compat import stack
from qlib_rl_compat.patching import require, shadowing, wrap
from qlib_rl_compat.policies.acting import is_classic
from qlib_rl_compat.policies.classic import sampling_globally
from qlib_rl_compat.policies.engine import flatten
from qlib_rl_compat.policies.tally import tallying


def _update_native(policy: Any, buffer: Any, options: dict[str, Any]) -> dict[str, Any]:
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


def accept_native_algorithms(module: ModuleType) -> None:
    require(module, "TrainingVessel.train", "self", "vector_env")

    @wrap(module.TrainingVessel, "train")
    def train(original: Callable[..., Any], self: Any, vector_env: Any) -> Any:
        if is_classic(self.policy):
            return original(self, vector_env)
        if not hasattr(self.policy, "update"):
            raise TypeError(f"{type(self.policy).__name__} only acts. To train it, pass the Algorithm that holds it.")
        self.policy.train()
        acting = self.policy.policy if stack.has("algorithms") else self.policy
        buffer = module.VectorReplayBuffer(self.buffer_size, len(vector_env))
        episodes = self.episode_per_iter if self.trainer.fast_dev_run is None else self.trainer.fast_dev_run
        with vector_env.collector_guard(), shadowing(acting, "is_within_training_step", True):
            with tallying(buffer) as tally, torch.no_grad():
                module.Collector(self.policy, vector_env, buffer, exploration_noise=True).collect(n_episode=episodes)
            with sampling_globally(buffer):
                result = {**tally.statistics(), **_update_native(self.policy, buffer, self.update_kwargs)}
            result.setdefault("loss", _total(result))
            self.log_dict(result)
            return result


def _total(result: dict[str, Any]) -> float:
    """SAC and its kin report a loss for each network and no total."""
    return float(sum(np.mean(value) for key, value in result.items() if key.startswith("loss/")))
