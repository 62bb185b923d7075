"""What a run holds besides its weights: the classes and plain values of its parts, and its optimizers.

A plain value is a number, None, a text, a member of an Enum, or a small array or container of numbers.
"""

from __future__ import annotations

import argparse
import collections
import copy
import enum
import types
import weakref
from typing import TYPE_CHECKING, Any, Mapping

import numpy as np
import torch
from qlib.rl.interpreter import Interpreter
from qlib.rl.reward import Reward
from qlib.rl.utils.log import LogWriter
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, MultiStepLR

if TYPE_CHECKING:
    from qlib.rl.trainer import Trainer

_MOST_PARTS = 64
_MOST_NUMBERS = 1 << 16
"""Longer containers and larger arrays are data, not state."""
_PARTS = (torch.nn.Module, Optimizer, Reward, Interpreter, argparse.Namespace, types.SimpleNamespace)
_IGNORED = {
    *vars(torch.nn.Module()),  # the weights, the hooks and the training mode
    *("updating", "is_within_training_step", "max_iters"),
    *("train_initial_states", "val_initial_states", "test_initial_states"),
}


def path_of(key: str) -> str:
    """The path of the object in a key ``path:name``."""
    return key.rpartition(":")[0]


def _package(value: object) -> str:
    return type(value).__module__.partition(".")[0]


def _is_qlibs(value: object) -> bool:
    return _package(value) in ("qlib", "qlib_rl_compat")


def _count_values(value: Any, depth: int = 3) -> int | None:
    """The size of a number, None, an array or a container of those, counted up to the limit. None for anything else."""
    kind = type(value)  # a subclass would need trust when the file is read
    if value is None or kind in (bool, int, float) or issubclass(kind, (np.number, np.bool_)):
        return 1
    if kind is np.ndarray:
        return value.size if value.dtype.kind in "biuf" else None
    is_dict = kind is dict and set(map(type, value)) <= {str, int}
    if not (depth and (is_dict or kind in (list, tuple, collections.deque))):
        return None
    total = 0
    for part in value.values() if is_dict else value:
        count = _count_values(part, depth - 1)
        if count is None:
            return None
        total += count
        if total > _MOST_NUMBERS:
            break
    return total


def _stored(value: Any) -> object:
    """The form in which a file holds a plain value."""
    if isinstance(value, enum.Enum):
        return value.name
    return value.detach() if torch.is_tensor(value) else value


def _comparable(value: Any) -> object:
    if isinstance(value, (list, tuple, collections.deque)):
        return [_comparable(part) for part in value]
    if isinstance(value, dict):
        return {name: _comparable(part) for name, part in value.items()}
    plain = value.tolist() if hasattr(value, "tolist") else value
    return None if plain is False else plain  # releases of torch differ in which of the two means "off"


def is_equal(one: object, other: object) -> bool:
    """Compare numbers, containers, arrays and tensors alike. NaN equals NaN."""
    one, other = _comparable(one), _comparable(other)
    return one == other or repr(one) == repr(other)


class TrainerState:
    """The policy, the vessel, the user's callbacks and the objects that they hold, as they are now.

    Each object has a path that is the same on every stack. A value's key is ``path:name``: ``policy.ret_rms:var``.
    """

    def __init__(self, trainer: Trainer) -> None:
        from qlib.rl.trainer.callbacks import Checkpoint, MetricsWriter

        roots = {"policy": getattr(trainer.vessel, "policy", None), "vessel": trainer.vessel}
        for callback in trainer.callbacks:
            if not (_is_qlibs(callback) or isinstance(callback, (Checkpoint, MetricsWriter))):
                path = type(callback).__name__
                while path in roots:
                    path += "'"
                roots[path] = callback
        self._callbacks = list(roots)[2:]
        own_parts = (*roots.values(), getattr(trainer.vessel, "reward", None))
        self._users_packages = {_package(each) for each in own_parts if not _is_qlibs(each)} - {"builtins"}
        self._seen = set(map(id, (trainer, *trainer.callbacks, *roots.values())))
        self._objects: dict[str, Any] = {}
        self._places: dict[str, tuple[Any, Any]] = {}
        """For each plain value, the dict or list that holds it and its name there."""
        self._tuples: list[tuple[Any, Any, list[Any]]] = []
        """The place of each tuple, and the list that stands for it."""
        for path, root in roots.items():
            if hasattr(root, "__dict__"):
                self._add(path, root)
        self.optimizers = {path: each for path, each in self._objects.items() if isinstance(each, Optimizer)}

    def _add(self, path: str, holder: Any) -> None:
        """Note the plain values of an object, a list or a dict, and go on into its parts."""
        self._seen.add(id(holder))
        if isinstance(holder, (list, dict)):
            table = holder
            parts: list[tuple[Any, Any]] = list(holder.items() if isinstance(holder, dict) else enumerate(holder))
        else:
            self._objects[path] = holder
            table = vars(holder)
            if isinstance(holder, Optimizer):
                table = {f"group{index}": group for index, group in enumerate(holder.param_groups)}
            parts = list({**table, **(holder._modules if isinstance(holder, torch.nn.Module) else {})}.items())
            # An object with several names goes by a public one, since the private ones differ between releases.
            parts.sort(key=lambda entry: (entry[0].startswith("_"), entry[0] != "optim", entry[0]))
        for name, part in parts:
            if name in _IGNORED:
                continue
            # A tensor of one number is in no state dict, such as SAC's temperature.
            is_single = type(part) is str or (type(part) is torch.Tensor and part.numel() == 1)
            count = 1 if is_single or issubclass(type(part), enum.Enum) else _count_values(part)
            if count is not None:
                if count <= _MOST_NUMBERS:
                    self._places[f"{path}:{name}"] = table, name
            elif id(part) not in self._seen and path.count(".") < _MOST_PARTS and self._can_hold_state(part):
                if isinstance(part, tuple):
                    part = list(part)
                    self._tuples.append((table, name, part))
                self._add(f"{path}.{name}", part)

    def _can_hold_state(self, value: object) -> bool:
        module = type(value).__module__
        if type(value) in weakref.ProxyTypes or module.startswith("tianshou.data") or isinstance(value, LogWriter):
            return False
        if isinstance(value, (list, tuple, dict)):
            return len(value) <= _MOST_PARTS
        if type(getattr(value, "__dict__", None)) is not dict:
            return False
        is_scheduler = "schedulers" in vars(value) or isinstance(vars(value).get("optimizer"), Optimizer)
        is_users = _package(value) in self._users_packages
        return is_scheduler or is_users or isinstance(value, _PARTS) or module.startswith("tianshou.")

    def values(self) -> dict[str, Any]:
        """Copies of the plain values. Those that share a list or a dict still do."""
        return copy.deepcopy({key: _stored(table[name]) for key, (table, name) in self._places.items()})

    def classes(self) -> dict[str, str]:
        """Texts that say what the run is built of."""
        found = {f"{path}:class": type(each).__name__ for path, each in self._objects.items()}
        found["callbacks"], found["optimizers"] = str(self._callbacks), str(list(self.optimizers))
        found["rewards"] = str([type(each).__name__ for each in self._objects.values() if isinstance(each, Reward)])
        for path, optimizer in self.optimizers.items():
            groups = [group["params"] for group in optimizer.param_groups]
            shapes = [[list(each.shape) for each in group] for group in groups]
            found[f"{path}:kind"] = f"{type(optimizer).__name__} {shapes}"
            found[f"{path}:frozen"] = str(sum(not each.requires_grad for group in groups for each in group))
            found[f"{path}:schedulers"] = self._describe_schedulers(optimizer)
        return found

    def _describe_schedulers(self, optimizer: Optimizer) -> str:
        # A scheduler that is out of reach still leaves its mark in the groups.
        words = ["scheduled" for group in optimizer.param_groups if "initial_lr" in group]
        for path, each in self._objects.items():
            if "." in path and vars(each).get("optimizer") is optimizer:
                milestones = sorted(map(int, each.milestones)) if isinstance(each, MultiStepLR) else None  # a Counter
                words.append(f"{path}={type(each).__name__}{milestones or ''}")
        return " ".join(words)

    def other_attributes(self) -> dict[str, list[str]]:
        """For each of the user's objects, the names of the attributes that are not plain."""
        users = {path: each for path, each in self._objects.items() if _package(each) in self._users_packages}
        return {
            path: [name for name in vars(each) if name not in _IGNORED and f"{path}:{name}" not in self._places]
            for path, each in users.items()
        }

    def other_schedules(self, saved: Mapping[str, Any]) -> list[str]:
        """The paths of the LambdaLRs whose functions, which no file holds, miss the saved rates at the saved step."""
        found = []
        for path, each in self._objects.items():
            step = saved.get(f"{path}:last_epoch", 0)
            if isinstance(each, LambdaLR) and step > 0:
                rates = [base * function(step) for base, function in zip(each.base_lrs, each.lr_lambdas)]
                if not np.allclose(rates, saved.get(f"{path}:_last_lr", rates), rtol=1e-12, atol=0):
                    found.append(path)
        return found

    def assign(self, values: Mapping[str, Any]) -> None:
        """The reverse of `values`. A tensor, list or dict is filled in place, since other code may hold it."""
        places = dict(self._places)
        for key in values.keys() - places.keys():  # attributes that the run added
            path, _, name = key.rpartition(":")
            if path in self._objects and not hasattr(self._objects[path], name):
                places[key] = vars(self._objects[path]), name
        current = {key: table[name] for key, (table, name) in self._places.items()}
        filled: dict[int, Any] = {}  # as deepcopy's memo, it makes the saved containers lead to the current ones
        for key, old in current.items():
            is_refilled = type(old) in (list, dict) and type(values.get(key)) is type(old)
            if is_refilled and not any(old is each for each in filled.values()):
                filled.setdefault(id(values[key]), old)
        for key in values.keys() & places.keys():
            table, name = places[key]
            old, value = current.get(key), values[key]
            if key in current and is_equal(_stored(old), value):
                continue
            if isinstance(old, torch.Tensor) and isinstance(value, torch.Tensor):
                old.data.copy_(value)
                continue
            if isinstance(old, enum.Enum):
                value = type(old).__members__.get(value, old)
            table[name] = new = copy.deepcopy(value, filled)
            if type(value) is list:
                new[:] = copy.deepcopy(list(value), filled)
            elif type(value) is dict:
                new.clear()
                new.update(copy.deepcopy(dict(value), filled))
        for table, name, parts in reversed(self._tuples):
            if any(new is not old for new, old in zip(parts, table[name])):
                table[name] = getattr(table[name], "_make", tuple)(parts)
