"""The workers' global generators, derived from the parent's without changing what the parent draws next."""

from __future__ import annotations

import hashlib
import random
from typing import Any, NamedTuple

import numpy as np
import torch

_UNUSED_BITS = 0x7FFFFFFF


class Seeds(NamedTuple):
    """Each is a seed, or a generator's whole state."""

    python: int
    numpy: int | tuple[Any, ...]
    torch: int | bytes


def _next_python_state() -> bytes:
    """The state of `random`, different at each call until it is seeded again.

    Python gives each fork a fresh `random`, so a repeated backtest must get new noise. The calls are counted in the
    31 bits of the Mersenne Twister's state that it never reads again, which ``random.seed`` overwrites.
    """
    version, (first, *rest), gauss = random.getstate()
    random.setstate((version, (first & ~_UNUSED_BITS | (first + 1) & _UNUSED_BITS, *rest), gauss))
    return repr((first, rest)).encode()


def derive(workers: int) -> list[Seeds]:
    """The first worker continues the parent's NumPy and torch generators, as in stock Qlib. The others get their own.

    Each seed comes from the generator of its own kind, so a program that seeds only NumPy repeats as far as NumPy goes.
    """
    numpy_state: Any = np.random.get_state()
    torch_state = torch.get_rng_state().numpy().tobytes()
    states = _next_python_state(), numpy_state[1].tobytes() + repr(numpy_state[2]).encode(), torch_state

    def seed(state: bytes, worker: int) -> int:
        return int.from_bytes(hashlib.sha256(state + repr(worker).encode()).digest()[:4], "little")

    first, *others = (Seeds(*(seed(state, worker) for state in states)) for worker in range(workers))
    return [Seeds(first.python, numpy_state, torch_state), *others]


def apply(seeds: Seeds) -> None:
    """In a worker: set the three generators."""
    random.seed(seeds.python)
    if isinstance(seeds.numpy, int):
        np.random.seed(seeds.numpy)
    else:
        np.random.set_state(seeds.numpy)
    if isinstance(seeds.torch, int):
        torch.manual_seed(seeds.torch)
    else:
        torch.set_rng_state(torch.from_numpy(np.frombuffer(seeds.torch, np.uint8).copy()))
