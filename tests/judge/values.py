"""Turns any value into `{path: [type, data]}`, which JSON can hold and every stack writes alike.

Only what a library changed by itself is evened out: pandas' time units, its text dtype and the class of an integer
or empty index.
"""

import dataclasses
import datetime
import functools
import sys

import numpy as np
import pandas as pd

SCALARS = (type(None), bool, int, float, str, np.generic, datetime.date, datetime.time, datetime.timedelta)


def type_name(value):
    """The class's name, marked if the class only looks like one of Qlib's."""
    return _class_name(type(value))


@functools.lru_cache(maxsize=None)
def _class_name(cls):
    if cls is np.bool_:
        return "bool_"
    if cls.__name__ in ("Int64Index", "Float64Index"):
        return "Index"
    if cls.__module__.startswith("qlib"):
        modules = [module for name, module in sys.modules.copy().items() if name.startswith("qlib.")]
        if not any(vars(module).get(cls.__name__) is cls for module in modules):
            return f"{cls.__name__} (not Qlib's)"
    return cls.__name__


def flatten(path, value):
    """Yield a `(path, [type, data])` for the value, and for each of its parts."""
    kind = type_name(value)
    if isinstance(value, SCALARS):
        yield path, [kind, _scalar(value)]
    elif kind in ("Tensor", "Parameter"):
        data = [float(f"{number:.7g}") for number in value.detach().flatten().tolist()]
        yield path, [f"Tensor {value.dtype} {list(value.shape)}", data]
    elif isinstance(value, np.ndarray) and all(isinstance(item, SCALARS) for item in value.flat):
        yield path, _column(f"{kind} {list(value.shape)}", value.dtype, list(value.flat))
    elif isinstance(value, pd.MultiIndex):
        yield path, [f"{kind} {list(value.names)}", [" ".join(map(str, row)) for row in value]]
    elif isinstance(value, pd.Index) and value.empty:
        yield path, ["empty Index", []]
    elif isinstance(value, pd.Index):
        yield path, _column(f"{kind} {value.name}", value.dtype, list(value))
    elif isinstance(value, pd.Series):
        yield path, _column(kind, value.dtype, list(value))
        yield from flatten(f"{path}/index", value.index)
    elif isinstance(value, pd.DataFrame):
        yield path, [kind, [str(name) for name in value.columns]]
        yield from flatten(f"{path}/index", value.index)
        for name, column in value.items():
            yield f"{path}/{name}", _column("column", column.dtype, list(column))
    elif type(value) in (list, tuple) and all(isinstance(item, SCALARS) for item in value):
        yield path, _column(kind, np.dtype(object), value)
    else:
        yield path, [kind, None]
        for name, part in _parts(value):
            yield from flatten(f"{path}/{name}", part)


def _parts(value):
    if isinstance(value, dict) or type(value).__name__ == "Batch":
        return value.items()
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return zip(value._fields, value)
    if isinstance(value, (list, tuple, np.ndarray)):
        return enumerate(value.flat if isinstance(value, np.ndarray) else value)
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return ()


def _column(kind, dtype, items):
    if dtype.kind == "O":
        content = "of " + "|".join(sorted({type_name(item) for item in items}))
    else:
        content = {"M": "datetime64", "m": "timedelta64"}.get(dtype.kind, str(dtype))
    return [f"{kind} {content}", [_scalar(item) for item in items]]


def _scalar(value):
    if isinstance(value, (float, np.floating)):
        return float(f"{float(value):.12g}")
    if isinstance(value, (bool, np.bool_)):
        return bool(value)
    if isinstance(value, np.datetime64):
        return str(pd.Timestamp(value))
    if isinstance(value, (int, np.integer)):
        return int(value)
    if isinstance(value, SCALARS):
        return None if value is None else str(value)
    return type_name(value)
