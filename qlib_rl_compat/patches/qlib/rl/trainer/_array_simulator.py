"""The row ``array_simulator``: a stage runs on the engine if no code of a user's could see a difference.

The row is about Qlib's order-execution simulator. A user's `ArraySimulator` is the row ``simulator_on_arrays``.

This module decides without importing the engine, so that a task of another kind does not pay for that import.
"""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Callable, Iterable, Iterator

from qlib.data.dataset.handler import DataHandlerLP
from qlib.rl import interpreter as validation
from qlib.rl.data.native import HandlerProcessedDataProvider
from qlib.rl.order_execution import FullHistoryStateInterpreter, SingleAssetOrderExecutionSimple
from qlib.rl.reward import Reward, RewardCombination
from qlib.rl.trainer import trainer as trainers
from qlib.rl.utils import EnvWrapper, LogLevel, finite_env

from qlib_rl_compat.envs import finite
from qlib_rl_compat.envs.workers import lifecycle
from qlib_rl_compat.patches._upstream import is_library_code, runs_library_code_only
from qlib_rl_compat.patches.qlib.rl.trainer import _batched, vessel

if TYPE_CHECKING:
    from qlib.rl.trainer import Trainer
    from qlib.rl.utils.finite_env import FiniteVectorEnv

_SKIPPED_FUNCTIONS = (
    (trainers, "vectorize_env"),
    (validation, "_gym_space_contains"),
    (finite_env, "check_nan_observation"),
    (finite_env, "is_invalid"),
)
"""Qlib's own vector env calls these, and the engine does not."""
_logger = logging.getLogger("qlib_rl_compat.array_simulator")


def vector_env(
    trainer: Trainer, method: str, iterator: Iterable[object] | None, qlibs_venv_fn: Callable[[], FiniteVectorEnv]
) -> FiniteVectorEnv | None:
    """A stage's vector env on the engine, or None if Qlib's code must run it.

    Args:
        trainer: With its vessel and stage set.
        method: The name of the vessel's method that gets the vector env: train, validate or test.
        iterator: The stage's orders.
        qlibs_venv_fn: Makes Qlib's own vector env, which takes over if the engine fails within the stage.
    """
    if trainer.finite_env_type not in lifecycle.MODES or iterator is None:
        return None
    obstacle = next(_obstacles(trainer, method), None)
    if obstacle is not None:
        _say_why(obstacle)
        return None
    from qlib_rl_compat.patches.qlib.rl.trainer import _on_engine

    def fall_back(cause: Exception) -> FiniteVectorEnv:
        _say_why(cause)
        return qlibs_venv_fn()

    try:
        _batched.require_reproduced()
        return _on_engine.vector_env(trainer, iterator, fall_back)
    except Exception as error:  # whether that is a fault is for Qlib's code to say
        _say_why(error)
        return None


def _say_why(cause: Exception | str) -> None:
    part = getattr(cause, "part", "")  # the whole message of an UnsupportedPartError has advice for ``batched``
    reason = f"the engine cannot run {part}" if part else str(cause)
    _logger.debug("This stage runs Qlib's own simulator, and not the array engine: %s", reason)


def _rewards(reward: Reward | None) -> Iterator[Reward]:
    """The reward and, in a combination, each of its parts."""
    if reward is None:
        return
    yield reward
    if isinstance(reward, RewardCombination):
        for part, _ in reward.rewards.values():
            yield from _rewards(part)


def _obstacles(trainer: Trainer, method: str) -> Iterator[str]:
    """The reasons not to use the engine: code of a user's that it would skip, or that could see a difference."""
    own = trainer.vessel
    state = own.state_interpreter
    for part in (state, own.action_interpreter, *_rewards(own.reward)):
        if type(part) not in _batched.PARTS or not runs_library_code_only(part):
            yield f"this {type(part).__name__} is not exactly one of Qlib's order-execution parts"
    if type(state) is FullHistoryStateInterpreter:
        provider = state.processed_data_provider
        if type(provider) is not HandlerProcessedDataProvider or not runs_library_code_only(provider):
            yield "the data provider is not exactly HandlerProcessedDataProvider"
    if getattr(own.simulator_fn, "func", SingleAssetOrderExecutionSimple) is not SingleAssetOrderExecutionSimple:
        yield "the simulator is not exactly SingleAssetOrderExecutionSimple"
    if not (runs_library_code_only(trainer) and is_library_code(getattr(own, method))):
        yield f"the trainer, or the vessel's {method}, is your own, and may look into the environments"
    if not (vessel.collects_with_library_code() and vessel.never_reads_infos(own.policy)):
        yield "the policy or the collector has code of your own, which is given each step's info"
    for writer in trainer.loggers:
        if not runs_library_code_only(writer) or writer.loglevel <= LogLevel.DEBUG:
            yield f"the writer {type(writer).__name__} is your own, or at the DEBUG level"
        if not is_library_code(getattr(writer, "callback", None)):
            yield f"the writer {type(writer).__name__} has a callback of your own"
    vector_envs = map(finite.class_for, ("dummy", trainer.finite_env_type))
    for cls in (EnvWrapper, trainers.LogCollector, DataHandlerLP, *vector_envs):
        if not runs_library_code_only(cls):
            yield f"{cls.__name__} has a method of your own"
    for module, name in _SKIPPED_FUNCTIONS:
        if not is_library_code(getattr(module, name)):
            yield f"{module.__name__}.{name} has been replaced"
