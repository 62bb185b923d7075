"""Errors that keep their type, message and traceback on their way out of a worker."""

from __future__ import annotations

import contextlib
import pickle
from types import TracebackType
from typing import Any, NamedTuple, Sequence

import tblib

from qlib_rl_compat.envs.transport import dumps

_EXHAUSTED = "Every initial state has run."
_MOST_CAUSES = 10
_MOST_FRAMES = 100
"""Of a worker's traceback. pickle and tblib recurse for each, and a RecursionError has a thousand."""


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


def _without_constructor(cls: type[BaseException], args: tuple[Any, ...], attributes: dict[str, Any]) -> BaseException:
    error = cls.__new__(cls)
    error.args = args
    vars(error).update(attributes)
    return error


class _Parts(NamedTuple):
    """Unpickles as an error whose constructor is never called."""

    cls: type[BaseException]
    args: tuple[Any, ...]
    attributes: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return _without_constructor, tuple(self)


def _outermost_frames(traceback: TracebackType) -> dict[str, Any]:
    """The traceback as plain data, cut after `_MOST_FRAMES`."""
    last = first = tblib.Traceback(traceback)
    for _ in range(_MOST_FRAMES - 1):
        last = last.tb_next or last
    last.tb_next = None
    return dict(first.to_dict())


class Failure(NamedTuple):
    """An error in a form that always survives pickling."""

    candidates: list[bytes]
    summary: str
    trace: dict[str, Any] | None
    cause: Failure | None

    @classmethod
    def of(cls, error: BaseException, depth: int = 0) -> Failure:
        """In the worker. An error that does not pickle whole keeps its class and its message."""
        notes = {key: value for key, value in vars(error).items() if key == "__notes__"}
        forms = (error, _Parts(type(error), error.args, vars(error)), _Parts(type(error), (str(error),), notes))
        candidates = []
        for form in forms:
            with contextlib.suppress(Exception):
                candidates.append(dumps(form))
        trace = error.__traceback__ and _outermost_frames(error.__traceback__)
        cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        earlier = cls.of(cause, depth + 1) if cause and depth < _MOST_CAUSES else None
        return cls(candidates, f"{type(error).__name__}: {error}", trace, earlier)

    def rebuild(self) -> BaseException:
        """In the parent: the error, with the worker's frames in its traceback."""
        error: BaseException = RuntimeError(self.summary)
        for candidate in self.candidates:
            with contextlib.suppress(Exception):
                rebuilt = pickle.loads(candidate)
                if f"{type(rebuilt).__name__}: {rebuilt}" == self.summary:
                    error = rebuilt
                    break
        # A worker that calls sys.exit() must not end the parent quietly.
        if not isinstance(error, Exception):
            error = WorkerDiedError(f"A worker process stopped with {self.summary}")
        error.__cause__ = self.cause.rebuild() if self.cause else None
        return error.with_traceback(tblib.Traceback.from_dict(self.trace).as_traceback() if self.trace else None)
