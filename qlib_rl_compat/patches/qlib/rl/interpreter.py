"""An interpreter's space is read once a stage, and the error for a value outside it names the cause."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Callable, NamedTuple

from qlib.rl import interpreter as upstream
from qlib.rl.interpreter import ActionInterpreter, GymSpaceValidationError, Interpreter, StateInterpreter

from qlib_rl_compat.envs.spaces import QuickCheck, cause_of_rejection, quick_check
from qlib_rl_compat.patches._changes import decorate, wrap
from qlib_rl_compat.patches._upstream import is_library_code, require_known

if TYPE_CHECKING:
    from gym import Space


def cached_spaces() -> None:
    require_known(upstream, "_gym_space_contains", "StateInterpreter.validate", "ActionInterpreter.validate")
    decorate(StateInterpreter, "validate", _validate_observation)
    decorate(ActionInterpreter, "validate", _validate_action)


def validation_errors() -> None:
    wrap(GymSpaceValidationError, "__str__", _with_cause)


class _ReadSpace(NamedTuple):
    """An interpreter's space, as it was last read."""

    interpreter: Interpreter
    space: Space
    check: QuickCheck


def _validate_observation(original: Callable[..., None]) -> Callable[..., None]:
    def validate(self: StateInterpreter, obs: object) -> None:
        if not _fits_read_space(self, "observation_space", obs):
            original(self, obs)
            _forget(self, "observation_space")

    return validate


def _validate_action(original: Callable[..., None]) -> Callable[..., None]:
    def validate(self: ActionInterpreter, action: object) -> None:
        if not _fits_read_space(self, "action_space", action):
            original(self, action)
            _forget(self, "action_space")

    return validate


def _read_spaces(interpreter: Interpreter) -> dict[str, _ReadSpace] | None:
    """They are kept on the environment, which a Trainer makes anew for each stage. None outside an environment."""
    try:
        spaces: dict[str, _ReadSpace] = interpreter.env.__dict__.setdefault("_read_spaces", {})
    except (AttributeError, ReferenceError):
        return None
    return spaces


def _fits_read_space(interpreter: Interpreter, name: str, value: object) -> bool:
    """Whether the value is in the space that the interpreter's attribute `name` gave earlier in this stage."""
    spaces = _read_spaces(interpreter)
    if spaces is None:
        return False
    read = spaces.get(name)
    if read is None or read.interpreter is not interpreter:
        space = getattr(interpreter, name)
        is_qlibs_check = is_library_code(upstream._gym_space_contains)
        read = spaces[name] = _ReadSpace(interpreter, space, quick_check(space) if is_qlibs_check else QuickCheck())
    if read.check.holds(value):
        return True
    try:
        upstream._gym_space_contains(read.space, value)
    except GymSpaceValidationError:
        return False
    return True


def _forget(interpreter: Interpreter, name: str) -> None:
    """Qlib accepts a value that did not fit, so the space has changed."""
    (_read_spaces(interpreter) or {}).pop(name, None)


def _with_cause(original: Callable[..., str], self: GymSpaceValidationError) -> str:
    cause = None
    with contextlib.suppress(Exception):  # the value may be anything, and a message must not fail
        cause = cause_of_rejection(self.space, self.x)
    return f"{cause}\n  {original(self)}" if cause else original(self)
