"""The global generators of Python, NumPy and torch: saved, restored, and seeded for each worker."""

from __future__ import annotations

import hashlib
import random
from typing import Any, NamedTuple

import numpy as np
import torch

_times_seen: dict[bytes, int] = {}
"""The generators' states at the latest `derive_seeds`, and how many calls in a row have found them so."""


def capture() -> dict[str, Any]:
    """The states of Python's, NumPy's and torch's generators."""
    state = {"python": random.getstate(), "numpy": np.random.get_state(), "torch": torch.get_rng_state()}
    if torch.cuda.is_initialized():
        state["cuda"] = torch.cuda.get_rng_state_all()
    return state


def restore(state: dict[str, Any]) -> None:
    """The reverse of `capture`, for those generators that `state` holds."""
    if "python" in state:
        random.setstate(state["python"])
    if "numpy" in state:
        np.random.set_state(state["numpy"])
    if "torch" in state:
        torch.set_rng_state(state["torch"])
    for device, device_state in enumerate(state.get("cuda", [])[: torch.cuda.device_count()]):
        torch.cuda.set_rng_state(device_state, device)


class Seeds(NamedTuple):
    """How a worker's three generators begin: each from a seed, or from a whole state."""

    python: int
    numpy: int | tuple[Any, ...]
    torch: int | bytes


def note_new_queue() -> None:
    """Start the count again. A DataQueue draws from torch, so equal states after it mean a new seeding."""
    _times_seen.clear()


def derive_seeds(workers: int) -> list[Seeds]:
    """The seeds of this many workers, without changing what the parent draws next.

    The first worker continues the parent's NumPy and torch generators, as in stock Qlib. The others get seeds from
    the generator of the same kind, so a program that seeds only NumPy repeats as far as NumPy goes.
    Python gives each fork a fresh ``random``, so a repeated backtest must get new noise from that one.
    """
    numpy_state: Any = np.random.get_state()
    torch_state = torch.get_rng_state().numpy().tobytes()
    numpy_bytes = numpy_state[1].tobytes() + repr(numpy_state[2]).encode()
    all_three = repr(random.getstate()).encode() + numpy_bytes + torch_state
    times = _times_seen.get(all_three, 0) + 1
    _times_seen.clear()
    _times_seen[all_three] = times
    states = all_three + repr(times).encode(), numpy_bytes, torch_state

    def seed(state: bytes, worker: int) -> int:
        return int.from_bytes(hashlib.sha256(state + repr(worker).encode()).digest()[:4], "little")

    first, *others = (Seeds(*(seed(state, worker) for state in states)) for worker in range(workers))
    return [Seeds(first.python, numpy_state, torch_state), *others]


def apply_seeds(seeds: Seeds) -> None:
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
