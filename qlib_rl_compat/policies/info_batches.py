"""Two things that tianshou's collector does to a Batch at each step, and that Python does slowly."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np

from qlib_rl_compat.patching import replace, require


def skip_protocol_check(_: ModuleType) -> None:
    from tianshou.data import batch

    original = require(batch, "Batch.__init__", "self", "batch_dict", "copy", "kwargs")
    is_batch_set = require(batch, "_is_batch_set")

    @replace(batch.Batch, "__init__")
    def init(self: Any, batch_dict: Any = None, copy: bool = False, **kwargs: Any) -> None:
        if type(batch_dict) is np.ndarray and not (copy or kwargs) and is_batch_set(batch_dict):
            self.stack_(batch_dict)
        else:
            original(self, batch_dict, copy, **kwargs)


def copy_directly(_: ModuleType) -> None:
    """``copy.copy`` goes through pickling's protocol, and so parses every value again."""
    from tianshou.data import Batch

    require(Batch, "__setstate__", "self", "state")

    def copy_structure(batch: Any) -> Any:
        copied = object.__new__(Batch)
        for key, value in vars(batch).items():
            vars(copied)[key] = copy_structure(value) if isinstance(value, Batch) else value
        return copied

    class ForBatchOnly:
        def __get__(self, instance: Any, owner: type) -> Any:
            if owner is not Batch:  # a subclass may have a state of its own
                raise AttributeError("__copy__")
            return copy_structure.__get__(instance, owner)

    Batch.__copy__ = ForBatchOnly()
