"""How a fit began, and whether that makes it a rerun of the one that saved a checkpoint."""

from __future__ import annotations

import reprlib
import time
from typing import TYPE_CHECKING, Any, Mapping

import torch

from qlib_rl_compat.training import random_state
from qlib_rl_compat.training.learner_state import Learner, is_equal, path_of

if TYPE_CHECKING:
    from qlib.rl.trainer import Trainer

_MISSING = object()
_VESSELS_PARTS = ("reward", "state_interpreter", "action_interpreter")
_CLOCKS_AT_IMPORT = {clock: clock() for clock in (time.time, time.monotonic, time.perf_counter)}


def _is_clock_reading(value: object) -> bool:
    """Whether it is a time that this process has seen, such as the start that a timing callback keeps."""
    if not isinstance(value, float) or value.is_integer():
        return False
    return any(start <= value <= clock() for clock, start in _CLOCKS_AT_IMPORT.items())


def _snapshot(trainer: Trainer) -> dict[str, Any]:
    learner = Learner(trainer)
    return {**learner.classes(), **learner.values(), **random_state.capture()}


class Script:
    """The classes, plain values and generators with which a fit began."""

    def __init__(self, trainer: Trainer) -> None:
        self.built = _snapshot(trainer)
        """As ``fit`` was called."""
        self.started: dict[str, Any] = {}
        """Those that loading the file and ``on_fit_start`` then changed."""
        self._parts = {name: getattr(trainer.vessel, name, None) for name in _VESSELS_PARTS}

    def record(self, trainer: Trainer) -> dict[str, Any]:
        """For a checkpoint, with the names of the vessel's parts that have given way to other objects since."""
        swapped = [name for name, part in self._parts.items() if getattr(trainer.vessel, name, None) is not part]
        return {"built": self.built, "started": self.started, "swapped": swapped}

    def note_start(self, trainer: Trainer) -> None:
        """Call this after ``on_fit_start``."""
        now = _snapshot(trainer)
        self.started = {key: each for key, each in now.items() if not is_equal(self.built.get(key, _MISSING), each)}


class Comparison:
    """This fit's beginning beside the one in a checkpoint's section, as far as the file recorded it."""

    def __init__(self, script: Script, section: Mapping[str, Any]) -> None:
        earlier = section.get("script", {})  # format 1 has none
        classes = dict(zip(("vessel:class", "policy:class"), earlier.get("classes", ())))  # where format 2 has them
        self._script, self._now = script, {**script.built, **script.started}
        self._built = {**classes, **earlier.get("built", {})}
        self._began = {**self._built, **earlier.get("started", {})}
        self._generators = section["random"]
        self._saved = {**section["learner"].get("classes", {}), **section["learner"]["numbers"], **self._generators}

    def begins_alike(self, key: str) -> bool:
        """Whether this fit gives a value the start that the saving run gave it, or the file does not say."""
        if key not in self._began or is_equal(self._now.get(key, _MISSING), self._began[key]):
            return True
        if key in self._script.started:  # a vessel or a callback may have loaded the saved value itself
            return is_equal(self._now[key], self._saved.get(key, _MISSING))
        # A callback may set a first value at iteration 0 only.
        return is_equal(self._script.built.get(key, _MISSING), self._built.get(key, _MISSING))

    def first_difference(self, learner: Learner) -> str | None:
        """What makes this fit a branch, in words. None for a rerun."""
        classes = learner.classes()
        for key, now in {**classes, **learner.values()}.items():
            before = self._began.get(key)
            is_text = key not in classes and (isinstance(now, str) or isinstance(before, str))
            if not (is_text or self.begins_alike(key) or _is_clock_reading(now)):
                return f"{key} is {reprlib.repr(now)}, and was {reprlib.repr(before)}"
        schedules = learner.other_schedules(self._saved)
        if not self._began:  # the steps of its schedulers are all that shows how such a run was built
            schedules += [path_of(key) for key in self._saved if key.endswith(":last_epoch") and key not in self._now]
        return f"{schedules[0]} no longer gives the saved learning rate" if schedules else None

    def generators(self) -> list[str]:
        """The names of the global generators that begin alike. Where that is not recorded, torch's seed decides."""
        saved = torch.Generator()
        saved.set_state(self._generators["torch"])
        is_same_seed = saved.initial_seed() == torch.initial_seed()
        recorded = self._began.keys() & self._now.keys()
        return [name for name in self._generators if (self.begins_alike(name) if name in recorded else is_same_seed)]
