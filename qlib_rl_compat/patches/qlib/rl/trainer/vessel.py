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
from qlib_rl_compat.patches._changes import applied, assign, wrap
from qlib_rl_compat.patches._torch import has_hooks
from qlib_rl_compat.patches._upstream import require, require_known, runs_library_code_only
from qlib_rl_compat.patches.tianshou.data import collector
from qlib_rl_compat.policies.acting import is_classic
from qlib_rl_compat.tracking.stages import stage_writers
from qlib_rl_compat.training import native, weights
from qlib_rl_compat.training.buffer import IterationBuffer

if TYPE_CHECKING:
    from qlib.rl.utils.finite_env import FiniteVectorEnv
    from tianshou.policy import BasePolicy


def native_algorithms() -> None:
    require_known(TrainingVessel, "train")
    _wrap_stages()


def whole_buffer() -> None:
    require(upstream, "VectorReplayBuffer")
    assign(upstream, "VectorReplayBuffer", IterationBuffer)
    collector.wrap_collect()
    _wrap_stages()


def light_collection() -> None:
    require_known(TrainingVessel, "train", "validate", "test")
    _wrap_stages()


def vessel_single_env() -> None:
    _wrap_stages()


def vessel_weights() -> None:
    wrap(TrainingVesselBase, "load_state_dict", _load_state_dict)


def _wrap_stages() -> None:
    wrap(TrainingVessel, "train", _train)
    wrap(TrainingVessel, "validate", _evaluate)
    wrap(TrainingVessel, "test", _evaluate)


def wrap_log() -> None:
    """For ``writer_events``."""
    wrap(TrainingVesselBase, "log", _log)


def _train(original: Callable[..., dict[str, Any]], self: TrainingVessel, vector_env: FiniteVectorEnv) -> object:
    train = native.train if "native_algorithms" in applied and not is_classic(self.policy) else original
    with _prepared(self, vector_env) as prepared:
        result = train(self, prepared)
    steps = (result or {}).get("n/st", 0)
    if "whole_buffer" in applied and steps > self.buffer_size and not vars(self).get("_warned_of_overflow"):
        self._warned_of_overflow = True
        warnings.warn(
            f"This iteration collected {steps} steps, but buffer_size is {self.buffer_size}, so the earliest "
            f"were not trained on. Raise buffer_size to at least {steps}, or lower episode_per_iter.",
            UserWarning,
            stacklevel=3,
        )
    return result


def _evaluate(original: Callable[..., object], self: TrainingVessel, vector_env: FiniteVectorEnv) -> object:
    with _prepared(self, vector_env) as prepared:
        fleet = fleet_of(prepared)
        # All the code that would run is then the libraries' own, and nobody can see the collector's buffer.
        if fleet and fleet.drops_infos and type(prepared).__name__ == "BatchedVectorEnv":
            return prepared.evaluate(self.policy)
        return original(self, prepared)


@contextlib.contextmanager
def _prepared(vessel: TrainingVessel, vector_env: FiniteVectorEnv) -> Iterator[FiniteVectorEnv]:
    if "vessel_single_env" in applied:
        vector_env = as_vector_env(vector_env)
    fleet = fleet_of(vector_env)
    with contextlib.ExitStack() as changes:
        collecting = vector_env, upstream.Collector, upstream.VectorReplayBuffer, Batch
        if fleet and "light_collection" in applied and all(map(runs_library_code_only, collecting)):
            changes.enter_context(shadowing(fleet, "batches_observations", True))
            changes.enter_context(shadowing(fleet, "drops_infos", _never_reads_infos(vessel.policy)))
        yield vector_env


def _never_reads_infos(policy: BasePolicy) -> bool:
    """True of Qlib's own policies, while no part that is given the infos is a user's. Log writers still get them."""
    parts = [policy, *(getattr(policy, name) for name in ("actor", "model", "model_old") if hasattr(policy, name))]
    return all(
        type(part).__module__ == "qlib.rl.order_execution.policy"
        and runs_library_code_only(part)
        and not has_hooks(part)
        for part in parts
    )


def _load_state_dict(original: Callable[..., None], self: TrainingVesselBase, state_dict: dict[str, Any]) -> None:
    original(self, {**state_dict, "policy": weights.translate(state_dict["policy"], self.policy)})


def _log(original: Callable[..., None], self: TrainingVesselBase, name: str, value: object) -> None:
    original(self, name, value)
    for writer in stage_writers(self.trainer):
        writer.on_vessel_log(name, value)
