"""What a training script sets, and so which of a checkpoint's values another script may take over.

A fit records its values as the script built them, and again once the callbacks have started. A later fit that starts
from the same value continues from the saved one. One that starts from another value keeps its own.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Iterable, Iterator, Mapping

from qlib_rl_compat.training import random_state
from qlib_rl_compat.training.learner_state import Learner, Schedule, split

if TYPE_CHECKING:
    from qlib.rl.trainer import Trainer
    from qlib.rl.trainer.callbacks import Callback


def _comparable(value: Any) -> object:
    if isinstance(value, (list, tuple)):
        return [_comparable(part) for part in value]
    if isinstance(value, dict):
        return _comparable(list(value.items()))
    return value.tolist() if hasattr(value, "tolist") else value


def is_equal(one: object, other: object) -> bool:
    """For numbers, sequences, arrays and tensors alike. NaN equals NaN."""
    if one is other:
        return True
    one, other = _comparable(one), _comparable(other)
    return one == other or repr(one) == repr(other)


def _changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in after.items() if not is_equal(before.get(key), value)}


def _values(trainer: Trainer) -> dict[str, Any]:
    return {**Learner(trainer).values(), **random_state.capture()}


def _own_hook(callback: Callback, hook_name: str) -> str | None:
    """The name of the function behind a hook, unless it is Qlib's or this package's."""
    hook = getattr(callback, hook_name, None)
    if hook is None or str(getattr(hook, "__module__", "")).startswith(("qlib.", "qlib_rl_compat.")):
        return None
    return str(getattr(hook, "__qualname__", type(hook).__qualname__))


def _classes(trainer: Trainer) -> list[str]:
    return [type(each).__name__ for each in (trainer.vessel, getattr(trainer.vessel, "policy", None))]


class Script:
    """The record of one fit. Its attributes are part of a checkpoint."""

    def __init__(self, trainer: Trainer) -> None:
        self.classes = _classes(trainer)
        self.built = _values(trainer)
        self.started: dict[str, Any] = {}
        """What loading the file and ``on_fit_start`` made of those."""
        self.hooks: dict[str, list[str]] = {}
        """For each value that a callback has changed, the functions that did."""

    def note_start(self, trainer: Trainer) -> None:
        """Call this after ``on_fit_start``."""
        now = _values(trainer)
        assigned = {
            key: value for key, value in now.items() if type(value) is float and value is not self.built.get(key)
        }
        self.started = {**assigned, **_changes(self.built, now)}

    def note_hooks(self, key: str, hooks: Iterable[str]) -> None:
        """Record that these functions have changed a value."""
        self.hooks[key] = sorted({*self.hooks.get(key, ()), *hooks})

    def watch(self, trainer: Trainer, callbacks: Iterable[Callback], hook_name: str) -> Iterator[Callback]:
        """The callbacks, for a loop that calls that hook of each."""
        for callback in callbacks:
            hook = _own_hook(callback, hook_name)
            if hook is None:
                yield callback
                continue
            before = Learner(trainer).values()
            yield callback
            for key in _changes(before, Learner(trainer).values()):
                self.note_hooks(key, [hook])


class Comparison:
    """This fit's script beside the one that saved a checkpoint."""

    def __init__(self, trainer: Trainer, script: Script, section: Mapping[str, Any]) -> None:
        self._script, self._earlier = script, section["script"]
        self._saved = {**section["learner"]["numbers"], **section["random"]}
        self._learner = Learner(trainer)
        self._hooks = {
            _own_hook(callback, name)
            for callback in trainer.callbacks
            for name in dir(callback)
            if name.startswith("on_")
        }

    def _starts_alike(self, key: str) -> bool:
        built = self._earlier["built"].get(key)
        if key not in self._script.started:
            return is_equal(self._script.built.get(key), built)
        # A vessel or a callback may have loaded the saved value itself.
        known = self._earlier["started"].get(key, built), self._saved.get(key)
        return any(is_equal(self._script.started[key], value) for value in known)

    def _has_its_hooks(self, key: str) -> bool:
        """Without the callback that moved it, a value would stay wherever its schedule had come to."""
        return self._hooks.issuperset(self._earlier["hooks"].get(key, ()))

    def _is_in_both(self, key: str) -> bool:
        """Releases of torch differ in the attributes of optimizers and schedulers."""
        return key in self._script.built or key in self._script.started

    def _shared_keys(self, paths: list[str]) -> list[str]:
        return [key for key in self._saved if split(key)[0] in paths and self._is_in_both(key)]

    def _has_same_schedule(self, schedule: Schedule) -> bool:
        rates = [key for key in self._shared_keys(schedule.groups) if _is_rate(key)]
        keys = [f"{schedule.optimizer}:schedulers", *rates, *self._shared_keys(schedule.schedulers)]
        if not all(self._starts_alike(key) and self._has_its_hooks(key) for key in keys):
            return False
        return all(self._learner.gives_rates(path, self._saved) for path in schedule.schedulers)

    def numbers(self) -> list[str]:
        """The keys of the saved numbers that this fit continues from."""
        scheduled: set[str] = set()
        rescheduled: set[str] = set()
        for schedule in self._learner.schedules:
            if not self._has_same_schedule(schedule):
                rescheduled.update(schedule.groups, schedule.schedulers)
            elif schedule.schedulers:
                scheduled.update(schedule.groups, schedule.schedulers)
        has_same_classes = self._script.classes == self._earlier["classes"]

        def continues(key: str) -> bool:
            path = split(key)[0]
            if path in rescheduled or not self._starts_alike(key):
                return False
            if key in self._earlier["hooks"]:
                return self._has_its_hooks(key)
            return path in scheduled or has_same_classes  # only the vessel or the policy can have moved it

        return [key for key in self._saved if ":" in key and (self._learner.is_learnt(key) or continues(key))]

    def optimizers(self) -> list[str]:
        """The paths of those whose state fits: the same kind, parameters and settings, apart from the rate."""
        now, fitting = self._learner.values(), []
        for schedule in self._learner.schedules:
            kind = f"{schedule.optimizer}:kind"
            settings = [key for key in self._shared_keys(schedule.groups) if not _is_rate(key)]
            if now[kind] == self._saved.get(kind) and all(map(self._starts_alike, settings)):
                fitting.append(schedule.optimizer)
        return fitting

    def generators(self) -> list[str]:
        """The names of the global generators that this fit continues."""
        names = [name for name in ("python", "numpy", "torch") if self._starts_alike(name)]
        is_cuda_comparable = "cuda" in self._earlier["built"] and "cuda" in self._script.built
        if self._starts_alike("cuda" if is_cuda_comparable else "torch"):
            names.append("cuda")
        return names


def _is_rate(key: str) -> bool:
    return split(key)[1] in ("lr", "initial_lr", "max_lr", "min_lr")
