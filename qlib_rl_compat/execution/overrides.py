"""A fast path skips methods of Qlib's, so it may be taken only while nobody has put others in their place."""

from __future__ import annotations

from typing import Any, Callable

from qlib_rl_compat.patching import require


def unchanged(owner: Any, *names: str) -> Callable[[Any], bool]:
    """A test of whether an instance still has these methods as `owner` has them now."""
    methods = [(name, require(owner, name)) for name in names]

    def test(instance: Any) -> bool:
        kind, own = type(instance), vars(instance)
        return all(getattr(kind, name) is method and name not in own for name, method in methods)

    return test
