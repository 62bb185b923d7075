"""Qlib's TrainingVessel: native algorithms, a buffer that loses no step, cheaper collection and portable weights."""

from __future__ import annotations

import contextlib
import warnings
from typing import TYPE_CHECKING, Any, Callable, Iterator

from qlib.rl.trainer import vessel as upstream
from qlib.rl.trainer.vessel import TrainingVessel, TrainingVesselBase
from tianshou.data import Batch
from torch import nn

from qlib_rl_compat.envs.finite import as_vector_env
from qlib_rl_compat.envs.workers.worker_group import group_of
from qlib_rl_compat.patches._changes import applied, assign, decorate, wrap
from qlib_rl_compat.patches._torch import has_hooks
from qlib_rl_compat.patches._upstream import require, require_known, runs_library_code_only
from qlib_rl_compat.patches.tianshou.data import collector
from qlib_rl_compat.policies.generation import has_04_api
from qlib_rl_compat.tracking.writers import stage_writers
from qlib_rl_compat.training import native, weights
from qlib_rl_compat.training.buffer import IterationBuffer

if TYPE_CHECKING:
    from qlib.rl.utils.finite_env import FiniteVectorEnv
    from tianshou.policy import BasePolicy

_ROW_WISE = (nn.Sequential, nn.Linear, nn.ReLU, nn.Tanh, nn.Dropout, nn.RNN, nn.GRU, nn.LSTM)
"""What Qlib's own networks are made of. Some of torch's other layers mix rows: a quantised one scales by its batch."""


def native_algorithms() -> None:
    require_known(TrainingVessel, "train")
    decorate(TrainingVessel, "train", _train)


def whole_buffer() -> None:
    require(upstream, "VectorReplayBuffer")
    assign(upstream, "VectorReplayBuffer", IterationBuffer)
    collector.wrap_collect()
    decorate(TrainingVessel, "train", _train)


def light_collection() -> None:
    require_known(TrainingVessel, "train", "validate", "test")
    _wrap_stages()


def vessel_single_env() -> None:
    _wrap_stages()


def vessel_weights() -> None:
    wrap(TrainingVesselBase, "load_state_dict", _load_state_dict)


def wrap_log() -> None:
    """For ``writer_events``."""
    wrap(TrainingVesselBase, "log", _log)


def _wrap_stages() -> None:
    decorate(TrainingVessel, "train", _train)
    decorate(TrainingVessel, "validate", _evaluate)
    decorate(TrainingVessel, "test", _evaluate)


def _train(original: Callable[..., Any]) -> Callable[..., object]:
    def train(self: TrainingVessel, vector_env: FiniteVectorEnv) -> object:
        is_native = "native_algorithms" in applied and not has_04_api(self.policy)
        if is_native or "vessel_single_env" in applied:
            vector_env = as_vector_env(vector_env)
        with _lightened(self, vector_env, is_training=True):
            result = native.train(self, vector_env) if is_native else original(self, vector_env)
        if "whole_buffer" in applied:
            _warn_of_overflow(self, (result or {}).get("n/st", 0))
        return result

    return train


def _evaluate(original: Callable[..., object]) -> Callable[..., object]:
    def evaluate(self: TrainingVessel, vector_env: FiniteVectorEnv) -> object:
        if "vessel_single_env" in applied:
            vector_env = as_vector_env(vector_env)
        with _lightened(self, vector_env, is_training=False) as is_all_library_code:
            if is_all_library_code and hasattr(vector_env, "evaluate"):  # nobody can see the collector's buffer
                return vector_env.evaluate(self.policy, _judges_each_alone(self.policy))
            return original(self, vector_env)

    return evaluate


def _warn_of_overflow(vessel: TrainingVessel, steps: int) -> None:
    if steps > vessel.buffer_size and not vars(vessel).get("_warned_of_overflow"):
        vessel._warned_of_overflow = True
        warnings.warn(
            f"This iteration collected {steps} steps, but buffer_size is {vessel.buffer_size}, so the earliest "
            f"were not trained on. Raise buffer_size to at least {steps}, or lower episode_per_iter.",
            UserWarning,
            stacklevel=3,
        )


@contextlib.contextmanager
def _lightened(vessel: TrainingVessel, vector_env: FiniteVectorEnv, is_training: bool) -> Iterator[bool]:
    """Spares the collector what nobody would read. Yields whether only the libraries' code handles a step."""
    group = group_of(vector_env) if "light_collection" in applied else None
    if not (group and runs_library_code_only(vector_env) and collects_with_library_code()):
        yield False
        return
    group.batches_observations, group.drops_infos = True, never_reads_infos(vessel.policy)
    if is_training and group.drops_infos:
        group.only_collect = vessel.trainer.fast_dev_run or vessel.episode_per_iter
    try:
        yield group.drops_infos
    finally:
        group.batches_observations, group.drops_infos, group.only_collect = False, False, None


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
    """In evaluation mode: it draws no random numbers, and has only layers that keep a batch's rows apart."""

    def keeps_rows_apart(module: nn.Module) -> bool:
        is_qlibs = type(module).__module__.startswith(("qlib.rl.order_execution.", "qlib_rl_compat.", "tianshou."))
        is_known = is_qlibs or type(module) in _ROW_WISE or (type(module) is nn.Softmax and module.dim == -1)
        return is_known and runs_library_code_only(module) and not has_hooks(module)

    return all(map(keeps_rows_apart, policy.modules())) and getattr(policy, "_deterministic_eval", True)


def _load_state_dict(original: Callable[..., None], self: TrainingVesselBase, state_dict: dict[str, Any]) -> None:
    original(self, {**state_dict, "policy": weights.translate(state_dict["policy"], self.policy)})


def _log(original: Callable[..., None], self: TrainingVesselBase, name: str, value: object) -> None:
    original(self, name, value)
    for writer in stage_writers(self.trainer):
        writer.on_vessel_log(name, value)
