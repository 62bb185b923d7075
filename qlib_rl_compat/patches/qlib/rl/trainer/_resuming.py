"""The wrappers of ``exact_resume``."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable

from qlib.rl.trainer.trainer import Trainer

from qlib_rl_compat.patches._changes import wrap
from qlib_rl_compat.training import portable, resume

if TYPE_CHECKING:
    from qlib.rl.trainer import TrainingVesselBase


def wrap_trainer() -> None:
    """Save the whole state of a run, and continue from it."""
    wrap(Trainer, "state_dict", _state_dict)
    wrap(Trainer, "load_state_dict", _load_state_dict)
    wrap(Trainer, "fit", _fit)
    wrap(Trainer, "_call_callback_hooks", _call_callback_hooks)


def _state_dict(original: Callable[..., dict[str, Any]], self: Trainer) -> dict[str, Any]:
    return {**original(self), resume.SECTION: resume.capture(self)}


def _load_state_dict(original: Callable[..., None], self: Trainer, state_dict: dict[str, Any]) -> None:
    original(self, portable.restored(state_dict))  # The user may have opened the file with torch.load.


def _fit(
    original: Callable[..., None], self: Trainer, vessel: TrainingVesselBase, ckpt_path: Path | None = None
) -> None:
    with resume.starting_from(ckpt_path, self, vessel):
        original(self, vessel)


def _call_callback_hooks(
    original: Callable[..., None], self: Trainer, hook_name: str, *args: object, **kwargs: object
) -> None:
    with resume.around_hooks(self, hook_name):
        original(self, hook_name, *args, **kwargs)
