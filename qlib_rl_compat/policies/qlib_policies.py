"""Qlib's PPO and DQN with the spaces of either family, text among them."""

from __future__ import annotations

import importlib.util
from types import ModuleType
from typing import Any, Callable

import numpy as np
from tianshou.data import Batch

from qlib_rl_compat.envs.spaces import FAMILIES
from qlib_rl_compat.patching import require, wrap


def accept_either_discrete(module: ModuleType) -> None:
    # The module uses this name in isinstance checks alone.
    own = require(module, "Discrete")
    others = [importlib.import_module(f"{name}.spaces").Discrete for name in FAMILIES if importlib.util.find_spec(name)]
    vars(module)["Discrete"] = (own, *others)


def pass_text_through(module: ModuleType) -> None:
    require(module, "to_torch")

    @wrap(module, "to_torch")
    def to_torch(original: Callable[..., Any], x: Any, *args: Any, **kwargs: Any) -> Any:
        def convert(value: Any) -> Any:
            if isinstance(value, Batch):
                converted = Batch()
                # tianshou hands the network a copy of a Batch, which it may therefore change.
                vars(converted).update({key: convert(_copy(part)) for key, part in value.items()})
                return converted
            is_text = isinstance(value, np.ndarray) and value.size and isinstance(value.flat[0], str)
            return value if is_text else original(value, *args, **kwargs)

        return convert(x)


def _copy(part: Any) -> Any:
    return part.copy() if isinstance(part, np.ndarray) else part.clone() if hasattr(part, "clone") else part
