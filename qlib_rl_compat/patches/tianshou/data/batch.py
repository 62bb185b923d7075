"""A Batch does what 0.4's did wherever a call has 0.4's meaning, and its commonest calls take less time."""

from __future__ import annotations

import functools
from abc import ABCMeta
from types import MethodType
from typing import Any, Callable, Sequence

import numpy as np
import torch
from tianshou.data import Batch, to_numpy, to_torch
from tianshou.data import batch as upstream
from torch.distributions import Categorical, Independent, Normal

from qlib_rl_compat.patches._changes import assign, decorate, record, wrap
from qlib_rl_compat.patches._upstream import require, require_known
from qlib_rl_compat.patches.tianshou._meaning import calling_module, is_old_call
from qlib_rl_compat.policies.generation import means_04

_STORED_AS_THEY_ARE = {Batch, torch.Tensor, type(None), Categorical, Independent, Normal}
_NUMERIC = "biufc"
"""The kinds of dtype that tianshou stores without a conversion."""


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
    # Whatever is unusual goes to tianshou's own code.
    require_known(Batch, "__init__", "__getitem__", "__getattr__")
    require_known(upstream, "_parse_value")
    decorate(Batch, "__init__", _quick_init)
    decorate(Batch, "__getitem__", _quick_getitem)
    for method in (dict.keys, dict.values, dict.items):
        assign(Batch, method.__name__, _of_dict(method))
    if isinstance(Batch, ABCMeta):
        _skip_protocol_checks()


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


def _skip_protocol_checks() -> None:
    """From 1.0 on, Batch derives from a Protocol without being one, and ``isinstance`` finds that out at each call."""
    protocols = type(Batch)
    Batch.__class__ = type(protocols.__name__, (protocols,), {"__instancecheck__": ABCMeta.__instancecheck__})
    record("tianshou.data.batch.Batch.__class__", functools.partial(setattr, Batch, "__class__", protocols))


def _of_dict(method: Callable[[dict[str, Any]], object]) -> Callable[[Batch], object]:
    """tianshou leaves a dict's methods to ``__getattr__``, which Python asks only after a search has failed."""
    return lambda self: method(self.__dict__)


def _quick_init(original: Callable[..., None]) -> Callable[..., None]:
    def init(self: Batch, batch_dict: Any = None, copy: bool = False, **kwargs: object) -> None:
        if copy or type(self) is not Batch:
            original(self, batch_dict, copy, **kwargs)
            return
        if batch_dict is not None:
            given = vars(batch_dict) if type(batch_dict) is Batch else batch_dict
            if type(given) is dict and set(map(type, given)) <= {str}:
                _store(self, given)
            elif type(given) not in (np.ndarray, list, tuple):
                original(self, batch_dict)
            elif upstream._is_batch_set(given):  # tianshou would first test for a Protocol, method by method
                self.stack_(given)
        if kwargs:
            _store(self, kwargs)

    return init


def _store(batch: Batch, given: dict[str, Any]) -> None:
    stored = vars(batch)
    for key, value in given.items():
        kind = type(value)
        if kind in _STORED_AS_THEY_ARE or (kind is np.ndarray and value.dtype.kind in _NUMERIC):
            stored[key] = value
        else:
            stored[key] = Batch(value) if kind is dict else upstream._parse_value(value)


def _quick_getitem(original: Callable[..., Any]) -> Callable[..., Any]:
    def getitem(self: Batch, index: Any) -> Any:
        if type(index) is str:
            return vars(self)[index]
        is_rows = type(index) is np.ndarray and index.strides == (8,) and index.dtype == np.int64
        taken = _take_rows(self, index) if is_rows and type(self) is Batch and vars(self) else None
        return original(self, index) if taken is None else taken

    return getitem


def _take_rows(batch: Batch, rows: np.ndarray) -> Batch | None:
    """These rows of the batch. None if it holds anything but arrays, tensors and batches."""
    taken = Batch.__new__(Batch)
    stored, tensor_rows = vars(taken), None
    for key, value in vars(batch).items():
        kind = type(value)
        if kind is np.ndarray:
            # take is quicker, but would not keep another order in memory, on which a product's last bits depend.
            stored[key] = value.take(rows, 0) if value.ndim > 1 and value.flags.c_contiguous else value[rows]
        elif kind is Batch:
            stored[key] = value[rows] if vars(value) else Batch()
        elif kind is torch.Tensor:
            if tensor_rows is None:  # torch would convert them for each tensor
                tensor_rows = torch.from_numpy(rows.copy())
            stored[key] = value[tensor_rows]
        else:
            return None
    return taken
