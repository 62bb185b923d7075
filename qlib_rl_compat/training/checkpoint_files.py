"""Checkpoint files: written whole or not at all, readable on every stack, and read without running foreign code.

NumPy objects are stored in a form that every stack's ``torch.load`` reads. What was shared stays shared.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import fnmatch
import io
import os
import pickle
import zipfile
from datetime import tzinfo
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
import pandas as pd
import torch

from qlib_rl_compat import files

TRUST_VARIABLE = "QLIB_RL_COMPAT_TRUST"

# Plain data only: none of these runs code from the file.
_ALLOWED = {
    "builtins": "set frozenset list dict tuple int float bool complex str bytes bytearray slice range",
    "_codecs": "encode",
    "collections": "OrderedDict defaultdict Counter deque",
    "datetime": "datetime date time timedelta timezone",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "numpy": "dtype ndarray",
    "pandas._libs.interval": "Interval",
    "pandas._libs.tslibs.period": "Period",
    "pandas": "NA Interval Period",
    "pandas._libs.missing": "NA",
    "pathlib": "PurePosixPath PureWindowsPath",
    "pytz": "_p _UTC FixedOffset",
    "uuid": "UUID",
    "zoneinfo": "ZoneInfo",
    "torch": "Size device Tensor",
    "torch._utils": "_rebuild_tensor _rebuild_tensor_v2 _rebuild_tensor_v3 _rebuild_parameter",
}
_UNITS = {7: "s", 8: "ms", 9: "us", 10: "ns"}
"""pandas' codes for a time's resolution."""
_ARRAY = "__ndarray__"
_DICTS = (dict, collections.OrderedDict)
_SEQUENCES = (list, tuple, set)


def _timestamp(value: int, frequency: object, zone: tzinfo | None, resolution: int = 10) -> pd.Timestamp:
    return pd.Timestamp(value, unit=_UNITS[resolution], tz=zone)


def _timedelta(value: int, resolution: int = 10) -> pd.Timedelta:
    return pd.Timedelta(np.timedelta64(value, _UNITS[resolution]))  # type: ignore[call-overload]


def _zone_reader(owner: type, name: str) -> object:
    """In place of ``getattr``, which a pickled ZoneInfo uses, and which could reach anything."""
    if (getattr(owner, "__module__", ""), name) != ("zoneinfo", "_unpickle"):
        raise UntrustedCheckpointError("builtins.getattr")
    return getattr(owner, name)


# What another release or another system names, and what builds the same value here.
_EQUIVALENTS: dict[str, object] = {
    **{f"numpy.{core}.multiarray.scalar": np.float64(0).__reduce__()[0] for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray._reconstruct": np.zeros(0).__reduce__()[0] for core in ("core", "_core")},
    "pandas._libs.tslibs.timestamps._unpickle_timestamp": _timestamp,
    "pandas._libs.tslibs.timedeltas._timedelta_unpickle": _timedelta,
    "pandas._libs.tslibs.timedeltas.Timedelta": _timedelta,
    "pandas._libs.tslibs.nattype.__nat_unpickle": lambda *_: pd.NaT,
    "pandas._libs.tslibs.nattype._nat_unpickle": lambda *_: pd.NaT,
    "pathlib.PosixPath": lambda *parts: Path(PurePosixPath(*parts)),
    "pathlib.WindowsPath": lambda *parts: Path(PureWindowsPath(*parts).as_posix()),
}


class UntrustedCheckpointError(pickle.UnpicklingError):
    """The file names code that is not on the allow-list."""


class DamagedCheckpointError(RuntimeError):
    """The file is cut short, fails its checksum, or is no checkpoint."""


def _is_trusted(name: str) -> bool:
    """Whether the user allows this dotted name, in the environment variable or with torch's ``add_safe_globals``."""
    if any(fnmatch.fnmatchcase(name, each.strip()) for each in os.environ.get(TRUST_VARIABLE, "").split(",")):
        return True
    registered: list[Any] = getattr(torch.serialization, "get_safe_globals", list)()
    return any(
        name == (each[1] if isinstance(each, tuple) else f"{each.__module__}.{each.__qualname__}")
        for each in registered
    )


class _AllowListUnpickler(pickle.Unpickler):
    """torch's own allow-list has no defaultdict, which stock Qlib saves, and cannot be extended before torch 2.4."""

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" in _EQUIVALENTS:
            return _EQUIVALENTS[f"{module}.{name}"]
        modern = "builtins" if module == "__builtin__" else module
        if (modern, name) == ("builtins", "getattr") and not _is_trusted("builtins.getattr"):
            return _zone_reader
        is_offset = module == pd.offsets.Day.__module__ and name in pd.offsets.__all__
        is_dtype = module == "torch" and isinstance(vars(torch).get(name), torch.dtype)
        # torch's pickle protocol has Python 2's names for the builtins.
        is_listed = {"long": "int"}.get(name, name) in _ALLOWED.get(modern, "").split()
        if is_dtype or is_offset or is_listed or _is_trusted(f"{modern}.{name}"):
            return super().find_class(module, name)
        raise UntrustedCheckpointError(f"{modern}.{name}")


_PICKLE = SimpleNamespace(
    __name__="allow_list", Unpickler=_AllowListUnpickler, load=lambda file, **kw: _AllowListUnpickler(file, **kw).load()
)


def _unpickle(file: IO[bytes]) -> Any:
    """Read with the allow-list, through the readers behind ``torch.load``.

    That function itself drops an unpickler without a word in torch 1.13, refuses one under
    ``TORCH_FORCE_WEIGHTS_ONLY_LOAD``, and refuses an open file if torch is set to map files into memory.
    """
    readers = torch.serialization
    if not readers._is_zipfile(file):
        return readers._legacy_load(file, "cpu", _PICKLE, encoding="utf-8")
    with readers._open_zipfile_reader(file) as archive:
        return readers._load(archive, "cpu", _PICKLE, encoding="utf-8")


def save(value: object, path: str | os.PathLike[str]) -> None:
    """Write the file whole, or raise OSError and leave the earlier one."""
    content = io.BytesIO()  # torch would turn a full disk into a RuntimeError about its zip writer
    torch.save(_without_numpy(value), content)
    files.write_bytes(Path(path), content.getvalue())


def _follow_latest(path: Path) -> Path:
    """The file that an absolute ``latest.pth`` link means, also after its folder was moved or copied."""
    if path.name == "latest.pth" and path.is_symlink():
        target = Path(os.readlink(path))
        if target.is_absolute() and target.name != path.name and path.with_name(target.name).exists():
            return path.with_name(target.name)
    return path


def _check_container(file: IO[bytes]) -> None:
    """Raise ValueError for a damaged file, or one that torch would hand to a reader that knows no allow-list."""
    start = file.read(2)
    if start == b"PK":
        archive = zipfile.ZipFile(file)
        if any(name.endswith("constants.pkl") for name in archive.namelist()):
            raise ValueError("it is a TorchScript program")
        # torch never compares the checksums. It can be told to write them as zero.
        damaged = any(entry.CRC for entry in archive.infolist()) and archive.testzip()
        if damaged:
            raise ValueError(f"its part {damaged} fails the checksum")
    elif start[:1] != b"\x80":
        raise ValueError("it was not written by torch.save" if start else "it is empty")
    file.seek(0)


def load(source: Any) -> Any:
    """Read a checkpoint on to the CPU.

    Args:
        source: A path, or an open binary file.

    Raises:
        FileNotFoundError: There is no such file.
        UntrustedCheckpointError: Reading it would run code that the user has not allowed.
        DamagedCheckpointError: It is cut short, corrupt or no checkpoint.
        RuntimeError: It needs allowed code that cannot be imported.
    """
    with contextlib.ExitStack() as opened:
        try:
            file = source if hasattr(source, "read") else opened.enter_context(_follow_latest(Path(source)).open("rb"))
        except FileNotFoundError:
            raise FileNotFoundError(
                f"The checkpoint {source} does not exist (looked in {Path(source).absolute().parent})."
            ) from None
        try:
            _check_container(file)
            return restore_arrays(_unpickle(file))
        except UntrustedCheckpointError as error:
            raise UntrustedCheckpointError(
                f"The checkpoint {source} needs {error}, and loading that could run any code. If you trust the file, "
                f"set {TRUST_VARIABLE}={error} (a comma list; * matches anything)."
            ) from None
        except (MemoryError, Warning):  # these say nothing against the file
            raise
        except (ImportError, AttributeError) as error:
            raise RuntimeError(f"The checkpoint {source} needs code that cannot be found: {error}") from error
        except Exception as error:
            raise DamagedCheckpointError(
                f"The checkpoint {source} is truncated, corrupt or no checkpoint: {error}. "
                "Use an earlier one, or copy it again."
            ) from error


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) and type(value) is np.ndarray and value.dtype.kind in "biuf"


class _PartsOfObjects(pickle.Pickler):
    """Finds the containers and arrays that objects of other classes hold. A copy of one would no longer be theirs."""

    def __init__(self, state: object) -> None:
        super().__init__(io.BytesIO())
        self.found: dict[int, object] = {}
        seen, waiting = set(), [state]
        while waiting:
            value: Any = waiting.pop()
            if id(value) in seen or isinstance(value, (int, float, str, np.generic)) or _is_array(value):
                continue
            seen.add(id(value))
            if type(value) in _DICTS:
                waiting.extend(value.values())
            elif type(value) in _SEQUENCES:
                waiting.extend(value)
            else:
                self.dump(value)

    def persistent_id(self, value: object) -> str | None:
        if type(value) in (*_DICTS, list, set, np.ndarray):
            self.found[id(value)] = value
        return "skipped" if torch.is_tensor(value) else None


def _without_numpy(state: object) -> object:
    """A copy without NumPy objects, whose pickled names depend on its version, and which torch refuses by default."""
    results = _PartsOfObjects(state).found

    def convert(value: Any) -> Any:
        if id(value) in results:
            return results[id(value)]
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            return value.item()
        if _is_array(value):
            raw = torch.from_numpy(np.frombuffer(value.tobytes(), np.uint8).copy())
            results[id(value)] = {_ARRAY: (value.dtype.str, value.shape, raw)}
        elif type(value) in _DICTS:
            # Entered before it is filled, since a part may lead back to it. A state dict keeps its `_metadata`.
            results[id(value)] = entries = copy.copy(value)
            entries.clear()
            entries.update((convert(key), convert(part)) for key, part in value.items())
        elif type(value) is list:
            items: list[object] = []
            results[id(value)] = items
            items.extend(map(convert, value))
        elif type(value) in _SEQUENCES:
            results[id(value)] = type(value)(map(convert, value))
        return results.get(id(value), value)

    return convert(state)


def restore_arrays(state: Any) -> Any:
    """Put NumPy arrays back in place of their stored form. Whatever holds none is left as it is."""
    results: dict[int, tuple[object, object]] = {}  # with the original, so that its id is not used again

    def convert(value: Any) -> Any:
        if type(value) not in (*_DICTS, list, tuple):
            return value
        if id(value) in results:
            return results[id(value)][1]
        results[id(value)] = value, value
        if type(value) is dict and _ARRAY in value:
            dtype, shape, raw = value[_ARRAY]
            results[id(value)] = value, np.frombuffer(raw.numpy().tobytes(), dtype).reshape(shape).copy()
        elif type(value) is tuple:
            parts = tuple(map(convert, value))
            if any(new is not old for new, old in zip(parts, value)):
                results[id(value)] = value, parts
        else:
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                value[key] = convert(value[key])
        return results[id(value)][1]

    return convert(state)
