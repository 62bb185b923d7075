"""Which parts run on arrays: those whose ``on_arrays`` is known to stand for their one-order method."""

from __future__ import annotations

import functools
from typing import Callable, ClassVar, Mapping, Optional, Union

import numpy as np

from qlib_rl_compat.provenance import runs_library_code_only

Observations = Union[np.ndarray, Mapping[str, np.ndarray]]
ArrayMethod = Optional[Callable[..., np.ndarray]]

_NO_PART_OF_A_STEP = {"__init__", "__repr__", "__str__", "__dict__", "__weakref__", "__init_subclass__"}


class ArrayCounterpart:
    """The first base of a class that adds ``on_arrays`` to one of Qlib's. That method then serves Qlib's class too."""

    _all: ClassVar[list[type[ArrayCounterpart]]] = []

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__bases__[0] is ArrayCounterpart:
            ArrayCounterpart._all.append(cls)

    def fits_arrays(self) -> bool:
        """Whether ``on_arrays`` also stands for the objects that this one holds."""
        return True


def array_method(part: object, one_order: str) -> ArrayMethod:
    """The part's ``on_arrays``, or None if it must be called for one order at a time, by the method `one_order`."""
    classes = type(part).__mro__
    stand_ins = {each.__bases__[1]: each for each in ArrayCounterpart._all}
    owner = next((cls for cls in classes if "on_arrays" in vars(cls) or cls in stand_ins), None)
    if owner is None or _overrides(part, owner):
        return None
    inherited = [cls for cls in classes[classes.index(owner) :] if one_order in vars(cls)]
    if len(inherited) > 1 and inherited[0] is not owner and ArrayCounterpart not in owner.__bases__:
        raise ValueError(
            f"{owner.__name__} has an on_arrays of its own, but the {one_order} of {inherited[0].__name__}, so its "
            f"results would depend on parallel_mode. Give it a {one_order} that does the same for one order."
        )
    is_ours = owner.__module__.partition(".")[0] in ("qlib", "qlib_rl_compat")
    if is_ours and not runs_library_code_only(owner):
        return None
    provider = stand_ins.get(owner, owner)
    if is_ours and issubclass(provider, ArrayCounterpart) and not provider.fits_arrays(part):  # type: ignore[arg-type]
        return None
    return functools.partial(vars(provider)["on_arrays"], part)


def _overrides(part: object, owner: type) -> bool:
    """Whether a subclass, or the instance, replaces any method of the class that has ``on_arrays``."""
    classes = type(part).__mro__
    below = [getattr(part, "__dict__", {}), *map(vars, classes[: classes.index(owner)])]
    names = {name for members in below for name in members} - _NO_PART_OF_A_STEP
    return any(hasattr(getattr(owner, name, None), "__get__") for name in names)
