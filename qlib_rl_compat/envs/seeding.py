"""Seeds for workers, derived from the parent's generators without drawing from them."""

from __future__ import annotations

import hashlib
import random
from typing import Any

import numpy as np
import torch


def derive(workers: int, occasion: object = "") -> list[tuple[int, ...]]:
    """One seed for each of `random`, NumPy and torch, for each worker.

    Each comes from the generator of its own kind, so a program that seeds only NumPy repeats as far as NumPy goes.
    """
    numpy_state: Any = np.random.get_state()
    states = (
        repr(random.getstate()).encode(),
        numpy_state[1].tobytes() + repr(numpy_state[2]).encode(),
        torch.get_rng_state().numpy().tobytes(),
    )

    def seed(state: bytes, worker: int) -> int:
        return int.from_bytes(hashlib.sha256(state + repr((occasion, worker)).encode()).digest()[:4], "little")

    return [tuple(seed(state, worker) for state in states) for worker in range(workers)]


def apply(seeds: tuple[int, ...]) -> None:
    random.seed(seeds[0])
    np.random.seed(seeds[1])
    torch.manual_seed(seeds[2])
