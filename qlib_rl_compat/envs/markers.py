"""How an environment that owns its initial states says that it has run out."""

from __future__ import annotations

import numpy as np

made = 0
"""How many markers this process has made. A marker of booleans or text cannot be told by its looks."""


def _leaves(value: object) -> list[np.ndarray]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return [leaf for part in value for leaf in _leaves(part)]
    return [np.asarray(value)]


def looks_like_marker(observation: object) -> bool:
    """Qlib's marker: every float is NaN and every integer its type's largest."""
    numbers = [leaf for leaf in _leaves(observation) if leaf.dtype.kind in "fiu"]
    return observation is None or (
        bool(numbers)
        and all(
            np.all(np.isnan(leaf) if leaf.dtype.kind == "f" else leaf == np.iinfo(leaf.dtype).max) for leaf in numbers
        )
    )
