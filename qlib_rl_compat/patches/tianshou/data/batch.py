"""From 1.1 on, a Batch behaves as 0.4's did while a 0.4-style policy is running, and as before otherwise."""

from __future__ import annotations

import sys
import warnings
from types import MethodType
from typing import Any, Callable, Sequence

import torch
from tianshou.data import Batch, to_torch

from qlib_rl_compat.envs.call_site import discards_result
from qlib_rl_compat.patches._changes import assign, wrap
from qlib_rl_compat.patches._upstream import require
from qlib_rl_compat.policies.acting import is_classic
from qlib_rl_compat.policies.callers import caller, running_policy


def old_batches() -> None:
    require(Batch, "_Batch__cat")
    wrap(Batch, "to_torch", _to_torch)
    wrap(Batch, "to_torch_", _to_torch_in_place)
    wrap(Batch, "to_numpy", _to_numpy)
    wrap(Batch, "cat_", _cat)
    wrap(Batch, "__eq__", _equals)
    assign(Batch, "is_empty", _IsEmpty())


def _is_called_as_in_04(conversion: str = "") -> bool:
    """False for tianshou's own calls. A `conversion` that would silently do nothing is warned of."""
    frame = caller()
    if frame.f_globals.get("__name__", "").startswith("tianshou."):
        return False
    policy = running_policy()
    if policy is None and conversion and "qlib.rl" in sys.modules and discards_result(frame):
        message = (
            f"Outside a 0.4-style policy, Batch.{conversion}() returns a copy, so this line does nothing. "
            f"Write `batch = batch.{conversion}()`."
        )
        warnings.warn_explicit(message, UserWarning, frame.f_code.co_filename, frame.f_lineno)
    return policy is not None and is_classic(policy)


def _may_be_old_code() -> bool:
    """Enough for what this release refuses, since no program that works can change."""
    policy = running_policy()
    return "qlib.rl" in sys.modules if policy is None else is_classic(policy)


def _convert(batch: Batch, dtype: torch.dtype | None, device: torch.device | str | int) -> Batch:
    for key, value in batch.items():
        batch[key] = _convert(value, dtype, device) if isinstance(value, Batch) else to_torch(value, dtype, device)
    return batch


def _to_torch(
    original: Callable[..., Batch], self: Batch, dtype: torch.dtype | None = None, device: torch.device | str = "cpu"
) -> Batch:
    return _convert(self, dtype, device) if _is_called_as_in_04("to_torch") else original(self, dtype, device)


def _to_torch_in_place(
    original: Callable[..., None], self: Batch, dtype: torch.dtype | None = None, device: torch.device | str = "cpu"
) -> None:
    """Behind the function ``to_torch`` too. The native code ignores `dtype` for arrays."""
    policy = None if dtype is None else running_policy()
    _convert(self, dtype, device) if policy is not None and is_classic(policy) else original(self, dtype, device)


def _to_numpy(original: Callable[..., Batch], self: Batch) -> Batch:
    if not _is_called_as_in_04("to_numpy"):
        return original(self)
    self.to_numpy_()
    return self


def _equals(original: Callable[..., bool], self: Batch, other: object) -> bool:
    return self is other if _is_called_as_in_04() else original(self, other)


def _cat(original: Callable[..., None], self: Batch, batches: Batch | Sequence[Any]) -> None:
    """0.4 fills in the keys that some parts lack. Later releases still have that code, behind a check."""
    given = [batches] if isinstance(batches, (Batch, dict)) else list(batches)
    try:
        original(self, given)
    except ValueError:
        if not (_may_be_old_code() and all(isinstance(each, (Batch, dict)) for each in given)):
            raise
        parts = [Batch(each) for each in (self, *given) if each.keys()]
        self._Batch__cat(parts, [len(part) for part in parts])


def _is_empty(self: Batch, recurse: bool = False) -> bool:
    return all(recurse and isinstance(value, Batch) and _is_empty(value, True) for value in self.values())


class _IsEmpty:
    """A method that a native program does not see."""

    def __get__(self, batch: Batch | None, owner: type | None = None) -> Callable[..., bool]:
        if not _may_be_old_code():
            raise AttributeError("is_empty")
        return _is_empty if batch is None else MethodType(_is_empty, batch)
