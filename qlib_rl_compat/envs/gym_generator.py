"""From NumPy 1.24 on, the generator of gym 0.22 to 0.25 cannot be rebuilt, so a used space cannot be copied."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from qlib_rl_compat.patching import replace, require


def make_copyable(_: ModuleType) -> None:
    from gym.utils import seeding

    @replace(require(seeding, "RandomNumberGenerator"), "__reduce__")
    def reduce(self: Any) -> tuple[type, tuple[Any]]:
        return type(self), (self.bit_generator,)
