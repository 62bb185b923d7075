"""NumPy objects in a checkpoint, in a form that every stack's ``torch.load`` reads. What was shared stays shared."""

from __future__ import annotations

import collections
import copy
import io
import pickle
from typing import Any

import numpy as np
import torch

_ARRAY = "__ndarray__"
_DICTS = (dict, collections.OrderedDict)
_SEQUENCES = (list, tuple, set)


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) and type(value) is np.ndarray and value.dtype.kind in "biuf"


class _PartsOfObjects(pickle.Pickler):
    """Finds the containers and arrays that objects of other classes hold. A copy of one would no longer be theirs."""

    def __init__(self, state: object) -> None:
        super().__init__(io.BytesIO())
        self.found: dict[int, object] = {}
        seen, waiting = set(), [state]
        while waiting:
            value: Any = waiting.pop()
            if id(value) in seen or isinstance(value, (int, float, str, np.generic)) or _is_array(value):
                continue
            seen.add(id(value))
            if type(value) in _DICTS:
                waiting.extend(value.values())
            elif type(value) in _SEQUENCES:
                waiting.extend(value)
            else:
                self.dump(value)

    def persistent_id(self, value: object) -> str | None:
        if type(value) in (*_DICTS, list, set, np.ndarray):
            self.found[id(value)] = value
        return "skipped" if torch.is_tensor(value) else None


def stored(state: object) -> object:
    """A copy without NumPy objects, whose pickled names depend on its version, and which torch refuses by default."""
    results = _PartsOfObjects(state).found

    def convert(value: Any) -> Any:
        if id(value) in results:
            return results[id(value)]
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            return value.item()
        if _is_array(value):
            raw = torch.from_numpy(np.frombuffer(value.tobytes(), np.uint8).copy())
            results[id(value)] = {_ARRAY: (value.dtype.str, value.shape, raw)}
        elif type(value) in _DICTS:
            # Entered before it is filled, since a part may lead back to it. A state dict keeps its `_metadata`.
            results[id(value)] = entries = copy.copy(value)
            entries.clear()
            entries.update((convert(key), convert(part)) for key, part in value.items())
        elif type(value) is list:
            items: list[object] = []
            results[id(value)] = items
            items.extend(map(convert, value))
        elif type(value) in _SEQUENCES:
            results[id(value)] = type(value)(map(convert, value))
        return results.get(id(value), value)

    return convert(state)


def restored(state: Any) -> Any:
    """Put NumPy arrays back in place of their stored form. Whatever holds none is left as it is."""
    results: dict[int, tuple[object, object]] = {}  # with the original, so that its id is not used again

    def convert(value: Any) -> Any:
        if type(value) not in (*_DICTS, list, tuple):
            return value
        if id(value) in results:
            return results[id(value)][1]
        results[id(value)] = value, value
        if type(value) is dict and _ARRAY in value:
            dtype, shape, raw = value[_ARRAY]
            results[id(value)] = value, np.frombuffer(raw.numpy().tobytes(), dtype).reshape(shape).copy()
        elif type(value) is tuple:
            parts = tuple(map(convert, value))
            if any(new is not old for new, old in zip(parts, value)):
                results[id(value)] = value, parts
        else:
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                value[key] = convert(value[key])
        return results[id(value)][1]

    return convert(state)
