"""Messages between the parent and a worker process."""

from __future__ import annotations

import io
import pickle
import random
from collections import ChainMap
from ctypes import Array, c_ubyte
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from types import CodeType
from typing import Any, Callable

import cloudpickle
import numpy as np

SHARED_BYTES = 2 << 20
"""Shared memory for each ``shmem`` worker. Arrays that do not fit go through the pipe."""
_SMALL_BYTES = 1024


def _global_generators() -> tuple[Any, ...]:
    return random.random.__self__, np.random.rand.__self__  # type: ignore[attr-defined]


def _global_generator(index: int) -> Any:
    return _global_generators()[index]


class _ByValue(cloudpickle.CloudPickler):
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


class Inherited:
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
