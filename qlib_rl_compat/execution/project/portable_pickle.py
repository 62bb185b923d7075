"""Pickles that every pandas and NumPy release can load.

Qlib reads its features and orders from pickles. An ordinary pickle of a DataFrame holds the private classes of the
release that wrote it, so it does not travel. These hold raw bytes and calls to public constructors instead, which
also makes them the same on every stack. `pickle` cannot be told which name to write for a class, hence the opcodes.
"""

from __future__ import annotations

import pickle
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

PROTOCOL = 4


@dataclass
class Call:
    """Loads as ``name(*arguments)``."""

    name: str
    arguments: tuple[object, ...]


@dataclass
class Instance:
    """Loads as an object of the class `name` with these attributes, as Qlib's own pickles of it do."""

    name: str
    attributes: dict[str, object]


def array(values: ArrayLike, dtype: str) -> Call:
    """Loads as a NumPy array."""
    dense = np.ascontiguousarray(values, dtype)
    view = Call("numpy.ndarray", (dense.shape, dtype, dense.tobytes()))
    return Call("numpy.array", (view,))  # A copy, because the view of the bytes is read-only.


def times(seconds: ArrayLike) -> Call:
    """Loads as a DatetimeIndex, from seconds since 1970."""
    return Call("pandas.DatetimeIndex", (array(np.asarray(seconds, np.int64).astype("datetime64[s]"), "<M8[ns]"),))


def multi_index(names: list[str], levels: list[object], codes: Sequence[ArrayLike]) -> Call:
    """Loads as a MultiIndex."""
    return Call("pandas.MultiIndex", (levels, [array(level, "<i4") for level in codes], None, names))


def frame(data: object, index: Call, columns: list[str]) -> Call:
    """Loads as a DataFrame."""
    return Call("pandas.DataFrame", (data, index, columns))


def dump(recipe: object, path: Path) -> None:
    """Write the pickle that builds `recipe`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.writelines([pickle.PROTO, bytes([PROTOCOL]), *_opcodes(recipe), pickle.STOP])


def _opcodes(value: object) -> Iterator[bytes]:
    if isinstance(value, (Call, Instance)):
        module, _, name = value.name.rpartition(".")
        yield pickle.GLOBAL + f"{module}\n{name}\n".encode()
        if isinstance(value, Call):
            yield from (*_opcodes(value.arguments), pickle.REDUCE)
        else:
            yield from (pickle.EMPTY_TUPLE, pickle.NEWOBJ, *_opcodes(value.attributes), pickle.BUILD)
    elif isinstance(value, (tuple, list, dict)):
        yield pickle.MARK
        for item in [part for pair in value.items() for part in pair] if isinstance(value, dict) else value:
            yield from _opcodes(item)
        yield {tuple: pickle.TUPLE, list: pickle.LIST, dict: pickle.DICT}[type(value)]
    elif isinstance(value, bytes):
        yield from (pickle.BINBYTES8, struct.pack("<Q", len(value)), value)
    elif isinstance(value, str):
        yield from (pickle.BINUNICODE, struct.pack("<I", len(value.encode())), value.encode())
    elif value is None or isinstance(value, bool):
        yield {None: pickle.NONE, True: pickle.NEWTRUE, False: pickle.NEWFALSE}[value]
    else:
        yield pickle.BININT + struct.pack("<i", value)
