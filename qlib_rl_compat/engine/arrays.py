"""Array helpers that the engine's formulas share."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:
    import torch

Array = TypeVar("Array", np.ndarray, "torch.Tensor")
"""A formula that takes this type serves the simulator in NumPy, and gives `DirectVessel` its gradient in torch."""


def library_of(values: Array) -> ModuleType:
    """The module that the values belong to: NumPy or torch."""
    if isinstance(values, np.ndarray):
        return np
    import torch

    library: ModuleType = torch
    return library


def between(first: np.ndarray, stop: np.ndarray, width: int) -> np.ndarray:
    """A mask shaped (order, bar) of each order's bars from `first` up to, but without, `stop`."""
    columns = np.arange(width)
    return (columns >= first[:, None]) & (columns < stop[:, None])


def divided(total: np.ndarray, count: np.ndarray, otherwise: float = 0.0) -> np.ndarray:
    """`total` divided by `count` where that is above 0, and `otherwise` elsewhere."""
    result = np.full(np.broadcast(total, count).shape, otherwise)
    return np.asarray(np.divide(total, count, out=result, where=count > 0))
