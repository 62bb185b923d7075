"""What a checkpoint holds beyond Qlib's own entries, so that a resumed run continues exactly."""

from __future__ import annotations

import contextlib
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, ContextManager, Iterator, Mapping

from qlib.log import get_module_logger

from qlib_rl_compat.attributes import shadowing
from qlib_rl_compat.training import checkpoint_files, learner_state, random_state, weights

if TYPE_CHECKING:
    from qlib.rl.trainer import Trainer, TrainingVesselBase
    from tianshou.policy import BasePolicy

SECTION = "qlib_rl_compat"
FORMAT = 1


def _policy_of(vessel: TrainingVesselBase) -> BasePolicy | None:
    """A vessel of the user's own may have none, or several under other names."""
    return getattr(vessel, "policy", None)


def capture(trainer: Trainer) -> dict[str, Any]:
    """This package's section of a checkpoint."""
    learner = learner_state.capture(_policy_of(trainer.vessel), vars(trainer).get("_settings", {}))
    return {"format": FORMAT, "max_iters": trainer.max_iters, "learner": learner, "random": random_state.capture()}


def section_of(saved: Mapping[str, Any]) -> Mapping[str, Any]:
    """Empty in a checkpoint from stock Qlib. Raises for a newer format."""
    section: Mapping[str, Any] = saved.get(SECTION, {})
    if section.get("format", FORMAT) > FORMAT:
        raise NotImplementedError(
            f"This checkpoint has format {section['format']}, and this release reads up to {FORMAT}. "
            "Upgrade qlib-rl-compat."
        )
    return section


def restore(trainer: Trainer, section: Mapping[str, Any]) -> None:
    """Put back the optimizers and the numbers that training had changed."""
    if section:
        learner_state.restore(_policy_of(trainer.vessel), section["learner"])


@contextlib.contextmanager
def starting_from(path: Path | None, trainer: Trainer, vessel: TrainingVesselBase) -> Iterator[None]:
    """Around a fit without ``ckpt_path``: read the file in place of `initialize`, since Qlib's reader runs any code."""
    trainer._settings = learner_state.numbers(_policy_of(vessel))
    if path is None:
        yield
        return
    saved = checkpoint_files.load(path)
    with contextlib.ExitStack() as once:

        def initialize() -> None:
            once.close()
            get_module_logger("qlib.rl.trainer.trainer").info("Resuming from %s", path)
            _load(saved, path, trainer)

        once.enter_context(shadowing(trainer, "initialize", initialize))
        yield


def _load(saved: Any, path: Path, trainer: Trainer) -> None:
    policy = _policy_of(trainer.vessel)
    if not (isinstance(saved, Mapping) and "current_iter" in saved):
        trainer.initialize()
        bare = weights.weights_in(saved, path)
        with weights.blaming(path, policy):
            trainer.vessel.policy.load_state_dict(weights.translate(bare, policy))
        return
    section = section_of(saved)
    with contextlib.nullcontext() if policy is None else weights.blaming(path, policy):
        trainer.load_state_dict(saved)
    trainer.should_stop = _should_stop(trainer, saved)
    trainer._resumed_section = section


def after_fit_start(trainer: Trainer) -> None:
    """Callbacks may seed, draw or set a first epsilon when a fit starts, so a resume is completed only after them."""
    policy, section = _policy_of(trainer.vessel), vars(trainer).pop("_resumed_section", None)
    restored = section["learner"]["numbers"] if section else ()
    # A number that has changed once follows a schedule, even if that later brings it back to where it began.
    constant = learner_state.unchanged(policy, vars(trainer).get("_settings", {}))
    trainer._settings = {key: value for key, value in constant.items() if key not in restored}
    if section:
        learner_state.restore_numbers(policy, section["learner"])
        random_state.restore(section["random"])


def _should_stop(trainer: Trainer, saved: Mapping[str, Any]) -> bool:
    """A run that only reached its `max_iters` goes on under a higher one. One that was stopped stays stopped."""
    from qlib.rl.trainer.callbacks import EarlyStopping

    if trainer.max_iters is not None and trainer.current_iter >= trainer.max_iters:
        return True
    if not saved["should_stop"]:
        return False
    stoppers = [each for each in trainer.callbacks if isinstance(each, EarlyStopping) and hasattr(each, "wait")]
    if any(each.wait >= each.patience and math.isfinite(each.best) for each in stoppers) and trainer.current_iter > 1:
        return True
    saved_limit = section_of(saved).get("max_iters", trainer.current_iter)
    return saved_limit is None or bool(trainer.current_iter < saved_limit)


@contextlib.contextmanager
def around_hooks(trainer: Trainer, hook_name: str) -> Iterator[None]:
    """Around the trainer's call of one hook on all its callbacks."""
    yield
    if hook_name == "on_fit_start":
        after_fit_start(trainer)


def load_state_dict(original: Callable[..., None], trainer: Trainer, state_dict: Mapping[str, Any]) -> None:
    """The wrapper of ``Trainer.load_state_dict``."""
    saved = checkpoint_files.from_portable(state_dict)
    section = section_of(saved)
    callbacks = {name: each for name, each in trainer.named_callbacks().items() if name in saved["callbacks"]}
    loggers = {name: each for name, each in trainer.named_loggers().items() if name in saved["loggers"]}
    with shadowing(trainer, "named_callbacks", lambda: callbacks), shadowing(trainer, "named_loggers", lambda: loggers):
        original(trainer, saved)
    restore(trainer, section)


def same_run(trainer: Trainer) -> ContextManager[None]:
    """Around a fit by a caller that has checked the seed itself: the generators continue, whatever was drawn before."""
    return shadowing(trainer, "_is_same_run", True)
