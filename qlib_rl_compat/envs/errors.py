"""Errors of environments and vector envs, which name the episode, the cause and the fix."""

from __future__ import annotations

from typing import Iterable, Sequence

from qlib_rl_compat import stack
from qlib_rl_compat.provenance import is_library_code

_EXHAUSTED = "Every initial state has run."


def exhaustion() -> StopIteration:
    """The error that says a vector env has run all its initial states. ``collector_guard()`` swallows only this one.

    It is no subclass, since Python 3.8's contextlib would turn one into a RuntimeError.
    """
    return StopIteration(_EXHAUSTED)


def is_exhaustion(error: BaseException) -> bool:
    """Whether the error came from `exhaustion`."""
    return isinstance(error, StopIteration) and error.value is _EXHAUSTED


class WorkerDiedError(RuntimeError):
    """A worker process ended without an answer."""


class Note(Exception):
    """Stands for ``add_note`` before Python 3.11: as an error's cause, it is printed above the error."""


def describe(value: object, limit: int = 300) -> str:
    """A short ``repr`` that cannot fail."""
    try:
        text = repr(value)
    except Exception:
        text = object.__repr__(value)
    return text if len(text) <= limit else f"{text[:limit]}..."


def stray_stop_iteration() -> RuntimeError:
    """What to raise in place of a StopIteration from user code."""
    return RuntimeError(
        "StopIteration escaped from user code, where Qlib would take it for the end of the data and drop the "
        "remaining episodes. Look for a next() without a default in the traceback above."
    )


def add_note(error: BaseException, note: str) -> None:
    """Have the note printed with the error."""
    if hasattr(error, "add_note"):
        error.add_note(note)
    else:
        above = Note(note)
        above.__cause__ = error.__cause__ or error.__context__
        error.__cause__ = above


def explain_episode(error: Exception, initial_states: Sequence[object]) -> None:
    """Have an error from an environment name its episodes. Raises `stray_stop_iteration` for a StopIteration."""
    named = stray_stop_iteration() if isinstance(error, StopIteration) else error
    if len(initial_states) == 1:
        add_note(named, f"The initial state of this episode was {describe(initial_states[0])}")
    elif initial_states:
        add_note(named, f"The initial states of these episodes were {describe(initial_states)}")
    if named is not error:
        raise named from error


def refuse_class(part: object) -> None:
    """Raise TypeError for an interpreter or a reward that was passed as a class, as the simulator is."""
    if isinstance(part, type):
        raise TypeError(
            f"{part.__name__} is a class, but an interpreter or a reward must be an instance. Pass {part.__name__}()."
        )


def refuse_overrides(owner: object, names: Iterable[str], fix: str) -> None:
    """Raise TypeError for a user's method that stock would call, and that the code which runs here does not.

    Args:
        owner: An instance, a class or a module.
        names: Its methods or functions that would be skipped.
        fix: The end of the message, which says what to do.
    """
    for name in names:
        method = getattr(owner, name, None)
        if not is_library_code(method):
            raise TypeError(
                f"Your {name} ({getattr(method, '__qualname__', method)}) would never be called, since the code that "
                f"runs with qlib-rl-compat on tianshou {stack.version('tianshou')} has no such step. {fix}"
            )
