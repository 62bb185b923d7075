"""Overrides any method or module function of the code that a program uses: on a class, a subclass or an instance.

The override calls the original, and notes the types that it was given and got back. So a shortcut that skips it shows,
even where it changes no number.
"""

import ast
import functools
import importlib
import inspect
import itertools
import types
from pathlib import Path

import numpy as np
import pandas as pd

from tests.judge.values import type_name

# Names that a class inherits from tianshou 0.4.10, which reflection would not find on a later release.
POLICY = ["forward", "process_fn", "learn", "update", "post_process_fn", "map_action", "exploration_noise"]
INHERITED = {"PPO": POLICY, "DQN": [*POLICY, "compute_q_value", "sync_weight"]}
SPECIAL = ("__init__", "__call__", "__getitem__", "__len__")


class Overrides:
    """Overrides functions of up to two `owners`, each of which is "package.module" or "package.module:Class".

    `ordered` says that the program makes its calls in a fixed order, so that an effect may depend on their count.
    """

    def __init__(self, program, owners, ordered=True, probability=0.6):
        self.in_subclass, self.on_instance, self.subclasses = [], [], {}
        for label, likelihood in (("override", probability), ("second override", 0.3)):
            if not program.chance(f"has {label}", likelihood):
                break
            self._add(program, label, owners, ordered)

    def make(self, cls, *args, **kwargs):
        """Use in place of `cls(...)`, so that overrides in a subclass or on an instance reach the object."""
        return self.dress(self._subclass(cls)(*args, **kwargs))

    def dress(self, instance):
        """The same for an object that Qlib has made."""
        if type(instance) not in self.subclasses.values() and self._subclass(type(instance)) is not type(instance):
            instance.__class__ = self._subclass(type(instance))
        for owner, name, wrap in self.on_instance:
            if isinstance(instance, owner) and name not in vars(instance):
                vars(instance)[name] = types.MethodType(wrap(getattr(type(instance), name)), instance)
        return instance

    def _add(self, program, label, owners, ordered):
        module_name, _, class_name = program.pick_name(f"{label} owner", owners).partition(":")
        module = importlib.import_module(module_name)
        owner = getattr(module, class_name) if class_name else module
        names = [f"{class_name or module_name}.{name}" for name in _functions(module, class_name)]
        place = program.pick(f"{label} place", ["class", "class", "subclass", "instance"]) if class_name else "module"
        if program.chance(f"{label} watches every function", 0.3):
            effect = "watch"
        else:
            names = [program.pick_name(label, names)]
            effect = program.pick(f"{label} effect", ["watch", "result", "result", "arguments", *["drift"] * ordered])
        for full_name in sorted(set(names)):
            name, log = full_name.rpartition(".")[2], Path(f"calls of {full_name} ({label})").resolve()
            program.at_end.append(functools.partial(_note_calls, program, log, effect))
            wrap = functools.partial(_override, effect=effect, log=log, calls=itertools.count(), name=name)
            is_method = inspect.isfunction(inspect.getattr_static(owner, name)) and name not in SPECIAL
            if place in ("class", "module"):
                setattr(owner, name, _wrapped_attribute(owner, name, wrap))
            elif place == "instance" and is_method:
                self.on_instance.append((owner, name, wrap))
            else:
                self.in_subclass.append((owner, name, wrap))

    def _subclass(self, cls):
        if cls not in self.subclasses:
            mine = [(name, wrap) for owner, name, wrap in self.in_subclass if issubclass(cls, owner)]
            if not mine:
                return cls
            body = {name: _wrapped_attribute(cls, name, wrap) for name, wrap in mine}
            subclass = type(cls)(f"My{cls.__name__}", (cls,), {**body, "__module__": __name__})
            self.subclasses[cls] = globals()[subclass.__name__] = subclass  # where pickle looks for it
        return self.subclasses[cls]


def _functions(module, class_name):
    """Read from Qlib's source, since the live class may have gained or lost names under the patches."""
    body = ast.parse(Path(module.__file__).read_text(encoding="utf-8")).body
    if class_name:
        body = next(node.body for node in body if isinstance(node, ast.ClassDef) and node.name == class_name)
    names = [node.name for node in body if isinstance(node, ast.FunctionDef)]
    for node in body:
        if isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("qlib")):
            imported = [alias.asname or alias.name for alias in node.names]
            names += [name for name in imported if name.islower() and callable(getattr(module, name))]
    return [name for name in names + INHERITED.get(class_name, []) if not name.startswith("__") or name in SPECIAL]


def _wrapped_attribute(cls, name, wrap):
    attribute = inspect.getattr_static(cls, name)
    if isinstance(attribute, property):
        return property(wrap(attribute.fget), attribute.fset)
    if isinstance(attribute, (staticmethod, classmethod)):
        return type(attribute)(wrap(attribute.__func__))
    return wrap(getattr(cls, name)) if callable(attribute) else attribute


def _override(original, effect, log, calls, name):
    seen = set()

    def override(*args, **kwargs):
        factor = 1 - 0.01 * (next(calls) % 7) if effect == "drift" else 0.9375
        given = [_describe(value) for value in args] + [f"{key}={_describe(kwargs[key])}" for key in sorted(kwargs)]
        result = original(*([_scaled(value, factor) for value in args] if effect == "arguments" else args), **kwargs)
        call = f"({', '.join(given)}) -> {_describe(result)}"
        if effect == "drift" or call not in seen:
            seen.add(call)
            with log.open("a") as file:  # a file, because the call may be in a worker
                file.write(call + "\n")
        return _scaled(result, factor) if effect in ("result", "drift") else result

    override.__name__ = name
    return override


def _describe(value):
    name = type_name(value)
    if isinstance(value, np.ndarray):
        return f"{name}[{str(value.dtype).partition('[')[0]}, {value.ndim}]"  # without pandas' time unit
    if name == "Batch" and "rew" in value and "info" in value and "log" in value.info and value.info.log.keys():
        return "Batch with logs"
    return name


def _scaled(value, factor):
    """The value with its floats scaled, and of the same type on every NumPy."""
    if isinstance(value, (float, np.floating)):
        return type(value)(float(value) * factor)
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return np.asarray(value.astype(float) * factor, value.dtype)
    if isinstance(value, pd.Series) and value.dtype.kind == "f":
        return (value.astype(float) * factor).astype(value.dtype)
    if type(value).__name__ == "Tensor" and value.is_floating_point():
        return value * factor
    if type(value) is dict:
        return {key: _scaled(item, factor) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_scaled(item, factor) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return value._make(_scaled(item, factor) for item in value)
    return value


def _note_calls(program, log, effect):
    calls = log.read_text().splitlines() if log.exists() else []
    if calls:
        program.note(log.name, sorted(set(calls)))
    if effect == "drift":
        program.note(f"{log.name}/count", len(calls))
