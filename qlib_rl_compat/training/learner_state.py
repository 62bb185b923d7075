"""What a run holds besides its weights: optimizers, schedulers, return statistics, counters and settings."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, Iterator, Mapping, NamedTuple

import numpy as np
import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

if TYPE_CHECKING:
    from qlib.rl.trainer import Trainer

_NUMBERS = (int, float, np.number)
_FEW = 64
_SMALL_ARRAY = 1 << 16
"""Longer lists and larger arrays are data, not state."""
_MODES = ("training", "updating", "is_within_training_step")
_COUNTERS = ("_iter", "_cnt", "_last")
_STATISTICS = ("mean", "var", "count")


def split(key: str) -> tuple[str, str]:
    """A value's key is ``path:name``, such as ``policy.optim.group0:lr``."""
    path, _, name = key.rpartition(":")
    return path, name


def _is_from_torch_optim(value: object) -> bool:
    return any(base.__module__.startswith("torch.optim") for base in type(value).__mro__)


def _optimizer_of(scheduler: object) -> Optimizer | None:
    optimizer = getattr(scheduler, "__dict__", {}).get("optimizer")
    return optimizer if isinstance(optimizer, Optimizer) else None


def _can_hold_state(value: object) -> bool:
    module = type(value).__module__
    if module.startswith(("tianshou.", "torch.optim")):
        return not module.startswith("tianshou.data")
    is_scheduler = _optimizer_of(value) is not None or "schedulers" in vars(value)
    return is_scheduler or isinstance(value, (torch.nn.Module, Optimizer))


def _holders(value: object, path: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Every object from `value` down that can hold such state, under a path that is the same on every stack."""
    if id(value) in seen:
        return
    if isinstance(value, (list, tuple, dict)):
        if len(value) <= _FEW:
            seen.add(id(value))
            for key, part in value.items() if isinstance(value, dict) else enumerate(value):
                yield from _holders(part, f"{path}.{key}", seen)
        return
    # The policy may be behind a wrapper of any class.
    if not hasattr(value, "__dict__") or not (path == "policy" or _can_hold_state(value)):
        return
    seen.add(id(value))
    yield path, value
    if not isinstance(value, Optimizer):
        attributes = {**vars(value), **vars(value).get("_modules", {})}
        attributes.pop("_modules", None)
        for name in sorted(attributes, key=lambda name: (name.startswith("_"), name != "optim", name)):
            yield from _holders(attributes[name], f"{path}.{name}", seen)


def _is_plain(value: Any) -> bool:
    if isinstance(value, (*_NUMBERS, str)):
        return True
    if isinstance(value, torch.Tensor):
        return bool(value.numel() == 1)  # in no state dict, such as SAC's temperature
    if type(value) is np.ndarray:
        return value.dtype.kind in "biuf" and value.size <= _SMALL_ARRAY
    return type(value) in (list, tuple) and 0 < len(value) <= _FEW and all(isinstance(each, _NUMBERS) for each in value)


def _copy(value: object) -> object:
    return value.detach().clone() if isinstance(value, torch.Tensor) else copy.copy(value)


class Schedule(NamedTuple):
    """The paths of one optimizer's parameter groups and schedulers, whose values only make sense together."""

    optimizer: str
    groups: list[str]
    schedulers: list[str]


class Learner:
    """The policy as it is now, with any optimizer or scheduler that the vessel or a callback has as an attribute."""

    def __init__(self, trainer: Trainer) -> None:
        seen: set[int] = set()
        self._holders = dict(_holders(getattr(trainer.vessel, "policy", None), "policy", seen))
        owners = {"vessel": trainer.vessel}
        for callback in trainer.callbacks:
            owner = type(callback).__name__
            while owner in owners:
                owner += "'"
            owners[owner] = callback
        for owner, part in owners.items():
            for name, value in getattr(part, "__dict__", {}).items():
                if _is_from_torch_optim(value):
                    self._holders.update(_holders(value, f"{owner}.{name}", seen))
        self.optimizers = {path: each for path, each in self._holders.items() if isinstance(each, Optimizer)}
        self._tables = {path: vars(each) for path, each in self._holders.items() if path not in self.optimizers}
        self.schedules = []
        for path, optimizer in self.optimizers.items():
            groups = {f"{path}.group{index}": group for index, group in enumerate(optimizer.param_groups)}
            schedulers = [name for name, each in self._holders.items() if _optimizer_of(each) is optimizer]
            self._tables.update(groups)
            self.schedules.append(Schedule(path, list(groups), schedulers))

    def values(self) -> dict[str, Any]:
        """Copies of the plain values, and under each optimizer's own path, texts that say how it is built."""
        found = {
            f"{path}:{name}": _copy(value)
            for path, table in self._tables.items()
            for name, value in table.items()
            if name not in _MODES and _is_plain(value)
        }
        for schedule in self.schedules:
            optimizer = self.optimizers[schedule.optimizer]
            shapes = [[list(each.shape) for each in group["params"]] for group in optimizer.param_groups]
            found[f"{schedule.optimizer}:kind"] = f"{type(optimizer).__name__} {shapes}"
            found[f"{schedule.optimizer}:schedulers"] = self._describe_schedulers(schedule)
        return found

    def _describe_schedulers(self, schedule: Schedule) -> str:
        # A scheduler that is out of reach still leaves its mark in the groups.
        words = ["scheduled" for path in schedule.groups if "initial_lr" in self._tables[path]]
        for path in schedule.schedulers:
            milestones = sorted(map(int, self._tables[path].get("milestones", ())))  # a Counter, so not plain
            words.append(f"{path}={type(self._holders[path]).__name__}{milestones or ''}")
        return " ".join(words)

    def is_learnt(self, key: str) -> bool:
        """Whether this is one of tianshou's counters or statistics, which belong with the weights."""
        path, name = split(key)
        classes = [base.__name__ for base in type(self._holders.get(path)).__mro__]
        return name in (_STATISTICS if "RunningMeanStd" in classes else _COUNTERS)

    def gives_rates(self, scheduler: str, saved: Mapping[str, Any]) -> bool:
        """Whether a LambdaLR's functions, which no file holds, give the saved rates at the saved step."""
        holder, step = self._holders[scheduler], saved.get(f"{scheduler}:last_epoch", 0)
        if not isinstance(holder, LambdaLR) or step <= 0:
            return True
        rates = [base * function(step) for base, function in zip(holder.base_lrs, holder.lr_lambdas)]
        return bool(np.allclose(rates, saved.get(f"{scheduler}:_last_lr", rates), rtol=1e-12, atol=0))

    def renew_floats(self) -> None:
        """Give each float an object of its own, so that ``is`` shows an assignment even of an equal value."""
        for table in self._tables.values():
            table.update({name: value * 1.0 for name, value in table.items() if type(value) is float})

    def assign(self, values: Mapping[str, Any]) -> None:
        """The reverse of `values`, for those whose holder exists."""
        for key, value in values.items():
            path, name = split(key)
            current = self._tables.get(path, {}).get(name)
            if isinstance(current, torch.Tensor) and isinstance(value, torch.Tensor):
                current.data.copy_(value)  # in place, as an optimizer may hold it
            elif path in self._tables:
                self._tables[path][name] = _copy(value)
