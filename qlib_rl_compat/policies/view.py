"""Runs tianshou's own methods on a 0.4-style policy, whose attributes have other names."""

from __future__ import annotations

from typing import Any, Mapping

import torch


class View:
    """Stands in for ``self``. It holds no state, so an attribute that the user sets takes effect at once.

    Args:
        policy: Has the attributes.
        old_names: The policy's name for each attribute that tianshou's code knows by another.
        native: The class whose methods run on this view, and whose helper methods it supplies.
        **fixed: Attributes that the policy lacks, and as ``_call`` what to call in its place.
    """

    def __init__(self, policy: object, old_names: Mapping[str, str], native: type = object, /, **fixed: object) -> None:
        vars(self).update(fixed, _policy=policy, _old_names=old_names, _native=native)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that ``super()`` works in the native class's methods."""
        return self._native  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        try:
            return getattr(self._policy, self._old_names.get(name, name))
        except AttributeError:
            if not hasattr(self._native, name):
                raise
        return getattr(self._native, name).__get__(self)  # a helper method or property of the native class

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._policy, self._old_names.get(name, name), value)

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return vars(self).get("_call", self._policy)(*args, **kwargs)


class EpsilonIfZero:
    """PPO divides advantages by ``std + eps`` from 0.4.11 on, which moves the weights when rewards are tiny.

    This adds it only to a deviation of zero, where 0.4.10 gives NaN.
    """

    def __init__(self, epsilon: float) -> None:
        self._epsilon = epsilon

    def __radd__(self, deviation: torch.Tensor) -> torch.Tensor:
        return deviation if deviation else deviation + self._epsilon
