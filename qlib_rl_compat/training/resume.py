"""What a checkpoint holds beyond Qlib's own entries, and how a fit continues from it.

A fit that begins as the saving one did is a rerun, and takes everything. Any other is a branch, and takes what
stock Qlib takes. In the file, ``learner`` holds a `TrainerState`, and ``script`` a `_FitStart`.
"""

from __future__ import annotations

import contextlib
import copy
import math
import reprlib
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, ContextManager, Iterator, Mapping

import torch
from qlib.log import get_module_logger

from qlib_rl_compat.attributes import shadowing
from qlib_rl_compat.envs import random_state
from qlib_rl_compat.training import checkpoint_files, native, weights
from qlib_rl_compat.training.trainer_state import TrainerState, is_equal, path_of

if TYPE_CHECKING:
    from qlib.rl.trainer import Trainer, TrainingVesselBase

SECTION = "qlib_rl_compat"
"""The key that this package adds to Qlib's checkpoint."""
FORMAT = 3

_logger = get_module_logger("qlib.rl.trainer.trainer")
_MISSING = object()
_VESSELS_PARTS = ("reward", "state_interpreter", "action_interpreter")
_CLOCKS_AT_IMPORT = {clock: clock() for clock in (time.time, time.monotonic, time.perf_counter)}


def capture(trainer: Trainer) -> dict[str, Any]:
    """This package's section of a checkpoint."""
    loaded = vars(trainer).get("_loaded", {})
    if SECTION in loaded and loaded["current_iter"] == trainer.current_iter:  # saved from on_fit_start
        return dict(loaded[SECTION])
    state = TrainerState(trainer)
    return {
        "format": FORMAT,
        "max_iters": trainer.max_iters,
        "learner": {
            "classes": state.classes(),
            "numbers": state.values(),
            "optimizers": {path: each.state_dict()["state"] for path, each in state.optimizers.items()},
            "others": state.other_attributes(),
        },
        "random": random_state.capture(),
        "script": (vars(trainer).get("_fit_start") or _FitStart(trainer)).record(trainer),
        "monitors": list(_monitors(trainer).values()),
        "replay": native.capture_replay(trainer.vessel),
    }


def same_run(trainer: Trainer) -> ContextManager[None]:
    """Around a fit whose caller has compared the settings and the seed itself: it is a rerun."""
    return shadowing(trainer, "_is_same_run", True)


@contextlib.contextmanager
def starting_from(path: Path | None, trainer: Trainer, vessel: TrainingVesselBase) -> Iterator[None]:
    """Around Qlib's ``fit``, called without ``ckpt_path`` since its reader runs any code that a file names.

    The file is loaded where that ``fit`` calls ``initialize``. If it never does, this raises RuntimeError.
    """
    saved = None if path is None else checkpoint_files.load(path)
    trainer.vessel = vessel
    trainer._fit_start = _FitStart(trainer)
    with contextlib.ExitStack() as until_loaded:

        def initialize() -> None:
            until_loaded.close()
            _logger.info("Resuming from %s", path)
            _load(saved, path, trainer)

        if path is not None:
            until_loaded.enter_context(shadowing(trainer, "initialize", initialize))
            until_loaded.enter_context(shadowing(trainer, "_unread_path", path))
        try:
            yield
        finally:
            is_uncompared = vars(trainer).pop("_loaded", None) is not None
        _require_loaded(trainer)
    if is_uncompared:
        _logger.warning("This fit was a branch, because it did not call Qlib's _call_callback_hooks for on_fit_start.")


@contextlib.contextmanager
def around_hooks(trainer: Trainer, hook_name: str) -> Iterator[None]:
    """Around Qlib's loop that calls one hook of every callback. A resume is completed after ``on_fit_start``."""
    _require_loaded(trainer)
    yield
    # Callbacks may seed, or set a first epsilon, when a fit starts, so the comparison comes after them.
    if hook_name == "on_fit_start":
        if "_fit_start" not in vars(trainer):  # a subclass has a fit of its own
            trainer._fit_start = _FitStart(trainer)
        trainer._fit_start.note_start(trainer)
        if "_loaded" in vars(trainer):
            _rerun_or_branch(trainer, vars(trainer).pop("_loaded"))


def _require_loaded(trainer: Trainer) -> None:
    if "_unread_path" in vars(trainer):
        raise RuntimeError(
            f"{trainer._unread_path} was not loaded: this Trainer.fit does not call initialize(), which the patch "
            "exact_resume relies on. Set QLIB_RL_COMPAT=-exact_resume to resume as this Qlib does."
        )


def _load(saved: Any, path: Path | None, trainer: Trainer) -> None:
    """Take what stock Qlib takes from a checkpoint, or the weights from a file that holds nothing else."""
    policy = getattr(trainer.vessel, "policy", None)  # a user's vessel may have none, or several under other names
    if not (isinstance(saved, Mapping) and "current_iter" in saved):
        trainer.initialize()
        bare = weights.weights_in(saved, path)
        with weights.restoring_on_error(path, policy):
            trainer.vessel.policy.load_state_dict(weights.translate(bare, policy))
        return
    version = saved.get(SECTION, {}).get("format", FORMAT)
    if version > FORMAT:
        raise NotImplementedError(
            f"This checkpoint has format {version}, and this release reads up to {FORMAT}. Upgrade qlib-rl-compat."
        )
    with contextlib.ExitStack() as loading:
        if policy is not None:
            loading.enter_context(weights.restoring_on_error(path, policy))
        # Those that the saved run lacked start afresh. If Qlib does not ask these stand-ins, it raises a KeyError.
        for kind in ("callbacks", "loggers"):
            known = {name: each for name, each in getattr(trainer, f"named_{kind}")().items() if name in saved[kind]}
            loading.enter_context(shadowing(trainer, f"named_{kind}", known.copy))
        trainer.load_state_dict(saved)
    trainer.should_stop = _should_stop(trainer, saved)
    trainer._loaded = saved


def _stoppers(trainer: Trainer) -> dict[str, Any]:
    from qlib.rl.trainer.callbacks import EarlyStopping

    return {name: each for name, each in trainer.named_callbacks().items() if isinstance(each, EarlyStopping)}


def _monitors(trainer: Trainer) -> dict[str, str]:
    """What each EarlyStopping takes for an improvement."""
    stoppers = _stoppers(trainer).items()
    return {name: f"{each.monitor} {'max' if each.monitor_op(1, 0) else 'min'}" for name, each in stoppers}


def _should_stop(trainer: Trainer, saved: Mapping[str, Any]) -> bool:
    """A run that only reached its `max_iters` goes on under a higher one. One that was stopped stays stopped."""
    limit, done = trainer.max_iters, trainer.current_iter
    if limit is not None and done >= limit:
        if done > limit or not saved["should_stop"]:
            _logger.warning("Nothing is left to train: max_iters=%d counts the checkpoint's %d too.", limit, done)
        return True
    if limit is None or not saved["should_stop"]:
        return bool(saved["should_stop"])
    stoppers = [each for each in _stoppers(trainer).values() if hasattr(each, "wait")]
    if done > 1 and any(each.wait >= each.patience and math.isfinite(each.best) for each in stoppers):
        return True
    saved_limit = saved.get(SECTION, {}).get("max_iters", done)
    return saved_limit is None or bool(done < saved_limit)


def _rerun_or_branch(trainer: Trainer, saved: Mapping[str, Any]) -> None:
    """Tell a rerun from a branch, say which it is, and give a rerun the rest of the file."""
    if SECTION not in saved:
        _logger.info("This fit is a branch: the checkpoint holds only what stock Qlib saves.")
        return
    section, is_same_run = saved[SECTION], "_is_same_run" in vars(trainer)
    comparison = _Comparison(trainer._fit_start, section)
    difference = None if is_same_run else comparison.first_difference(TrainerState(trainer))
    if difference:
        _logger.warning("This fit is a branch, and takes only what stock Qlib takes from the file: %s.", difference)
        return
    generators = list(section["random"]) if is_same_run else comparison.generators()
    _logger.info("This fit is a rerun. The generators that continue: %s.", ", ".join(generators) or "none")
    if section["format"] < FORMAT and not is_same_run:
        _logger.warning(
            "A checkpoint of format %d records too little to show every change to its script. "
            "To train with other settings, load it as weight_file=.",
            section["format"],
        )
    # The saved numbers are another object's, and a callback may bring the first back, so they go into a copy.
    for name in section.get("script", {}).get("swapped", ()):
        setattr(trainer.vessel, name, copy.deepcopy(getattr(trainer.vessel, name)))
    _restore_state(trainer, section["learner"], comparison)
    native.restore_replay(trainer.vessel, section.get("replay"))
    monitors = zip(_monitors(trainer).items(), section.get("monitors", ()))
    watch_another_metric = [name for (name, now), before in monitors if now != before]
    for name, callback in trainer.named_callbacks().items():
        if hasattr(callback, "_on_rerun") and name in saved["callbacks"] and name not in watch_another_metric:
            callback._on_rerun(saved["callbacks"][name])
    random_state.restore({name: section["random"][name] for name in generators})


def _restore_state(trainer: Trainer, saved: Mapping[str, Any], comparison: _Comparison) -> None:
    """Put back the optimizers' states and the plain values, except in objects that are not of the saved class."""
    state, numbers = TrainerState(trainer), saved["numbers"]
    classes, now, others = state.classes(), state.values(), state.other_attributes()
    changed = [key for key, text in saved.get("classes", {}).items() if text != classes.get(key)]
    skipped = {path_of(key) for key in changed if key.endswith((":class", ":kind"))}
    skipped.update(saved["optimizers"].keys() - state.optimizers.keys())

    below_skipped = tuple(path + mark for path in skipped for mark in ".:")
    keys = [key for key in numbers if key not in classes and not key.startswith(below_skipped)]
    taken = {key: numbers[key] for key in keys if comparison.begins_alike(key)}
    # A flag may say that an object has been set up, such as an open file, which this run has yet to make.
    not_set_up = [path for path, names in saved.get("others", {}).items() if set(names) - set(others.get(path, ()))]
    flags = [key for key in taken if type(taken[key]) is bool and taken[key] != now.get(key)]
    skipped.update(key for key in flags if path_of(key) in not_set_up)

    state.assign({key: value for key, value in taken.items() if key not in skipped})
    for path in saved["optimizers"].keys() - skipped:  # last, since loading replaces the parameter groups
        optimizer = state.optimizers[path]
        optimizer.load_state_dict({**optimizer.state_dict(), "state": saved["optimizers"][path]})
    if skipped:
        _logger.warning(
            "This run may differ from the unbroken one, which had made objects that no file holds. Not continued: %s.",
            ", ".join(sorted(skipped)),
        )


def _is_clock_reading(value: object) -> bool:
    """Whether it is a time that this process has seen, such as the start that a timing callback keeps."""
    if not isinstance(value, float) or value.is_integer():
        return False
    return any(start <= value <= clock() for clock, start in _CLOCKS_AT_IMPORT.items())


class _FitStart:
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


class _Comparison:
    """This fit's beginning beside the one in a checkpoint's section, as far as the file recorded it."""

    def __init__(self, start: _FitStart, section: Mapping[str, Any]) -> None:
        earlier = section.get("script", {})  # format 1 has none
        classes = dict(zip(("vessel:class", "policy:class"), earlier.get("classes", ())))  # where format 2 has them
        self._fit_start = start
        self._now = {**start.built, **start.started}
        self._built = {**classes, **earlier.get("built", {})}
        self._began = {**self._built, **earlier.get("started", {})}
        self._generators = section["random"]
        self._saved = {**section["learner"].get("classes", {}), **section["learner"]["numbers"], **self._generators}

    def begins_alike(self, key: str) -> bool:
        """Whether this fit gives a value the start that the saving run gave it, or the file does not say."""
        if key not in self._began or is_equal(self._now.get(key, _MISSING), self._began[key]):
            return True
        if key in self._fit_start.started:  # a vessel or a callback may have loaded the saved value itself
            return is_equal(self._now[key], self._saved.get(key, _MISSING))
        # A callback may set a first value at iteration 0 only.
        return is_equal(self._fit_start.built.get(key, _MISSING), self._built.get(key, _MISSING))

    def first_difference(self, state: TrainerState) -> str | None:
        """What makes this fit a branch, in words. None for a rerun."""
        classes = state.classes()
        for key, now in {**classes, **state.values()}.items():
            before = self._began.get(key)
            is_text = key not in classes and (isinstance(now, str) or isinstance(before, str))
            if not (is_text or self.begins_alike(key) or _is_clock_reading(now)):
                return f"{key} is {reprlib.repr(now)}, and was {reprlib.repr(before)}"
        schedules = state.other_schedules(self._saved)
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


def _snapshot(trainer: Trainer) -> dict[str, Any]:
    state = TrainerState(trainer)
    return {**state.classes(), **state.values(), **random_state.capture()}
