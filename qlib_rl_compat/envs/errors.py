"""Errors of environments and vector envs, which name the episode, the cause and the fix."""

from __future__ import annotations

from typing import Iterable, Sequence

from qlib_rl_compat import stack
from qlib_rl_compat.provenance import is_library_code

_EXHAUSTED = "Every initial state has run."


def exhaustion() -> StopIteration:
    """The only StopIteration that ``collector_guard()`` swallows.

    No subclass: Python 3.8's contextlib would turn one into a RuntimeError.
    """
    return StopIteration(_EXHAUSTED)


def is_exhaustion(error: BaseException) -> bool:
    """Whether the error came from `exhaustion`."""
    return isinstance(error, StopIteration) and error.value is _EXHAUSTED


class WorkerDiedError(RuntimeError):
    """A worker process ended without an answer."""


class Context(Exception):
    """A note above an error, before Python 3.11."""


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
        context = Context(note)
        context.__cause__ = error.__cause__ or error.__context__
        error.__cause__ = context


def explain_episode(error: Exception, initial_states: Sequence[object]) -> None:
    """Have an error from an environment name its episodes. Raises `stray_stop_iteration` for a StopIteration."""
    named = stray_stop_iteration() if isinstance(error, StopIteration) else error
    if len(initial_states) == 1:
        add_note(named, f"The initial state of this episode was {describe(initial_states[0])}")
    elif initial_states:
        add_note(named, f"The initial states of these episodes were {describe(initial_states)}")
    if named is not error:
        raise named from error


def refuse_overrides(owner: object, names: Iterable[str], fix: str) -> None:
    """Raise if one of these methods is a user's: in a subclass, assigned on a class, or on the instance."""
    for name in names:
        method = getattr(owner, name, None)
        if not is_library_code(method):
            raise TypeError(
                f"Your {name} ({getattr(method, '__qualname__', method)}) would never be called, since the code that "
                f"runs with qlib-rl-compat on tianshou {stack.version('tianshou')} has no such step. {fix}"
            )
