"""What Qlib's TrainingVessel accepts and keeps, and how little its collector has to carry."""

from __future__ import annotations

import contextlib
import warnings
from typing import TYPE_CHECKING, Any, Callable, Iterator

from qlib.rl.trainer import vessel as upstream
from qlib.rl.trainer.vessel import TrainingVessel, TrainingVesselBase
from tianshou.data import Batch

from qlib_rl_compat.attributes import shadowing
from qlib_rl_compat.envs.finite import as_vector_env
from qlib_rl_compat.envs.fleet import fleet_of
from qlib_rl_compat.patches._changes import assign, wrap
from qlib_rl_compat.patches._torch import has_hooks
from qlib_rl_compat.patches._upstream import require, require_known, runs_library_code_only
from qlib_rl_compat.patches.tianshou.data import collector
from qlib_rl_compat.policies.generation import is_classic
from qlib_rl_compat.tracking.stages import stage_writers
from qlib_rl_compat.training import native, weights
from qlib_rl_compat.training.buffer import IterationBuffer

if TYPE_CHECKING:
    from qlib.rl.utils.finite_env import FiniteVectorEnv
    from tianshou.policy import BasePolicy


def native_algorithms() -> None:
    require_known(TrainingVessel, "train")
    wrap(TrainingVessel, "train", _train_any_policy)


def whole_buffer() -> None:
    require(upstream, "VectorReplayBuffer")
    assign(upstream, "VectorReplayBuffer", IterationBuffer)
    collector.wrap_collect()
    wrap(TrainingVessel, "train", _warn_of_overflow)


def light_collection() -> None:
    require_known(TrainingVessel, "train", "validate", "test")
    wrap(TrainingVessel, "train", _train_lightly)
    wrap(TrainingVessel, "validate", _evaluate_lightly)
    wrap(TrainingVessel, "test", _evaluate_lightly)


def vessel_single_env() -> None:
    for stage in ("train", "validate", "test"):
        wrap(TrainingVessel, stage, lambda original, self, vector_env: original(self, as_vector_env(vector_env)))


def vessel_weights() -> None:
    wrap(TrainingVesselBase, "load_state_dict", _load_state_dict)


def wrap_log() -> None:
    """For ``writer_events``."""
    wrap(TrainingVesselBase, "log", _log)


def _train_any_policy(original: Callable[..., object], self: TrainingVessel, vector_env: FiniteVectorEnv) -> object:
    return original(self, vector_env) if is_classic(self.policy) else native.train(self, as_vector_env(vector_env))


def _warn_of_overflow(
    original: Callable[..., dict[str, Any] | None], self: TrainingVessel, vector_env: FiniteVectorEnv
) -> object:
    result = original(self, vector_env)
    steps = (result or {}).get("n/st", 0)
    if steps > self.buffer_size and not vars(self).get("_warned_of_overflow"):
        self._warned_of_overflow = True
        warnings.warn(
            f"This iteration collected {steps} steps, but buffer_size is {self.buffer_size}, so the earliest "
            f"were not trained on. Raise buffer_size to at least {steps}, or lower episode_per_iter.",
            UserWarning,
            stacklevel=3,
        )
    return result


def _train_lightly(original: Callable[..., object], self: TrainingVessel, vector_env: FiniteVectorEnv) -> object:
    with _lightened(self, vector_env) as is_all_library_code:
        if not is_all_library_code:
            return original(self, vector_env)
        with shadowing(vector_env._fleet, "only_collect", self.trainer.fast_dev_run or self.episode_per_iter):
            return original(self, vector_env)


def _evaluate_lightly(original: Callable[..., object], self: TrainingVessel, vector_env: FiniteVectorEnv) -> object:
    with _lightened(self, vector_env) as is_all_library_code:
        if is_all_library_code and hasattr(vector_env, "evaluate"):  # nobody can see the collector's buffer
            return vector_env.evaluate(self.policy, _judges_each_alone(self.policy))
        return original(self, vector_env)


@contextlib.contextmanager
def _lightened(vessel: TrainingVessel, vector_env: FiniteVectorEnv) -> Iterator[bool]:
    """Yields whether all the code that handles a step is the libraries' own."""
    fleet = fleet_of(vector_env)
    if not (fleet and runs_library_code_only(vector_env) and collects_with_library_code()):
        yield False
        return
    drops_infos = never_reads_infos(vessel.policy)
    with shadowing(fleet, "batches_observations", True), shadowing(fleet, "drops_infos", drops_infos):
        yield drops_infos


def collects_with_library_code() -> bool:
    """Whether the collector and the buffer of Qlib's vessel have no method of a user's."""
    return all(map(runs_library_code_only, (upstream.Collector, upstream.VectorReplayBuffer, Batch)))


def never_reads_infos(policy: BasePolicy) -> bool:
    """True of Qlib's own policies and the engine's, while no part that is given the infos is a user's."""
    parts = [policy, *(getattr(policy, name) for name in ("actor", "model", "model_old") if hasattr(policy, name))]
    return all(
        type(part).__module__.startswith(("qlib.rl.order_execution.policy", "qlib_rl_compat.engine."))
        and runs_library_code_only(part)
        and not has_hooks(part)
        for part in parts
    )


def _judges_each_alone(policy: BasePolicy) -> bool:
    """In evaluation mode: it draws no random numbers, and has no layer of a user's that could mix a batch's rows."""
    is_plain = all(runs_library_code_only(module) and not has_hooks(module) for module in policy.modules())
    return is_plain and getattr(policy, "_deterministic_eval", True)


def _load_state_dict(original: Callable[..., None], self: TrainingVesselBase, state_dict: dict[str, Any]) -> None:
    original(self, {**state_dict, "policy": weights.translate(state_dict["policy"], self.policy)})


def _log(original: Callable[..., None], self: TrainingVesselBase, name: str, value: object) -> None:
    original(self, name, value)
    for writer in stage_writers(self.trainer):
        writer.on_vessel_log(name, value)
