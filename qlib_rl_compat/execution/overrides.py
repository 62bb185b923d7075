"""A fast path skips methods of Qlib's, so it may be taken only while nobody has put others in their place."""

from __future__ import annotations

from operator import attrgetter
from typing import Any, Callable

from qlib_rl_compat.patching import require


def unchanged(owner: Any, *names: str) -> Callable[[Any], bool]:
    """A test of whether an instance still has these methods as `owner` has them now."""
    for name in names:
        require(owner, name)
    current = attrgetter(*names)
    methods = current(owner)

    def test(instance: Any) -> bool:
        kind, own = type(instance), vars(instance)
        return own.keys().isdisjoint(names) and current(kind) == methods

    return test
