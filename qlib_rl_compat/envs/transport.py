"""Messages between the parent and a worker process."""

from __future__ import annotations

import io
import pickle
from collections import ChainMap
from multiprocessing.reduction import ForkingPickler
from typing import Any, Callable

import cloudpickle

SHARED_BYTES = 2 << 20
"""Shared memory for each ``shmem`` worker. Arrays that do not fit go through the pipe."""
_SMALL_BYTES = 1024


def dumps(message: Any, by_value: bool = False, buffer_callback: Callable[[Any], bool] | None = None) -> bytes:
    """Pickle; lambdas and classes that the other side cannot import need the slower `by_value`."""
    if not by_value:
        try:
            return pickle.dumps(message, 5, buffer_callback=buffer_callback)
        except (pickle.PicklingError, AttributeError):
            pass
    pickled: bytes = cloudpickle.dumps(message, 5)
    return pickled


class Inherited:
    """An argument of a spawned process that arrives as pickled bytes.

    Pickling waits until the process starts, the only time that queues, locks and shared values allow it.
    """

    def __init__(self, value: Any) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        registered: dict[type, Any] = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
        handles = {
            cls: reducer
            for cls, reducer in registered.items()
            if reducer.__module__.startswith("multiprocessing") and cls.__module__ not in ("builtins", "functools")
        }

        class Pickler(cloudpickle.CloudPickler):
            dispatch_table = ChainMap(handles, cloudpickle.CloudPickler.dispatch_table)

        stream = io.BytesIO()
        Pickler(stream).dump(self.value)
        return bytes, (stream.getvalue(),)


def send_reply(connection: Any, reply: Any, shared: Any) -> None:
    """Large arrays go through `shared` memory, if there is any; the rest of a reply goes through the pipe."""
    if shared is None:
        connection.send_bytes(dumps(reply))
        return
    memory, sizes = memoryview(shared).cast("B"), []

    def stays_in_message(buffer: Any) -> bool:
        raw, start = buffer.raw(), sum(sizes)
        if raw.nbytes < _SMALL_BYTES or start + raw.nbytes > len(memory):
            return True
        memory[start : start + raw.nbytes] = raw
        sizes.append(raw.nbytes)
        return False

    body = dumps(reply, buffer_callback=stays_in_message)
    connection.send_bytes(pickle.dumps((sizes, body)))


def read_reply(data: bytes, shared: Any) -> Any:
    if shared is None:
        return pickle.loads(data)
    sizes, body = pickle.loads(data)
    memory, start, buffers = memoryview(shared).cast("B"), 0, []
    for size in sizes:
        buffers.append(bytearray(memory[start : start + size]))  # a copy: the next reply overwrites it
        start += size
    return pickle.loads(body, buffers=buffers)
