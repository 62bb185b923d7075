"""Checkpoint files: written whole or not at all, readable on every stack, and read without running foreign code."""

from __future__ import annotations

import collections
import contextlib
import fnmatch
import os
import pickle
import uuid
import zipfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Iterator

import numpy as np
import torch

from qlib_rl_compat import stack

TRUST_VARIABLE = "QLIB_RL_COMPAT_TRUST"
_ARRAY = "__ndarray__"

# Plain data only: none of these runs code from the file.
_ALLOWED = {
    "builtins": "set frozenset list dict tuple int float bool complex str bytes bytearray slice range",
    "_codecs": "encode",
    "collections": "OrderedDict defaultdict Counter deque",
    "datetime": "datetime date timedelta timezone",
    "numpy": "dtype ndarray",
    "pathlib": "PurePosixPath PureWindowsPath PosixPath WindowsPath",
    "torch": "Size device Tensor",
    "torch._utils": "_rebuild_tensor _rebuild_tensor_v2 _rebuild_tensor_v3 _rebuild_parameter",
}


def _timestamp(value: int, frequency: Any, zone: Any, resolution: int = 10) -> Any:
    """pandas' own function for this takes other arguments from release to release."""
    import pandas as pd

    return pd.Timestamp(value, unit={7: "s", 8: "ms", 9: "us"}.get(resolution, "ns"), tz=zone)


# NumPy 2 moved these from numpy.core to numpy._core, so they are found by what they do.
_NUMPY = {"scalar": np.float64(0).__reduce__()[0], "_reconstruct": np.zeros(0).__reduce__()[0]}


class UntrustedCheckpointError(pickle.UnpicklingError):
    pass


class DamagedCheckpointError(RuntimeError):
    """The file is truncated, corrupt or no checkpoint."""


def _is_trusted(name: str) -> bool:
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
        if module in ("numpy.core.multiarray", "numpy._core.multiarray") and name in _NUMPY:
            return _NUMPY[name]
        if (module, name) == ("pandas._libs.tslibs.timestamps", "_unpickle_timestamp"):
            return _timestamp
        modern = "builtins" if module == "__builtin__" else module
        is_dtype = module == "torch" and isinstance(vars(torch).get(name), torch.dtype)
        if (
            is_dtype
            or {"long": "int"}.get(name, name) in _ALLOWED.get(modern, "").split()
            or _is_trusted(f"{modern}.{name}")
        ):
            return super().find_class(module, name)
        raise UntrustedCheckpointError(f"{modern}.{name}")


_PICKLE = SimpleNamespace(
    __name__="allow_list", Unpickler=_AllowListUnpickler, load=lambda file, **kw: _AllowListUnpickler(file, **kw).load()
)


def _unpickle(file: Any) -> Any:
    if stack.has("torch_honours_unpickler"):
        return torch.load(file, map_location="cpu", pickle_module=_PICKLE)
    # torch 1.13's load swaps the allow-list for plain pickle, without a word.
    readers = torch.serialization
    if not readers._is_zipfile(file):
        return readers._legacy_load(file, "cpu", _PICKLE, encoding="utf-8")
    with readers._open_zipfile_reader(file) as archive:
        return readers._load(archive, "cpu", _PICKLE, encoding="utf-8")


def _map_containers(value: Any, convert: Any) -> Any:
    if type(value) in (dict, collections.OrderedDict):
        mapped = type(value)((convert(key), convert(part)) for key, part in value.items())
        if hasattr(value, "_metadata"):  # the module versions of a state dict
            mapped._metadata = value._metadata
        return mapped
    return type(value)(map(convert, value)) if type(value) in (list, tuple, set) else value


def _to_portable(value: Any) -> Any:
    """NumPy objects pickle under names that depend on its version, and torch.load refuses them by default."""
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return value.item()
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        raw = torch.from_numpy(np.frombuffer(value.tobytes(), np.uint8).copy())
        return {_ARRAY: (value.dtype.str, value.shape, raw)}
    return _map_containers(value, _to_portable)


def from_portable(value: Any) -> Any:
    if type(value) is dict and _ARRAY in value:
        dtype, shape, raw = value[_ARRAY]
        return np.frombuffer(raw.numpy().tobytes(), dtype).reshape(shape).copy()
    return _map_containers(value, from_portable)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a name beside `path` to write to, which takes its place only if the block succeeds."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield draft
        if not draft.is_symlink():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def save(value: Any, path: str | os.PathLike[str]) -> None:
    with replacing(Path(path)) as draft, draft.open("wb") as file:
        torch.save(_to_portable(value), file)


def _follow(path: Path) -> Path:
    """An absolute ``latest.pth`` link still names the old place after its folder is moved or copied."""
    if path.name == "latest.pth" and path.is_symlink():
        target = Path(os.readlink(path))
        if target.is_absolute() and target.name != path.name and path.with_name(target.name).exists():
            return path.with_name(target.name)
    return path


def _check_container(file: Any) -> None:
    """torch.load would hand a tar archive or a TorchScript program to code that knows no allow-list."""
    start = file.read(2)
    if start == b"PK":
        if any(name.endswith("constants.pkl") for name in zipfile.ZipFile(file).namelist()):
            raise ValueError("it is a TorchScript program")
    elif start[:1] != b"\x80":
        raise ValueError("it was not written by torch.save" if start else "it is empty")
    file.seek(0)


def load(source: Any) -> Any:
    """Read a path or an open binary file on to the CPU."""
    with contextlib.ExitStack() as opened:
        try:
            file = source if hasattr(source, "read") else opened.enter_context(_follow(Path(source)).open("rb"))
        except FileNotFoundError:
            raise FileNotFoundError(
                f"The checkpoint {source} does not exist (looked in {Path(source).absolute().parent})."
            ) from None
        try:
            _check_container(file)
            return from_portable(_unpickle(file))
        except UntrustedCheckpointError as error:
            raise UntrustedCheckpointError(
                f"The checkpoint {source} needs {error}, and loading that could run any code. If you trust the file, "
                f"set {TRUST_VARIABLE}={error} (a comma list; * matches anything)."
            ) from None
        except (ImportError, AttributeError) as error:
            raise RuntimeError(f"The checkpoint {source} needs code that cannot be found: {error}") from error
        except Exception as error:
            raise DamagedCheckpointError(
                f"The checkpoint {source} is truncated, corrupt or no checkpoint: {error}. "
                "Use an earlier one, or copy it again."
            ) from error
