"""At each step, tianshou asks whether the array of infos follows a runtime protocol, which Python answers slowly."""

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
