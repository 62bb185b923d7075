"""``RunningMeanStd`` works in the types, and sums in the order, that it had on NumPy 1.

NumPy 1 judged a single number that met an array by its value, so a float64 left a float32 array as it was, and a count
above 65,535 widened it. Two single numbers it judged by their types, with Python's as 64 bits wide.
"""

from __future__ import annotations

import operator
from typing import Any, Callable, Union

import numpy as np
from tianshou.utils import RunningMeanStd

from qlib_rl_compat import stack
from qlib_rl_compat.patches._changes import wrap
from qlib_rl_compat.policies.generation import means_04

Numbers = Union[np.ndarray, np.number, float]
_BLOCK = 8192


def _result_type(left: Numbers, right: Numbers) -> np.dtype:
    """The type that NumPy 1 gives to the result of arithmetic on these two."""
    array, other = sorted((np.asarray(left), np.asarray(right)), key=np.ndim, reverse=True)
    goes_by_value = array.ndim > 0 and other.ndim == 0 and array.dtype.kind == "f"
    return np.promote_types(array.dtype, np.min_scalar_type(other) if goes_by_value else other.dtype)


def unwrap(value: AsInNumpy1 | Numbers) -> Numbers:
    """The numbers in an `AsInNumpy1`. Anything else as it is."""
    return value.numbers if isinstance(value, AsInNumpy1) else value


def _apply(operation: Callable[[Any, Any], Numbers], left: Numbers, right: Numbers) -> AsInNumpy1:
    dtype = _result_type(left, right)
    # Python's own numbers take the other operand's type on NumPy 2.
    operands = [each.astype(dtype) if isinstance(each, (np.ndarray, np.generic)) else each for each in (left, right)]
    return AsInNumpy1(operation(*operands))


_Operator = Callable[["AsInNumpy1", Any], "AsInNumpy1"]


def _operators(operation: Callable[[Any, Any], Numbers]) -> tuple[_Operator, _Operator]:
    """A special method such as ``__add__``, and its reflected form."""
    return (
        lambda self, other: _apply(operation, self.numbers, unwrap(other)),
        lambda self, other: _apply(operation, other, self.numbers),
    )


def _mean_by_blocks(column: np.ndarray) -> Any:
    """NumPy 1 adds up a long column block by block. Later releases take it whole, which rounds otherwise."""
    sums = [column[start : start + _BLOCK].sum(axis=0) for start in range(0, len(column), _BLOCK)]
    return np.cumsum(sums, axis=0)[-1] / len(column)


class AsInNumpy1:
    """An array or a number whose arithmetic, and that of its results, has NumPy 1's types.

    It has the operations that ``RunningMeanStd`` uses. NumPy's functions call the methods of the same names.
    """

    __array_ufunc__ = None  # an array on the left leaves the operation to this class

    def __init__(self, numbers: Any) -> None:
        self.numbers = numbers

    __add__, __radd__ = _operators(operator.add)
    __sub__, __rsub__ = _operators(operator.sub)
    __mul__, __rmul__ = _operators(operator.mul)
    __truediv__, __rtruediv__ = _operators(operator.truediv)
    __pow__, __rpow__ = _operators(operator.pow)

    def __len__(self) -> int:
        return len(self.numbers)

    def _is_long_column(self) -> bool:
        return self.numbers.size == len(self) > _BLOCK and self.numbers.dtype != np.float16

    def mean(self, **options: Any) -> AsInNumpy1:
        return AsInNumpy1(_mean_by_blocks(self.numbers) if self._is_long_column() else self.numbers.mean(**options))

    def var(self, **options: Any) -> AsInNumpy1:
        if not self._is_long_column():
            return AsInNumpy1(self.numbers.var(**options))
        deviations = self.numbers - _mean_by_blocks(self.numbers)
        return AsInNumpy1(_mean_by_blocks(np.square(deviations)))

    def clip(self, low: float, high: float, out: None = None) -> AsInNumpy1:
        return AsInNumpy1(self.numbers.clip(float(low), float(high)))


def running_statistics() -> None:
    wrap(RunningMeanStd, "update", _update)
    if stack.has("statistics_normalise"):
        wrap(RunningMeanStd, "norm", _norm)


def _is_promoted_as_in_04(data: object) -> bool:
    return means_04() and (type(data) is np.ndarray or isinstance(data, np.number)) and data.dtype.kind in "biuf"


def _update(original: Callable[..., None], self: RunningMeanStd, data_array: np.ndarray) -> None:
    if not _is_promoted_as_in_04(data_array):
        original(self, data_array)
        return
    original(self, AsInNumpy1(data_array))
    self.mean = unwrap(self.mean)
    self.var = unwrap(self.var)


def _norm(original: Callable[..., Numbers], self: RunningMeanStd, data_array: Numbers) -> Numbers:
    return unwrap(original(self, AsInNumpy1(data_array) if _is_promoted_as_in_04(data_array) else data_array))
