"""Training a native tianshou 1.x policy or 2.x Algorithm in Qlib's vessel, which keeps an off-policy one's buffer."""

from __future__ import annotations

import contextlib
import inspect
from typing import TYPE_CHECKING, Any, ContextManager, Iterator, Mapping

import numpy as np
import torch
from tianshou.data import Batch, ReplayBuffer

from qlib_rl_compat import stack
from qlib_rl_compat.attributes import never_called, shadowing
from qlib_rl_compat.policies.collecting import counting_steps
from qlib_rl_compat.policies.native_losses import flatten
from qlib_rl_compat.provenance import is_library_code

if TYPE_CHECKING:
    from qlib.rl.trainer import TrainingVessel, TrainingVesselBase
    from qlib.rl.utils.finite_env import FiniteVectorEnv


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
    """An off-policy update is one gradient step, so ``repeat`` of them are taken on samples of ``batch_size``."""
    rest = dict(options)
    size = rest.pop("sample_size", None) or rest.pop("batch_size", 0)
    repeat = rest.pop("repeat", 1)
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


@contextlib.contextmanager
def _sampling_globally(buffer: ReplayBuffer) -> Iterator[None]:
    """Have the buffer draw from NumPy's global generator, which the user seeds and a checkpoint holds.

    From tianshou 1.2 on each buffer has a generator of its own, and all start from one seed.
    """
    sample = inspect.unwrap(ReplayBuffer.sample_indices)
    if stack.has("buffer_generators") and is_library_code(sample) and "_random_state" not in sample.__code__.co_names:
        raise never_called("_random_state", "tianshou's ReplayBuffer", "native_algorithms")
    with contextlib.ExitStack() as changes:
        for part in (buffer, *vars(buffer).get("buffers", ())):
            changes.enter_context(shadowing(part, "_random_state", np.random))
        yield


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
        collected.require_used()
        update = _update_on_policy
        if _is_off_policy(policy):
            update, buffer = _update_off_policy, _extend_replay(vessel, buffer)
        with _sampling_globally(buffer):
            result = {**collected.statistics(), **update(policy, buffer, vessel.update_kwargs)}
        result.setdefault("loss", _total_loss(result))
        vessel.log_dict(result)
        return result


def _total_loss(result: dict[str, Any]) -> float:
    """SAC and its kin report a loss for each network and no total."""
    return float(sum(np.mean(value) for key, value in result.items() if key.startswith("loss/")))


def _extend_replay(vessel: TrainingVessel, collected: ReplayBuffer) -> ReplayBuffer:
    """Add an iteration's episodes to the vessel's buffer, which holds the latest ``buffer_size`` steps, and return it.

    It is one ring for all workers, so its size and a checkpoint of it do not depend on their number.
    """
    from tianshou.data.batch import alloc_by_keys_diff  # 0.4 has no such name

    kept = vars(vessel).get("_replay_buffer")
    if kept is None or kept.maxsize != vessel.buffer_size:
        earlier, kept = kept, ReplayBuffer(vessel.buffer_size)
        if earlier is not None:
            kept.update(earlier)
        vessel._replay_buffer = kept
    if len(kept):  # `update` refuses a key that it has not seen, such as a rare log's
        alloc_by_keys_diff(kept._meta, collected._meta, kept.maxsize, False)
    kept.update(collected)
    return kept


def _as_dict(batch: Batch, keep_objects: bool = True) -> dict[str, Any]:
    """Nested dicts of arrays. Logs that are no numbers are left out, since reading them could need any class."""
    return {
        key: _as_dict(part, keep_objects and key != "info") if isinstance(part, Batch) else part
        for key, part in batch.items()
        if keep_objects or not (isinstance(part, np.ndarray) and part.dtype == object)
    }


def capture_replay(vessel: TrainingVesselBase) -> dict[str, Any] | None:
    """The buffer's rows and the position of the latest, as plain data. None if the vessel keeps no steps."""
    kept = vars(vessel).get("_replay_buffer")
    if kept is None or not len(kept):
        return None
    return {"steps": _as_dict(kept._meta[np.arange(len(kept))]), "last_index": int(kept.last_index[0])}


def _buffer_of(steps: Batch) -> ReplayBuffer:
    buffer = ReplayBuffer(len(steps))
    buffer.set_batch(steps)
    buffer._size = len(steps)
    return buffer


def restore_replay(vessel: TrainingVessel, saved: Mapping[str, Any] | None) -> None:
    """The reverse of `capture_replay`. Each step gets its old row, so that the same draws sample the same steps."""
    if saved is None:
        return
    steps = Batch(saved["steps"])
    after_latest = saved["last_index"] + 1
    has_wrapped = after_latest < len(steps)
    vessel._replay_buffer = kept = ReplayBuffer(len(steps) if has_wrapped else max(vessel.buffer_size, len(steps)))
    kept.update(_buffer_of(steps))
    if has_wrapped:  # writing the newest rows again moves the ring's position to where it was
        kept.update(_buffer_of(steps[:after_latest]))
