"""What a checkpoint holds beyond Qlib's own entries, and how a fit continues from it: as a rerun or as a branch."""

from __future__ import annotations

import contextlib
import copy
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, ContextManager, Iterator, Mapping

from qlib.log import get_module_logger

from qlib_rl_compat.attributes import shadowing
from qlib_rl_compat.training import checkpoint_files, random_state, replay, weights
from qlib_rl_compat.training.learner_state import Learner, path_of
from qlib_rl_compat.training.script import Comparison, Script

if TYPE_CHECKING:
    from qlib.rl.trainer import Trainer, TrainingVesselBase

SECTION = "qlib_rl_compat"
FORMAT = 3

_logger = get_module_logger("qlib.rl.trainer.trainer")


def capture(trainer: Trainer) -> dict[str, Any]:
    """This package's section of a checkpoint."""
    loaded = vars(trainer).get("_loaded", {})
    if SECTION in loaded and loaded["current_iter"] == trainer.current_iter:  # saved from on_fit_start
        return dict(loaded[SECTION])
    learner = Learner(trainer)
    return {
        "format": FORMAT,
        "max_iters": trainer.max_iters,
        "learner": {
            "classes": learner.classes(),
            "numbers": learner.values(),
            "optimizers": {path: each.state_dict()["state"] for path, each in learner.optimizers.items()},
            "others": learner.other_attributes(),
        },
        "random": random_state.capture(),
        "script": (vars(trainer).get("_script") or Script(trainer)).record(trainer),
        "monitors": list(_monitors(trainer).values()),
        "replay": replay.capture(trainer.vessel),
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
    trainer._script = Script(trainer)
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
    """Around Qlib's loop that calls one hook of every callback."""
    _require_loaded(trainer)
    yield
    # Callbacks may seed, or set a first epsilon, when a fit starts, so the comparison comes after them.
    if hook_name == "on_fit_start":
        if "_script" not in vars(trainer):  # a subclass has a fit of its own
            trainer._script = Script(trainer)
        trainer._script.note_start(trainer)
        if "_loaded" in vars(trainer):
            _continue(trainer, vars(trainer).pop("_loaded"))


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
        with weights.blaming(path, policy):
            trainer.vessel.policy.load_state_dict(weights.translate(bare, policy))
        return
    version = saved.get(SECTION, {}).get("format", FORMAT)
    if version > FORMAT:
        raise NotImplementedError(
            f"This checkpoint has format {version}, and this release reads up to {FORMAT}. Upgrade qlib-rl-compat."
        )
    with contextlib.ExitStack() as loading:
        if policy is not None:
            loading.enter_context(weights.blaming(path, policy))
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


def _continue(trainer: Trainer, saved: Mapping[str, Any]) -> None:
    """Tell a rerun from a branch, say which it is, and give a rerun the rest of the file."""
    if SECTION not in saved:
        _logger.info("This fit is a branch: the checkpoint holds only what stock Qlib saves.")
        return
    section, is_same_run = saved[SECTION], "_is_same_run" in vars(trainer)
    comparison = Comparison(trainer._script, section)
    difference = None if is_same_run else comparison.first_difference(Learner(trainer))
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
    # The saved numbers are another object's, and the script may come back to the first, so they go into a copy.
    for name in section.get("script", {}).get("swapped", ()):
        setattr(trainer.vessel, name, copy.deepcopy(getattr(trainer.vessel, name)))
    _restore_learner(trainer, section["learner"], comparison)
    replay.restore(trainer.vessel, section.get("replay"))
    monitors = zip(_monitors(trainer).items(), section.get("monitors", ()))
    watch_another_metric = [name for (name, now), before in monitors if now != before]
    for name, callback in trainer.named_callbacks().items():
        if hasattr(callback, "_on_rerun") and name in saved["callbacks"] and name not in watch_another_metric:
            callback._on_rerun(saved["callbacks"][name])
    random_state.restore({name: section["random"][name] for name in generators})


def _restore_learner(trainer: Trainer, saved: Mapping[str, Any], comparison: Comparison) -> None:
    """Put back the optimizers' states and the plain values, except in objects that are not of the saved class."""
    learner, numbers = Learner(trainer), saved["numbers"]
    classes, others = learner.classes(), learner.other_attributes()
    changed = [key for key, text in saved.get("classes", {}).items() if text != classes.get(key)]
    lacking = {path_of(key) for key in changed if key.endswith((":class", ":kind"))}
    lacking.update(saved["optimizers"].keys() - learner.optimizers.keys())
    for path in saved["optimizers"].keys() - lacking:
        optimizer = learner.optimizers[path]
        optimizer.load_state_dict({**optimizer.state_dict(), "state": saved["optimizers"][path]})

    learner = Learner(trainer)  # loading has replaced the parameter groups
    now, below_lacking = learner.values(), tuple(path + mark for path in lacking for mark in ".:")
    keys = [key for key in numbers if key not in classes and not key.startswith(below_lacking)]
    taken = {key: numbers[key] for key in keys if comparison.begins_alike(key)}
    # A flag may say that an object has been set up, such as an open file, which this run has yet to make.
    not_set_up = [path for path, names in saved.get("others", {}).items() if set(names) - set(others.get(path, ()))]
    flags = [key for key in taken if type(taken[key]) is bool and taken[key] != now.get(key)]
    lacking.update(key for key in flags if path_of(key) in not_set_up)
    learner.assign({key: value for key, value in taken.items() if key not in lacking})
    if lacking:
        _logger.warning(
            "This run may differ from the unbroken one, which had made objects that no file holds. Not continued: %s.",
            ", ".join(sorted(lacking)),
        )
