"""A stage runs on the engine where nobody could tell, and otherwise on Qlib's code."""

from __future__ import annotations

from typing import TYPE_CHECKING, Callable, Iterable, Iterator

from qlib.data.dataset.handler import DataHandlerLP
from qlib.rl import interpreter as validation
from qlib.rl.order_execution import FullHistoryStateInterpreter, SingleAssetOrderExecutionSimple
from qlib.rl.reward import Reward, RewardCombination
from qlib.rl.trainer import trainer as trainers
from qlib.rl.utils import EnvWrapper, LogLevel, finite_env

from qlib_rl_compat.envs import finite
from qlib_rl_compat.envs.workers import lifecycle
from qlib_rl_compat.patches._upstream import is_library_code, runs_library_code_only
from qlib_rl_compat.patches.qlib.rl.trainer import _batched, vessel
from qlib_rl_compat.patches.qlib.rl.trainer._why_not_engine import cause_of, say_why

if TYPE_CHECKING:
    from qlib.rl.trainer import Trainer
    from qlib.rl.utils.finite_env import FiniteVectorEnv

_SKIPPED_FUNCTIONS = (
    (trainers, "vectorize_env"),
    (validation, "_gym_space_contains"),
    (finite_env, "check_nan_observation"),
    (finite_env, "is_invalid"),
)


def vector_env(
    trainer: Trainer, method: str, iterator: Iterable[object] | None, qlibs_venv_fn: Callable[[], FiniteVectorEnv]
) -> FiniteVectorEnv | None:
    """A stage's vector env on the engine, or None if Qlib's code must run it.

    `method` names the vessel's method that gets it, and `qlibs_venv_fn` makes Qlib's own vector env.
    """
    if trainer.finite_env_type not in lifecycle.MODES or iterator is None:
        return None
    reason = next(_obstacles(trainer, method), None)
    if reason is None:
        from qlib_rl_compat.patches.qlib.rl.trainer import _on_engine

        try:
            _batched.require_reproduced()
            return _on_engine.vector_env(trainer, iterator, qlibs_venv_fn)
        except Exception as error:  # whether that is a fault is for Qlib's code to say
            reason = cause_of(error)
    say_why(reason)
    return None


def _rewards(reward: Reward | None) -> Iterator[object]:
    if reward is None:
        return
    yield reward
    if isinstance(reward, RewardCombination):
        for part, _ in reward.rewards.values():
            yield from _rewards(part)


def _obstacles(trainer: Trainer, method: str) -> Iterator[str]:
    """The code of a user's that the engine would skip, or that could see a difference."""
    own, state = trainer.vessel, trainer.vessel.state_interpreter
    for part in (state, own.action_interpreter, *_rewards(own.reward)):
        if type(part) not in _batched.PARTS or not runs_library_code_only(part):
            yield f"this {type(part).__name__} is not exactly one of Qlib's order-execution parts"
    from qlib_rl_compat.engine.data.days import is_qlibs_provider  # only now: most tasks are declined above

    if type(state) is FullHistoryStateInterpreter and not is_qlibs_provider(state.processed_data_provider):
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
