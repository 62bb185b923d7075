"""Minibatches made of whole episodes, whose steps can then share one pass of a recurrent network.

The switch for that sharing is here too, since the engine sets it. The arithmetic is beside the patch of Qlib's
``Recurrent``, in ``_shared_passes.py``.
"""

from __future__ import annotations

import contextlib
from contextvars import ContextVar
from typing import Iterator, NamedTuple

import numpy as np
import torch
from tianshou.data import Batch

MINIBATCH_KINDS = ("steps", "episodes")


def check(minibatches: object) -> None:
    """Raise unless this is a value of ``trainer.minibatches``."""
    if minibatches not in MINIBATCH_KINDS:
        raise ValueError(f"minibatches is {minibatches!r}, but must be {' or '.join(MINIBATCH_KINDS)}.")


class EpisodeBatch(Batch):
    """An iteration's steps in the buffer's order, which has each episode's steps together."""

    def split(self, size: int, shuffle: bool = True, merge_last: bool = False) -> Iterator[Batch]:
        """As many minibatches as tianshou would make, each cut at the end of an episode."""
        if not shuffle:
            yield from super().split(size, shuffle, merge_last)
            return
        done = np.asarray(self.done, bool)
        episode = done.cumsum() - done
        steps = np.argsort(np.random.permutation(episode[-1] + 1)[episode], kind="stable")
        ends = np.append(np.flatnonzero(np.diff(episode[steps])) + 1, len(steps))
        size = size if size > 0 else len(steps)
        wanted = np.arange(size, len(steps) - (size - 1 if merge_last else 0), size)
        for rows in np.split(steps, np.unique(ends[np.searchsorted(ends, wanted)])):
            if len(rows):
                yield self[rows]


def update_kwargs(minibatches: str, policy: object) -> dict[str, str]:
    """What ``trainer.minibatches`` adds to the arguments of an update. Raises for a policy that would ignore it."""
    from qlib.rl.order_execution.policy import PPO

    check(minibatches)
    if minibatches == "steps":
        return {}
    if not (isinstance(policy, PPO) and type(policy).learn is PPO.learn):
        raise ValueError(
            f"minibatches: episodes is for Qlib's PPO, and the policy is {type(policy).__name__}. Remove it."
        )
    return {"minibatches": minibatches}


class EarlierPass(NamedTuple):
    """Where a recurrent layer's previous call stopped, for each of its sequences, and the weights that it had."""

    weights: torch.Tensor
    keys: np.ndarray
    inputs: np.ndarray
    lengths: np.ndarray
    hidden: torch.Tensor


earlier_passes: ContextVar[dict[int, EarlierPass] | None] = ContextVar("passes", default=None)
"""By each layer's id. None outside `sharing_passes`."""


@contextlib.contextmanager
def sharing_passes() -> Iterator[None]:
    """In the block Qlib's ``Recurrent`` shares passes, which moves its results by a rounding error."""
    token = earlier_passes.set({})
    try:
        yield
    finally:
        earlier_passes.reset(token)


def is_sharing() -> bool:
    """Whether the caller is within `sharing_passes`."""
    return earlier_passes.get() is not None
