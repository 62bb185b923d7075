"""From 1.1 on, a Batch does what 0.4's did wherever a call has 0.4's meaning."""

from __future__ import annotations

from types import MethodType
from typing import Any, Callable, Sequence

import torch
from tianshou.data import Batch, to_numpy, to_torch

from qlib_rl_compat.patches._changes import assign, wrap
from qlib_rl_compat.patches._upstream import require
from qlib_rl_compat.patches.tianshou._caller import calling_module, is_old_call
from qlib_rl_compat.patches.tianshou.data._quick_batch import speed_up_batches
from qlib_rl_compat.policies.generation import means_04


def old_batches() -> None:
    require(Batch, "_Batch__cat")
    wrap(Batch, "to_torch", _to_torch)
    wrap(Batch, "to_torch_", _to_torch_in_place)
    wrap(Batch, "to_numpy", _to_numpy)
    wrap(Batch, "cat_", _cat)
    wrap(Batch, "__eq__", _equals)
    assign(Batch, "__hash__", _OnlyIn04(object.__hash__))
    assign(Batch, "is_empty", _OnlyIn04(_is_empty))


def quick_batches() -> None:
    speed_up_batches()


def _convert(batch: Batch, convert: Callable[[Any], object]) -> Batch:
    """Convert each of the batch's values in place, as 0.4's ``to_torch`` and ``to_numpy`` do."""
    for key, value in batch.items():
        vars(batch)[key] = _convert(value, convert) if isinstance(value, Batch) else convert(value)
    return batch


def _to_torch(
    original: Callable[..., Batch], self: Batch, dtype: torch.dtype | None = None, device: torch.device | str = "cpu"
) -> Batch:
    if not is_old_call():
        return original(self, dtype, device)
    return _convert(self, lambda value: to_torch(value, dtype, device))


def _to_torch_in_place(
    original: Callable[..., None], self: Batch, dtype: torch.dtype | None = None, device: torch.device | str = "cpu"
) -> None:
    """0.4 lacks this method, but has the function ``to_torch`` that calls it. It ignores `dtype` for arrays."""
    if means_04() and calling_module() == to_torch.__module__:
        _convert(self, lambda value: to_torch(value, dtype, device))
    else:
        original(self, dtype, device)


def _to_numpy(original: Callable[..., Batch], self: Batch) -> Batch:
    if not is_old_call():
        return original(self)
    return _convert(self, lambda value: to_numpy(value) if isinstance(value, torch.Tensor) else value)


def _equals(original: Callable[..., bool], self: Batch, other: object) -> bool:
    return object.__eq__(self, other) if is_old_call() else original(self, other)


def _cat(original: Callable[..., None], self: Batch, batches: Batch | Sequence[Any]) -> None:
    """0.4 fills in the keys that some parts lack. Later releases still have that code, behind a check."""
    given = [batches] if isinstance(batches, (Batch, dict)) else list(batches)
    try:
        original(self, given)
    except ValueError as refusal:
        if not (means_04() and all(isinstance(each, (Batch, dict)) for each in given)):
            raise
        parts = [Batch(each) for each in (self, *given) if each.keys()]
        try:
            lengths = [len(part) for part in parts]
        except TypeError:  # of a scalar, which 0.4 refuses too
            raise refusal from None
        self._Batch__cat(parts, lengths)


def _is_empty(self: Batch, recurse: bool = False) -> bool:
    return all(recurse and isinstance(value, Batch) and _is_empty(value, True) for value in self.values())


class _OnlyIn04:
    """A method that a native program does not see. Without ``__hash__``, Python calls an object unhashable."""

    def __init__(self, method: Callable[..., object]) -> None:
        self._method = method

    def __get__(self, batch: Batch | None, owner: type | None = None) -> Callable[..., object] | None:
        if means_04():
            return self._method if batch is None else MethodType(self._method, batch)
        if self._method is object.__hash__:
            return None
        raise AttributeError(self._method.__name__)
