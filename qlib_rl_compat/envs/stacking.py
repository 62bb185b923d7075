"""Many environments' observations as one value that every tianshou's Batch can hold, and the reverse for actions."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
from tianshou.data import Batch, to_numpy

_SCALARS = (bool, int, float, np.number, np.bool_)
_NUMERIC = (np.ndarray, *_SCALARS)


def object_array(items: Sequence[object]) -> np.ndarray:
    """One element for each item, whatever the items are."""
    array = np.empty(len(items), dtype=object)
    for index, item in enumerate(items):
        array[index] = item
    return array


def _without_tuples(value: object) -> Any:
    """A tuple of like numbers becomes one array, as in tianshou; any other a dict with keys "0", "1", ..."""
    if isinstance(value, dict):
        return {key: _without_tuples(part) for key, part in value.items()}
    if not isinstance(value, tuple):
        # From 1.1 on the collector keeps a dict until the next step, by when an env may have reused its arrays.
        return value.copy() if isinstance(value, np.ndarray) else value
    parts = [_without_tuples(part) for part in value]
    if all(isinstance(part, _NUMERIC) for part in parts) and len({np.shape(part) for part in parts}) == 1:
        return np.array(parts)
    return {str(index): part for index, part in enumerate(parts)}


def stack(values: Sequence[Any], as_batch: bool = False) -> Any:
    """One value with a row for each environment.

    Args:
        values: Each environment's observation or reward.
        as_batch: Whether dicts give the Batch that the collector would slowly make of them, or an array of dicts.
    """
    first = values[0]
    if isinstance(first, tuple):
        return stack([_without_tuples(value) for value in values], as_batch)
    if isinstance(first, dict):
        plain = as_batch and all(isinstance(part, (dict, tuple, str, *_NUMERIC)) for part in first.values())
        if plain and all(value.keys() == first.keys() for value in values):
            return Batch({key: stack([value[key] for value in values], True) for key in first})
        return object_array([_without_tuples(value) for value in values])
    if isinstance(first, str):
        return object_array(values)  # an array of fixed width would cut longer text short later
    if isinstance(first, _SCALARS) or (isinstance(first, np.ndarray) and not first.ndim):
        return np.array(values)
    if type(first) is np.ndarray and all(type(value) is np.ndarray and value.shape == first.shape for value in values):
        return np.array(values)  # the same as np.stack, and several times faster
    try:
        return np.stack(values)
    except ValueError:
        return object_array(values)


def unstack(actions: Batch | np.ndarray) -> Any:
    """One action for each environment, and a copy, since simulators may keep theirs or change it."""
    if isinstance(actions, (Batch, dict)):
        columns = {key: unstack(part) for key, part in actions.items()}
        return [dict(zip(columns, row)) for row in zip(*columns.values())]
    return np.array(actions if type(actions) is np.ndarray and actions.dtype != object else to_numpy(actions))
