"""The spaces of gym and of gymnasium: telling their kinds, converting them, and checking values against them.

The two libraries have unrelated classes with the same names and attributes.
No check here rejects a value: what is not plainly valid goes to Qlib's own ``validate``.
"""

from __future__ import annotations

import importlib
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Mapping

import numpy as np

from qlib_rl_compat.envs.errors import describe
from qlib_rl_compat.provenance import is_library_code

if TYPE_CHECKING:
    from gym import Space

FAMILIES = ("gym", "gymnasium")
_KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple", "Text")
_SHORT = 32
"""Up to this many numbers are compared sooner by Python than by NumPy."""


@lru_cache(maxsize=None)
def _classify(cls: type) -> tuple[str, str]:
    """The library and the name of the nearest base that is one of the known spaces."""
    for base in cls.__mro__:
        package = base.__module__.partition(".")[0]
        if package in FAMILIES and base.__name__ in (*_KINDS, "Space"):
            return package, base.__name__
    return "", ""


def family(space: Space) -> str:
    """The library of a space, "gym" or "gymnasium". Empty for what is no space."""
    return _classify(space.__class__)[0]


def kind(space: Space) -> str:
    """ "Box", "Discrete" and so on, whichever the library."""
    return _classify(space.__class__)[1]


def convert(space: Space, target: str) -> Space:
    """The same space in the library `target`, which is "gym" or "gymnasium"."""
    if family(space) == target:
        return space
    name = kind(space)
    if name not in _KINDS:
        raise TypeError(f"{space!r} cannot be turned into a {target} space. Use one of {', '.join(_KINDS)}.")
    cls = getattr(importlib.import_module(f"{target}.spaces"), name)
    if name == "Box":
        return cls(space.low, space.high, space.shape, space.dtype)
    if name == "Discrete":
        return cls(int(space.n), start=int(getattr(space, "start", 0)))
    if name == "MultiDiscrete":
        return cls(space.nvec, dtype=space.dtype)
    if name == "MultiBinary":
        return cls(space.n)
    if name == "Dict":
        return cls([(key, convert(part, target)) for key, part in space.spaces.items()])
    if name == "Tuple":
        return cls([convert(part, target) for part in space.spaces])
    characters = space.character_set if hasattr(space, "character_set") else space.charset
    return cls(space.max_length, min_length=space.min_length, charset=characters)


def with_dtypes(observation: object, space: Space) -> object:
    """The observation's arrays in their spaces' dtypes, as tianshou's shared memory holds them."""
    if kind(space) == "Dict" and type(observation) is dict:
        return {key: with_dtypes(part, space.spaces.get(key)) for key, part in observation.items()}
    if isinstance(observation, np.ndarray) and kind(space) in ("Box", "Discrete", "MultiDiscrete", "MultiBinary"):
        return observation.astype(space.dtype, copy=False)
    return observation


class QuickCheck:
    """Tells values that a space plainly contains. This base class knows of none."""

    def holds(self, value: Any) -> bool:
        """Whether the value is plainly in the space."""
        return False

    def holds_rows(self, values: Any, count: int) -> bool:
        """Whether `values` is a stack of `count` values that are all plainly in the space."""
        return False


class _InBox(QuickCheck):
    def __init__(self, space: Space) -> None:
        self._dtype, self._shape, self._low, self._high = space.dtype, space.shape, space.low, space.high
        self._is_short = len(self._shape) <= 1 and 0 < self._low.size <= _SHORT
        if self._is_short:
            # What lies between the highest lower bound and the lowest upper bound is inside at any position.
            self._floor, self._ceiling = self._low.max().item(), self._high.min().item()

    def holds(self, value: Any) -> bool:
        if type(value) is not np.ndarray or value.dtype != self._dtype or value.shape != self._shape:
            return False
        if self._is_short:
            numbers = value.tolist() if value.ndim else [value.item()]
            total = sum(numbers)  # NaN if any is, which min and max would miss
            if total == total and self._floor <= min(numbers) and max(numbers) <= self._ceiling:
                return True
        return self._is_within_bounds(value)

    def holds_rows(self, values: Any, count: int) -> bool:
        if type(values) is not np.ndarray or values.shape != (count, *self._shape):
            return False
        return bool(np.can_cast(values.dtype, self._dtype)) and self._is_within_bounds(values)

    def _is_within_bounds(self, values: np.ndarray) -> bool:
        return bool(np.count_nonzero((values >= self._low) & (values <= self._high)) == values.size)


class _InDiscrete(QuickCheck):
    def __init__(self, space: Space) -> None:
        self._start = int(getattr(space, "start", 0))
        self._stop = self._start + int(space.n)

    def holds(self, value: Any) -> bool:
        return type(value) in (np.int64, int) and self._start <= int(value) < self._stop

    def holds_rows(self, values: Any, count: int) -> bool:
        if type(values) is not np.ndarray or values.shape != (count,) or values.dtype.kind != "i":
            return False
        return bool(self._start <= values.min() and values.max() < self._stop)


class _InDict(QuickCheck):
    def __init__(self, space: Space) -> None:
        self._parts = {key: quick_check(part) for key, part in space.spaces.items()}

    def holds(self, value: Any) -> bool:
        if type(value) is not dict or value.keys() != self._parts.keys():
            return False
        for key, part in self._parts.items():  # noqa: SIM110 (all() takes twice as long)
            if not part.holds(value[key]):
                return False
        return True

    def holds_rows(self, values: Any, count: int) -> bool:
        if type(values) is not dict or values.keys() != self._parts.keys():
            return False
        return all(part.holds_rows(values[key], count) for key, part in self._parts.items())


# By exact class: a subclass may have a `contains` of its own.
_CHECKS = {
    (f"{package}.spaces.{name.lower()}", name): check
    for package in FAMILIES
    for name, check in (("Box", _InBox), ("Discrete", _InDiscrete), ("Dict", _InDict))
}


def quick_check(space: Space) -> QuickCheck:
    """The check for a space as it is now."""
    check = _CHECKS.get((type(space).__module__, type(space).__name__))
    if check is None or not is_library_code(space.contains) or (check is _InDiscrete and space.dtype != np.int64):
        return QuickCheck()
    return check(space)


def cause_of_rejection(space: Space, value: Any, where: str = "The value") -> str | None:
    """Why a space does not contain a value.

    Args:
        space: Of either gym or gymnasium.
        value: An observation or an action.
        where: What the sentence calls the value.

    Returns:
        A sentence that names the key and the cause, or None if no cause is found.
    """
    name = kind(space)
    if name == "Dict":
        if not isinstance(value, Mapping):
            return f"{where} is a {type(value).__name__}, and its space needs a dict."
        missing = [f"lacks the key {key!r}" for key in space.spaces if key not in value]
        extra = [f"has the key {key!r}, which its space lacks" for key in value if key not in space.spaces]
        if missing or extra:
            return f"{where} {', and '.join(missing + extra)}."
        parts = [(part, value[key], f"{where} under {key!r}") for key, part in space.spaces.items()]
    elif name == "Tuple":
        if not isinstance(value, (tuple, list, np.ndarray)) or len(value) != len(space.spaces):
            return f"{where} is {describe(value, 60)}, and its space needs a tuple of {len(space.spaces)}."
        parts = [(part, value[index], f"{where} at position {index}") for index, part in enumerate(space.spaces)]
    else:
        return _cause_in_numbers(space, value, where)
    return next(filter(None, (cause_of_rejection(*part) for part in parts)), None)


def _bounds(space: Space) -> tuple[Any, Any] | None:
    """The lowest and the highest valid numbers, in a space of numbers."""
    name, start = kind(space), getattr(space, "start", 0)
    if name == "Box":
        return space.low, space.high
    if name in ("Discrete", "MultiDiscrete"):
        return start, start + (space.n if name == "Discrete" else space.nvec) - 1
    return (0, 1) if name == "MultiBinary" else None


def _cause_in_numbers(space: Space, value: Any, where: str) -> str | None:
    """`cause_of_rejection` for a space that holds no other spaces."""
    bounds, name = _bounds(space), kind(space)
    if bounds is None:
        return None if space.contains(value) else f"{where} is {describe(value, 60)}, which is not in {space}."
    is_numpy = isinstance(value, (np.ndarray, np.generic))
    try:
        # A Box converts whatever is no array to its own type.
        converts = name == "Box" and not isinstance(value, np.ndarray)
        numbers = np.asarray(value, space.dtype if converts else None)
    except (TypeError, ValueError, RuntimeError):
        numbers = np.asarray(None)
    if numbers.dtype.kind not in "biuf" or value is None:
        return f"{where} is {describe(value, 60)}, and its space needs numbers of the type {space.dtype}."
    if name == "Box" and not np.can_cast(numbers.dtype, space.dtype):
        return (
            f"{where} has the type {numbers.dtype}, and its space needs {space.dtype}. Use .astype(np.{space.dtype})."
        )
    if numbers.shape != space.shape:
        return f"{where} has the shape {numbers.shape}, and its space needs {space.shape}."
    low, high = (np.broadcast_to(bound, numbers.shape) for bound in bounds)
    for place in map(tuple, np.argwhere(~((numbers >= low) & (numbers <= high)))):
        at = f" at index {', '.join(map(str, place))}" if place else ""
        if np.isnan(numbers[place]):
            return f"{where} is NaN{at}."
        side, bound = ("below its lower", low) if numbers[place] < low[place] else ("above its upper", high)
        return f"{where} is {numbers[place]!s}{at}, {side} bound of {bound[place]!s}."
    if name != "Box" and not space.contains(value):
        given = numbers.dtype if is_numpy else type(value).__name__
        return f"{where} has the type {given}, and its space needs whole numbers of the type {space.dtype}."
    return None
