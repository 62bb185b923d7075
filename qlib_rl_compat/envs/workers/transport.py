"""Messages between the parent and a worker process, and errors that keep their type and traceback on the way."""

from __future__ import annotations

import contextlib
import io
import pickle
import random
from collections import ChainMap
from ctypes import Array, c_ubyte
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from types import CodeType, TracebackType
from typing import Any, Callable, NamedTuple

import cloudpickle
import numpy as np
import tblib

from qlib_rl_compat.envs.errors import WorkerDiedError

SHARED_BYTES = 2 << 20
"""Shared memory for each ``shmem`` worker. Arrays that do not fit go through the pipe."""
_SMALL_BYTES = 1024
_MOST_CAUSES = 10
_MOST_FRAMES = 100
"""Of a worker's traceback. pickle and tblib recurse for each, and a RecursionError has a thousand."""


def _global_generators() -> tuple[Any, ...]:
    return random.random.__self__, np.random.rand.__self__  # type: ignore[attr-defined]


def _global_generator(index: int) -> Any:
    return _global_generators()[index]


class _ByValue(cloudpickle.CloudPickler):
    """Pickles the code of lambdas, and of a script's or a notebook's classes, which a new process cannot import."""

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):  # cloudpickle blanks the file name, and with it the lines of a traceback
            rebuild, fields = self.dispatch_table[CodeType](value)
            return rebuild, tuple(value.co_filename if field == "<dynamic-code>" else field for field in fields)
        for index, generator in enumerate(_global_generators()):
            if value is generator:  # after `from random import random`, a copy would give all workers one stream
                return _global_generator, (index,)
        return super().reducer_override(value)

    @classmethod
    def dumps(cls, value: object) -> bytes:
        stream = io.BytesIO()
        cls(stream, 5).dump(value)
        return stream.getvalue()


def dumps(
    message: object, by_value: bool = False, buffer_callback: Callable[[pickle.PickleBuffer], bool] | None = None
) -> bytes:
    """Pickle; lambdas and classes that the other side cannot import need the slower `by_value`."""
    if not by_value:
        try:
            return pickle.dumps(message, 5, buffer_callback=buffer_callback)
        except (pickle.PicklingError, AttributeError):
            pass
    return _ByValue.dumps(message)


class PickledAtSpawn:
    """An argument of a spawned process that fills `pickled` and arrives as None.

    Queues, locks and shared values can be pickled only while the process starts. The bytes are sent afterwards:
    a large argument would block the parent for ever if the child died before reading it.
    """

    def __init__(self, value: object) -> None:
        self.value = value
        self.pickled = b""

    def __reduce__(self) -> tuple[Any, ...]:
        registered: dict[type, Any] = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
        handles = {
            cls: reducer
            for cls, reducer in registered.items()
            if reducer.__module__.startswith("multiprocessing") and cls.__module__ not in ("builtins", "functools")
        }

        class Pickler(_ByValue):
            dispatch_table = ChainMap(handles, _ByValue.dispatch_table)

        self.pickled = Pickler.dumps(self.value)
        return type(None), ()


def send_reply(connection: Connection, reply: object, shared: Array[c_ubyte] | None) -> None:
    """Large arrays go through `shared` memory, if there is any; the rest of a reply goes through the pipe."""
    if shared is None:
        connection.send_bytes(dumps(reply))
        return
    memory = memoryview(shared).cast("B")
    sizes: list[int] = []

    def stays_in_message(buffer: pickle.PickleBuffer) -> bool:
        raw, start = buffer.raw(), sum(sizes)
        if raw.nbytes < _SMALL_BYTES or start + raw.nbytes > len(memory):
            return True
        memory[start : start + raw.nbytes] = raw
        sizes.append(raw.nbytes)
        return False

    body = dumps(reply, buffer_callback=stays_in_message)
    connection.send_bytes(pickle.dumps((sizes, body)))


def read_reply(data: bytes, shared: Array[c_ubyte] | None) -> Any:
    """The reverse of `send_reply`."""
    if shared is None:
        return pickle.loads(data)
    sizes, body = pickle.loads(data)
    memory, start, buffers = memoryview(shared).cast("B"), 0, []
    for size in sizes:
        buffers.append(bytearray(memory[start : start + size]))  # a copy: the next reply overwrites it
        start += size
    return pickle.loads(body, buffers=buffers)


def _without_constructor(cls: type[BaseException], args: tuple[Any, ...], attributes: dict[str, Any]) -> BaseException:
    """An error's constructor may take other arguments than its ``args``, which breaks its own unpickling."""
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


class PickledError(NamedTuple):
    """An error in a form that always survives pickling."""

    candidates: list[bytes]
    """Pickles of the error, the most faithful first."""
    summary: str
    """Its class and message, by which a faithful copy is known."""
    trace: dict[str, Any] | None
    cause: PickledError | None

    @classmethod
    def of(cls, error: BaseException, depth: int = 0) -> PickledError:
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
