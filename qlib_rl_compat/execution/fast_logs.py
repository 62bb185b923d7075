"""Each log writer averages some fifteen metrics per order, most of them over a single value."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np

from qlib_rl_compat.patching import replace, require, wrap

_FLOATS = frozenset((float, np.float64))


def short_averages(module: ModuleType) -> None:
    original = require(module, "LogWriter.aggregation", "array", "name")

    @replace(module.LogWriter, "aggregation")
    def aggregation(array: Any, name: str | None = None) -> Any:
        if type(array) is not list or not array:
            return original(array, name)
        first = array[0]
        if not isinstance(first, float):
            return first
        if len(array) == 1 and first:
            return np.float64(first)
        if not _FLOATS.issuperset(map(type, array)):
            return original(array, name)
        total = np.add.reduce(np.array(array))
        return total if name == "reward" else total / len(array)

    module.LogWriter.aggregation = staticmethod(aggregation)


def unpack_as_lists(module: ModuleType) -> None:
    require(module, "LogWriter.on_env_step", "self", "env_id", "obs", "rew", "done", "info")

    @wrap(module.LogWriter, "on_env_step")
    def on_env_step(original: Any, self: Any, env_id: int, obs: Any, rew: Any, done: bool, info: Any) -> None:
        log = {name: pair.tolist() if type(pair) is np.ndarray else pair for name, pair in info["log"].items()}
        original(self, env_id, obs, rew, done, {**info, "log": log})
