"""One environment, wherever it runs, behind one protocol. Its methods are the commands that a worker takes."""

from __future__ import annotations

import copy
import pickle
import weakref
from typing import TYPE_CHECKING, Any, Callable, Dict, NamedTuple, Optional, Tuple, TypeVar

from qlib_rl_compat.envs import protocols, random_state, spaces
from qlib_rl_compat.envs.errors import describe, explain_episode, refuse_class, stray_stop_iteration
from qlib_rl_compat.envs.protocols import Step, with_truncated
from qlib_rl_compat.provenance import is_library_code

if TYPE_CHECKING:
    from gym import Env, Space

_Part = TypeVar("_Part")
Start = Optional[Tuple[Any, Dict[str, Any]]]
"""An observation and its info, or None where the environment has run out."""


class NeedsReset(NamedTuple):
    """The answer to ``seed`` of an environment that takes its seed in ``reset``."""

    seed: int | None


def detached_copy(component: _Part) -> _Part:
    """A copy of an interpreter or a reward, without the environment that last used it."""
    refuse_class(component)
    env = getattr(component, "env", None)
    return copy.deepcopy(component, {id(env): None} if type(env) in weakref.ProxyTypes else {})


class EnvHost:
    """Holds one environment. An error in `reset` or `step` gets a note that names the episode.

    ``assigned`` is the next initial state in a tuple of one, or an empty tuple if the environment has its own.
    """

    def __init__(self) -> None:
        self.factory: Any = None
        self.env: Any = None
        self._wrapper: Any = None
        """Qlib's EnvWrapper, if `env` is one or wraps one."""
        self._assigned: tuple[Any, ...] = ()

    def build(self, factory: Callable[[], Env] | bytes | None, seeds: random_state.Seeds | None) -> Space | None:
        """Make the environment, and return its action space.

        Args:
            factory: Makes it, and may be pickled. With None, the previous factory is used.
            seeds: For this process's global generators. With None, they stay as they are.
        """
        from qlib.rl.utils.env_wrapper import EnvWrapper

        if factory is not None:
            self.factory = factory
        if isinstance(self.factory, bytes):
            self.factory = pickle.loads(self.factory)
        if seeds is not None:
            random_state.apply_seeds(seeds)
        try:
            self.env = self.factory()
        except StopIteration as stop:
            raise stray_stop_iteration() from stop
        if not (hasattr(self.env, "reset") and hasattr(self.env, "step")):
            raise TypeError(
                f"The factory returned {describe(self.env)}, which is no environment. Return "
                "EnvWrapper(simulator_fn, state_interpreter, action_interpreter, initial_states, reward) or a gym env."
            )
        core = getattr(self.env, "unwrapped", self.env)
        self._wrapper = core if isinstance(core, EnvWrapper) else None
        self._assigned = ()
        return getattr(self.env, "action_space", None)

    def reset(self, assigned: tuple[Any, ...], options: dict[str, Any]) -> Start:
        """Begin an episode, from ``assigned[0]`` if the parent hands out the initial states."""
        self._assigned = assigned
        if assigned:
            self._wrapper.seed_iterator = iter(assigned)
        markers_before = protocols.markers_made
        try:
            result = self.env.reset(**options)
        except Exception as error:
            explain_episode(error, assigned)
            raise
        observation, info = result if self._has_info(result) else (result, {})
        if self._wrapper is None:
            ended = protocols.markers_made != markers_before or protocols.looks_like_marker(observation)
        else:
            ended = self._wrapper.seed_iterator is None
        if ended and assigned:
            raise stray_stop_iteration()
        return None if ended else (observation, info)

    def restart(self, options: dict[str, Any]) -> Start:
        """Begin the assigned episode again."""
        return self.reset(self._assigned, options)

    def _has_info(self, result: object) -> bool:
        """Whether a reset gave (obs, info), and not an observation that is itself such a pair."""
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            return False
        space = getattr(self.env, "observation_space", None)
        return not (spaces.kind(space) == "Tuple" and space.contains(result))  # type: ignore[union-attr]

    def step(self, action: object) -> Step:
        """One step, with five values."""
        try:
            return with_truncated(self.env.step(action))
        except Exception as error:
            status = getattr(self._wrapper, "status", None)
            explain_episode(error, self._assigned or ((status["initial_state"],) if status else ()))
            raise

    def get(self, name: str) -> Any:
        return getattr(self.env, name)

    def set(self, name: str, value: object) -> None:
        setattr(getattr(self.env, "unwrapped", self.env), name, value)

    def seed(self, seed: int | None) -> Any:
        """Seed the action space and the environment, or answer `NeedsReset`."""
        self.env.action_space.seed(seed)
        methods = [getattr(each, "seed", None) for each in (self.env, self._wrapper)]
        if self._wrapper is not None and all(map(is_library_code, methods)):  # gym's own, before 0.26, does nothing
            return NeedsReset(seed)
        try:
            return self.env.seed(seed)
        except (AttributeError, NotImplementedError):
            return NeedsReset(seed)

    def render(self, options: dict[str, Any]) -> Any:
        return self.env.render(**options)

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()
