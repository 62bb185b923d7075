"""What a checkpoint holds beyond Qlib's own entries, and how a fit continues from it."""

from __future__ import annotations

import contextlib
import contextvars
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, Container, ContextManager, Iterator, Mapping, TypeVar

import torch
from qlib.log import get_module_logger

from qlib_rl_compat.attributes import shadowing
from qlib_rl_compat.training import checkpoint_files, random_state, weights
from qlib_rl_compat.training.learner_state import Learner, split
from qlib_rl_compat.training.script import Comparison, Script, is_equal

if TYPE_CHECKING:
    from qlib.rl.trainer import Trainer, TrainingVesselBase
    from qlib.rl.trainer.callbacks import Callback, EarlyStopping

SECTION = "qlib_rl_compat"
FORMAT = 2

is_loading = contextvars.ContextVar("is_loading", default=False)
"""True while a fit loads its ``ckpt_path``, and False when a user calls ``load_state_dict``."""

_T = TypeVar("_T")
_logger = get_module_logger("qlib.rl.trainer.trainer")


def capture(trainer: Trainer) -> dict[str, Any]:
    """This package's section of a checkpoint."""
    if "_resumed_section" in vars(trainer):  # saved from on_fit_start, before the resume is complete
        return dict(trainer._resumed_section)
    learner = Learner(trainer)
    optimizers = {path: each.state_dict()["state"] for path, each in learner.optimizers.items()}
    script = vars(trainer).get("_script") or Script(trainer)
    return {
        "format": FORMAT,
        "max_iters": trainer.max_iters,
        "learner": {"numbers": learner.values(), "optimizers": optimizers},
        "random": random_state.capture(),
        "script": {**vars(script), "hooks": dict(script.hooks)},
        "monitors": [_monitor(each) for each in _stoppers(trainer)],
    }


def _section_of(saved: Mapping[str, Any]) -> Mapping[str, Any]:
    """Empty in a checkpoint from stock Qlib. Raises for a newer format."""
    section: Mapping[str, Any] = saved.get(SECTION, {})
    if section.get("format", FORMAT) > FORMAT:
        raise NotImplementedError(
            f"This checkpoint has format {section['format']}, and this release reads up to {FORMAT}. "
            "Upgrade qlib-rl-compat."
        )
    return section


def same_run(trainer: Trainer) -> ContextManager[None]:
    """Around a fit by a caller that has checked the seed itself: the generators continue, whatever was drawn before."""
    return shadowing(trainer, "_is_same_run", True)


@contextlib.contextmanager
def starting_from(path: Path | None, trainer: Trainer, vessel: TrainingVesselBase) -> Iterator[None]:
    """Around a fit without ``ckpt_path``: read the file in place of `initialize`, since Qlib's reader runs any code."""
    saved = None if path is None else checkpoint_files.load(path)
    trainer.vessel = vessel
    if path is not None:
        Learner(trainer).renew_floats()
    trainer._script = Script(trainer)
    with contextlib.ExitStack() as once:

        def initialize() -> None:
            once.close()
            _logger.info("Resuming from %s", path)
            _load(saved, path, trainer)

        if path is not None:
            once.enter_context(shadowing(trainer, "initialize", initialize))
        try:
            yield
        finally:
            vars(trainer).pop("_resumed_section", None)


@contextlib.contextmanager
def around_hooks(trainer: Trainer, hook_name: str) -> Iterator[None]:
    """Around Qlib's loop that calls one hook of every callback."""
    script, callbacks = vars(trainer).get("_script"), trainer.callbacks
    if script is None:
        yield
        return
    with contextlib.ExitStack() as once:

        def watched() -> Iterator[Callback]:
            once.close()  # the loop has begun, and the callbacks must find the real list
            yield from script.watch(trainer, callbacks, hook_name)

        once.enter_context(shadowing(trainer, "callbacks", watched()))
        yield
    # Callbacks may seed, or set a first epsilon, when a fit starts, so a resume is completed only after them.
    if hook_name == "on_fit_start":
        script.note_start(trainer)
        section = vars(trainer).pop("_resumed_section", None)
        if section:
            _continue(trainer, script, section)


def _load(saved: Any, path: Path | None, trainer: Trainer) -> None:
    policy = getattr(trainer.vessel, "policy", None)  # a user's vessel may have none, or several under other names
    if not (isinstance(saved, Mapping) and "current_iter" in saved):
        trainer.initialize()
        bare = weights.weights_in(saved, path)
        with weights.blaming(path, policy):
            trainer.vessel.policy.load_state_dict(weights.translate(bare, policy))
        return
    section = _section_of(saved)
    with contextlib.ExitStack() as loading:
        loading.callback(is_loading.reset, is_loading.set(True))
        if policy is not None:
            loading.enter_context(weights.blaming(path, policy))
        # Callbacks and loggers that the saved run lacked start afresh. So does an EarlyStopping with another metric.
        monitors = zip(_stoppers(trainer), section.get("monitors", ()))
        changed = [id(stopper) for stopper, monitor in monitors if _monitor(stopper) != monitor]
        known = _among(trainer.named_callbacks(), saved["callbacks"])
        callbacks = {name: each for name, each in known.items() if id(each) not in changed}
        loggers = _among(trainer.named_loggers(), saved["loggers"])
        loading.enter_context(shadowing(trainer, "named_callbacks", lambda: callbacks))
        loading.enter_context(shadowing(trainer, "named_loggers", lambda: loggers))
        trainer.load_state_dict(saved)
    trainer.should_stop = _should_stop(trainer, saved)
    if section:
        trainer._resumed_section = section


def _among(parts: Mapping[str, _T], names: Container[str]) -> dict[str, _T]:
    return {name: part for name, part in parts.items() if name in names}


def _stoppers(trainer: Trainer) -> list[EarlyStopping]:
    from qlib.rl.trainer.callbacks import EarlyStopping

    return [each for each in trainer.callbacks if isinstance(each, EarlyStopping)]


def _monitor(stopper: EarlyStopping) -> str:
    """What it takes for an improvement."""
    return f"{stopper.monitor} {'max' if stopper.monitor_op(1, 0) else 'min'}"


def _should_stop(trainer: Trainer, saved: Mapping[str, Any]) -> bool:
    """A run that only reached its `max_iters` goes on under a higher one. One that was stopped stays stopped."""
    if trainer.max_iters is not None and trainer.current_iter >= trainer.max_iters:
        return True
    if not saved["should_stop"]:
        return False
    stoppers = [each for each in _stoppers(trainer) if hasattr(each, "wait")]
    if any(each.wait >= each.patience and math.isfinite(each.best) for each in stoppers) and trainer.current_iter > 1:
        return True
    saved_limit = _section_of(saved).get("max_iters", trainer.current_iter)
    return saved_limit is None or bool(trainer.current_iter < saved_limit)


def _continue(trainer: Trainer, script: Script, section: Mapping[str, Any]) -> None:
    """Take over what the saved run had come to, except where this script sets something else."""
    learner = Learner(trainer)
    comparison = _Format1(learner, section) if section["format"] == 1 else Comparison(trainer, script, section)
    saved_numbers, saved_optimizers = section["learner"]["numbers"], section["learner"]["optimizers"]
    numbers, optimizers = comparison.numbers(), comparison.optimizers()
    generators = list(section["random"]) if vars(trainer).get("_is_same_run") else comparison.generators()

    for path in optimizers:
        optimizer = learner.optimizers[path]
        optimizer.load_state_dict({**optimizer.state_dict(), "state": saved_optimizers[path]})
    learner = Learner(trainer)  # loading has replaced the parameter groups
    learner.assign({key: saved_numbers[key] for key in numbers})
    random_state.restore(_among(section["random"], generators))
    for key, hooks in _among(section.get("script", {}).get("hooks", {}), set(numbers)).items():
        script.note_hooks(key, hooks)

    own = [key for key, value in learner.values().items() if not is_equal(saved_numbers.get(key, value), value)]
    own += [f"the state of {path}" for path in saved_optimizers if path not in optimizers]
    own += [f"the generator of {name}" for name in section["random"] if name not in generators]
    if own:
        _logger.info("This script differs from the one that saved the file, and keeps its own: %s", ", ".join(own))


class _Format1:
    """In place of a Comparison. Of its script, such a file shows only torch's seed and which schedulers there were."""

    def __init__(self, learner: Learner, section: Mapping[str, Any]) -> None:
        self._learner, self._section = learner, section

    def numbers(self) -> list[str]:
        saved, now = self._section["learner"]["numbers"], self._learner.values()
        lacks_scheduler = any(split(key)[1] == "last_epoch" and key not in now for key in saved)
        groups = [path for schedule in self._learner.schedules for path in schedule.groups]
        keys = [key for key in saved if not (lacks_scheduler and split(key)[0] in groups)]
        settings = [key for key in keys if key in now and not self._learner.is_learnt(key)]
        if settings:
            _logger.warning(
                "A checkpoint of format 1 does not say how its script began, so these are taken from it: %s. "
                "To train with other values, load it as weight_file=.",
                ", ".join(settings),
            )
        return keys

    def optimizers(self) -> list[str]:
        return [path for path in self._section["learner"]["optimizers"] if path in self._learner.optimizers]

    def generators(self) -> list[str]:
        generator = torch.Generator()
        generator.set_state(self._section["random"]["torch"])
        return list(self._section["random"]) if generator.initial_seed() == torch.initial_seed() else []
