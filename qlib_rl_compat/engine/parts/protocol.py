"""Which parts run on arrays. A part is a state interpreter, an action interpreter or a reward.

A part's ``on_arrays`` does for many orders what its ``interpret`` or ``reward`` does for one. It is used only where
that is known to hold, so a subclass that overrides any method of its parent does not get the parent's ``on_arrays``.
"""

from __future__ import annotations

import functools
from typing import Callable, ClassVar, Mapping, Optional, Union

import numpy as np

from qlib_rl_compat.provenance import runs_library_code_only

Observations = Union[np.ndarray, Mapping[str, np.ndarray]]
ArrayMethod = Optional[Callable[..., np.ndarray]]

_MAY_BE_OVERRIDDEN = {"__init__", "__repr__", "__str__", "__dict__", "__weakref__", "__init_subclass__"}
"""No step calls these."""


class ArrayCounterpart:
    """The first of two bases of a class that adds ``on_arrays`` to one of Qlib's parts, which is the second.

    The engine then uses that method for instances of Qlib's own class too, without patching it.
    """

    _all: ClassVar[list[type[ArrayCounterpart]]] = []

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__bases__[0] is ArrayCounterpart:
            ArrayCounterpart._all.append(cls)

    def fits_arrays(self) -> bool:
        """Check the objects that this part holds, such as its data provider.

        Returns:
            Whether ``on_arrays`` gives their results too.
        """
        return True


def array_method(part: object, one_order: str) -> ArrayMethod:
    """The part's ``on_arrays``, bound to it, or None if the part must be called for one order at a time.

    Args:
        part: An interpreter, a reward or a baseline.
        one_order: The name of its method for one order.

    Raises:
        ValueError: Its class overrides ``on_arrays``, but not the method for one order.
    """
    classes = type(part).__mro__
    counterparts = {each.__bases__[1]: each for each in ArrayCounterpart._all}
    owner = next((cls for cls in classes if "on_arrays" in vars(cls) or cls in counterparts), None)
    if owner is None or _overrides(part, owner):
        return None
    inherited = [cls for cls in classes[classes.index(owner) :] if one_order in vars(cls)]
    if len(inherited) > 1 and inherited[0] is not owner and ArrayCounterpart not in owner.__bases__:
        raise ValueError(
            f"{owner.__name__} has an on_arrays of its own, but the {one_order} of {inherited[0].__name__}, so its "
            f"results would depend on parallel_mode. Give it a {one_order} that does the same for one order."
        )
    array_class = counterparts.get(owner, owner)
    if owner.__module__.partition(".")[0] in ("qlib", "qlib_rl_compat"):
        if not runs_library_code_only(owner):  # a user has assigned a method on the class itself
            return None
        if issubclass(array_class, ArrayCounterpart) and not array_class.fits_arrays(part):  # type: ignore[arg-type]
            return None
    return functools.partial(vars(array_class)["on_arrays"], part)


def _overrides(part: object, owner: type) -> bool:
    """Whether a subclass, or the instance, replaces any method of the class that has ``on_arrays``."""
    classes = type(part).__mro__
    below = [getattr(part, "__dict__", {}), *map(vars, classes[: classes.index(owner)])]
    names = {name for members in below for name in members} - _MAY_BE_OVERRIDDEN
    return any(hasattr(getattr(owner, name, None), "__get__") for name in names)
