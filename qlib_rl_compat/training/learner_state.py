"""What a policy learns besides its weights: optimizers, schedulers, return statistics and counters.

Plain numbers are saved only if the run changed them. So an annealed epsilon resumes where it was, while a
learning rate that the user has since edited is not overruled by the checkpoint.
"""

from __future__ import annotations

import copy
import warnings
from typing import Any, Iterator, Optional

import numpy as np
import torch

Policy = Optional[torch.nn.Module]

_NUMBERS = (int, float, np.number)
_FEW = 64
_SMALL_ARRAY = 1 << 16
"""Longer lists and larger arrays are data, not state."""
_NOT_LEARNT = ("training", "updating", "is_within_training_step")


def _holders(value: object, path: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Every object below the policy that can hold such state, under a path that is the same on every stack."""
    if isinstance(value, (list, tuple, dict)):
        if len(value) <= _FEW and id(value) not in seen:
            seen.add(id(value))
            for key, part in value.items() if isinstance(value, dict) else enumerate(value):
                yield from _holders(part, f"{path}.{key}", seen)
        return
    is_helper = type(value).__module__.startswith(("tianshou.", "torch.optim")) or isinstance(value, torch.nn.Module)
    is_optimizer = isinstance(value, torch.optim.Optimizer)
    is_data = type(value).__module__.startswith("tianshou.data")
    if (
        not (is_helper or is_optimizer or _is_scheduler(value))
        or is_data
        or id(value) in seen
        or not hasattr(value, "__dict__")
    ):
        return
    seen.add(id(value))
    yield path, value
    if not is_optimizer:
        attributes = {**vars(value), **vars(value).get("_modules", {})}
        attributes.pop("_modules", None)
        for name in sorted(attributes, key=lambda name: (name.startswith("_"), name != "optim", name)):
            yield from _holders(attributes[name], f"{path}.{name}", seen)


def _is_scheduler(value: object) -> bool:
    return isinstance(getattr(value, "__dict__", {}).get("optimizer"), torch.optim.Optimizer)


def _tables(policy: Policy) -> Iterator[tuple[str, dict[str, Any]]]:
    for path, holder in _holders(policy, "policy", set()):
        if isinstance(holder, torch.optim.Optimizer):
            yield from ((f"{path}.group{index}", group) for index, group in enumerate(holder.param_groups))
        else:
            yield path, vars(holder)


def _is_few_numbers(value: Any) -> bool:
    if type(value) is np.ndarray:
        return value.dtype.kind in "biuf" and value.size <= _SMALL_ARRAY
    return type(value) in (list, tuple) and 0 < len(value) <= _FEW and all(isinstance(each, _NUMBERS) for each in value)


def _differ(one: Any, other: Any) -> bool:
    return not np.array_equal(*(each.tolist() if torch.is_tensor(each) else each for each in (one, other)))


def numbers(policy: Policy) -> dict[str, Any]:
    """Copies of the policy's plain numbers, and of tensors that are in no state dict (SAC's temperature)."""
    found = {}
    for path, table in _tables(policy):
        for name, value in table.items():
            if isinstance(value, _NUMBERS) and name not in _NOT_LEARNT:
                found[f"{path}:{name}"] = value
            elif isinstance(value, torch.Tensor) and value.numel() == 1:
                found[f"{path}:{name}"] = value.detach().clone()
            elif _is_few_numbers(value):
                found[f"{path}:{name}"] = copy.copy(value)
    return found


def _optimizers(policy: Policy) -> dict[str, torch.optim.Optimizer]:
    return {path: each for path, each in _holders(policy, "policy", set()) if isinstance(each, torch.optim.Optimizer)}


def unchanged(policy: Policy, settings: dict[str, Any]) -> dict[str, Any]:
    """Those of an earlier `numbers` that the policy still has."""
    now = numbers(policy)
    return {key: value for key, value in settings.items() if key in now and not _differ(value, now[key])}


def capture(policy: Policy, settings: dict[str, Any]) -> dict[str, Any]:
    """The optimizers' states, and every number but the `settings` that are still as they were."""
    constant = unchanged(policy, settings)
    # The return statistics always count: the policy may have been trained before this run.
    changed = {key: value for key, value in numbers(policy).items() if key not in constant or ".ret_rms:" in key}
    states = {path: each.state_dict()["state"] for path, each in _optimizers(policy).items()}
    return {"numbers": changed, "optimizers": states}


def restore(policy: Policy, saved: dict[str, Any]) -> None:
    """The reverse of `capture`."""
    optimizers = _optimizers(policy)
    for path, state in saved["optimizers"].items():
        if path in optimizers:
            optimizers[path].load_state_dict({**optimizers[path].state_dict(), "state": state})
        else:
            warnings.warn(
                f"This policy has no {path}, so that optimizer of the checkpoint is not resumed.", stacklevel=2
            )
    restore_numbers(policy, saved)


def restore_numbers(policy: Policy, saved: dict[str, Any]) -> None:
    """As `restore`, without the optimizers' states."""
    tables = dict(_tables(policy))
    for key, value in saved["numbers"].items():
        path, name = key.rsplit(":", 1)
        current = tables.get(path, {}).get(name)
        if isinstance(current, torch.Tensor) and isinstance(value, torch.Tensor):
            current.data.copy_(value)  # in place, as an optimizer may hold it
        elif path in tables:
            tables[path][name] = copy.copy(value)
