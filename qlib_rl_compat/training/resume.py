"""``Trainer.fit(ckpt_path=...)`` continues exactly where the saved run was."""

from __future__ import annotations

import contextlib
import math
from types import ModuleType
from typing import Any, Callable, Mapping

from qlib_rl_compat.patching import require, shadowing, wrap
from qlib_rl_compat.training import checkpoint_files, learner_state, random_state, weights

SECTION = "qlib_rl_compat"
FORMAT = 1


def _policy_of(vessel: Any) -> Any:
    """A vessel of the user's own may have none, or several under other names."""
    return getattr(vessel, "policy", None)


def _section(saved: Mapping[str, Any]) -> Mapping[str, Any]:
    section: Mapping[str, Any] = saved.get(SECTION, {})
    if section.get("format", FORMAT) > FORMAT:
        raise NotImplementedError(
            f"This checkpoint has format {section['format']}, and this release reads up to {FORMAT}. "
            "Upgrade qlib-rl-compat."
        )
    return section


def _should_stop(trainer: Any, saved: Mapping[str, Any]) -> bool:
    """A run that only reached its `max_iters` goes on under a higher one. One that was stopped stays stopped."""
    from qlib.rl.trainer.callbacks import EarlyStopping

    if trainer.max_iters is not None and trainer.current_iter >= trainer.max_iters:
        return True
    if not saved["should_stop"]:
        return False
    stoppers = [each for each in trainer.callbacks if isinstance(each, EarlyStopping) and hasattr(each, "wait")]
    if any(each.wait >= each.patience and math.isfinite(each.best) for each in stoppers) and trainer.current_iter > 1:
        return True
    saved_limit = _section(saved).get("max_iters", trainer.current_iter)
    return saved_limit is None or bool(trainer.current_iter < saved_limit)


def resume_exactly(module: ModuleType) -> None:
    require(module, "Trainer.fit", "self", "vessel", "ckpt_path")
    require(module, "Trainer.load_state_dict", "self", "state_dict")
    require(module, "Trainer._call_callback_hooks")
    cls = module.Trainer

    @wrap(cls, "state_dict")
    def state_dict(original: Callable[..., dict[str, Any]], self: Any) -> dict[str, Any]:
        learner = learner_state.capture(_policy_of(self.vessel), vars(self).get("_numbers_at_start", {}))
        section = {"format": FORMAT, "max_iters": self.max_iters, "learner": learner, "random": random_state.capture()}
        return {**original(self), SECTION: section}

    @wrap(cls, "load_state_dict")
    def load_state_dict(original: Callable[..., None], self: Any, state_dict: dict[str, Any]) -> None:
        saved = checkpoint_files.from_portable(state_dict)
        section = _section(saved)
        # Callbacks and loggers that the saved run did not have start afresh.
        callbacks = {name: each for name, each in self.named_callbacks().items() if name in saved["callbacks"]}
        loggers = {name: each for name, each in self.named_loggers().items() if name in saved["loggers"]}
        with shadowing(self, "named_callbacks", lambda: callbacks), shadowing(self, "named_loggers", lambda: loggers):
            original(self, saved)
        if section:
            learner_state.restore(_policy_of(self.vessel), section["learner"])

    @wrap(cls, "fit")
    def fit(original: Callable[..., None], self: Any, vessel: Any, ckpt_path: Any = None) -> None:
        self._numbers_at_start = learner_state.numbers(_policy_of(vessel))
        if ckpt_path is None:
            original(self, vessel)
            return
        saved = checkpoint_files.load(ckpt_path)
        start_afresh = self.initialize

        def resume() -> None:
            start_afresh()
            self.initialize_iter()
            module._logger.info("Resuming from %s", ckpt_path)
            if not (isinstance(saved, Mapping) and "current_iter" in saved):
                bare = weights.weights_in(saved, ckpt_path)
                with weights.blaming(ckpt_path, vessel.policy):
                    vessel.policy.load_state_dict(weights.translate(bare, vessel.policy))
                return
            self._resumed_section = _section(saved)
            with weights.blaming(ckpt_path, vessel.policy) if hasattr(vessel, "policy") else contextlib.nullcontext():
                self.load_state_dict(saved)
            self.should_stop = _should_stop(self, saved)

        with shadowing(self, "initialize", resume), shadowing(self, "_resumed_section", None):
            original(self, vessel)

    @wrap(cls, "_call_callback_hooks")
    def call_hooks(original: Callable[..., None], self: Any, hook_name: str, *args: Any, **kwargs: Any) -> None:
        original(self, hook_name, *args, **kwargs)
        # Only now, since callbacks may seed, draw or set a first epsilon when a fit starts.
        if hook_name == "on_fit_start" and vars(self).get("_resumed_section"):
            learner_state.restore_numbers(_policy_of(self.vessel), self._resumed_section["learner"])
            random_state.restore(self._resumed_section["random"])
