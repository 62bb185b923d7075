"""How an environment that owns its initial states says that it has run out."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any, Callable

import numpy as np

from qlib_rl_compat.envs.errors import stray_stop_iteration
from qlib_rl_compat.patching import require, wrap

made = 0
"""How many markers this process has made. A marker of booleans or text cannot be told by its looks."""


def _leaves(value: Any) -> list[np.ndarray[Any, Any]]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return [leaf for part in value for leaf in _leaves(part)]
    return [np.asarray(value)]


def looks_like_marker(observation: Any) -> bool:
    """Qlib's marker: every float is NaN and every integer its type's largest."""
    numbers = [leaf for leaf in _leaves(observation) if leaf.dtype.kind in "fiu"]
    return observation is None or (
        bool(numbers)
        and all(
            np.all(np.isnan(leaf) if leaf.dtype.kind == "f" else leaf == np.iinfo(leaf.dtype).max) for leaf in numbers
        )
    )


def mark_any_space(module: ModuleType) -> None:
    require(module, "fill_invalid", "obj")
    require(module, "check_nan_observation", "obs")

    def has_no_invalid_value(value: Any) -> bool:
        return isinstance(value, (str, bool, np.bool_)) or (isinstance(value, np.ndarray) and value.dtype == bool)

    @wrap(module, "fill_invalid")
    def fill_invalid(original: Callable[..., Any], obj: Any) -> Any:
        global made
        made += 1
        return obj if has_no_invalid_value(obj) else original(obj)

    @wrap(module, "check_nan_observation")
    def check_nan_observation(original: Callable[..., bool], obs: Any) -> bool:
        return looks_like_marker(obs)


def keep_stop_iteration_apart(module: ModuleType) -> None:
    """EnvWrapper.reset catches StopIteration around the simulator and interpreter as well as around its iterator."""
    require(module, "EnvWrapper.reset", "self", "kwargs")
    make_marker = require(module, "generate_nan_observation")

    @wrap(module.EnvWrapper, "reset")
    def reset(original: Callable[..., Any], self: Any, **kwargs: Any) -> Any:
        source = self.seed_iterator
        if source is not None and not isinstance(source, str):
            try:
                self.seed_iterator = iter([next(source)])
            except StopIteration:
                self.seed_iterator = None
                return make_marker(self.observation_space)
        try:
            return original(self, **kwargs)
        finally:
            self.seed_iterator = source

    def refuse(obs_space: Any) -> Any:
        # The iterator above cannot run out, so whatever Qlib's handler has caught came from user code.
        raise stray_stop_iteration() from sys.exc_info()[1]

    vars(module)["generate_nan_observation"] = refuse
