"""What a patch may know of other people's code: only what can be checked exactly."""

from __future__ import annotations

import ast
import functools
import hashlib
import inspect
import json
import textwrap
from operator import attrgetter
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, Union

from qlib_rl_compat.provenance import is_library_code as is_library_code
from qlib_rl_compat.provenance import layers
from qlib_rl_compat.provenance import runs_library_code_only as runs_library_code_only

Owner = Union[type, ModuleType]

KNOWN_CODE = Path(__file__).with_name("known_code.json")
_IGNORED_FIELDS = ("annotation", "returns", "type_comment", "type_params", "kind", "ctx")


class ShapeError(Exception):
    """A row has nothing to do here, and steps aside."""


class UnknownCodeError(ShapeError):
    """What a row would change is missing, or is not the code that the row was written against."""


def label(owner: Owner, name: str) -> str:
    """The full name of ``owner.name``."""
    prefix = owner.__name__ if isinstance(owner, ModuleType) else f"{owner.__module__}.{owner.__qualname__}"
    return f"{prefix}.{name}"


def require(owner: Owner, path: str) -> Any:
    """Return ``owner.path``, or raise UnknownCodeError."""
    try:
        return attrgetter(path)(owner)
    except AttributeError:
        raise UnknownCodeError(f"{label(owner, path)} does not exist in this release") from None


def _outline(node: object) -> object:
    """A syntax tree without docstrings and annotations, the same on every Python."""
    if isinstance(node, list):
        return [_outline(part) for part in node if not (type(part) is ast.Expr and type(part.value) is ast.Constant)]
    if not isinstance(node, ast.AST):
        return node
    fields = {name: _outline(part) for name, part in ast.iter_fields(node) if name not in _IGNORED_FIELDS}
    kind = type(node).__name__
    if kind in ("Index", "ExtSlice"):  # Python 3.8's forms of a subscript
        return fields["value"] if kind == "Index" else ("Tuple", {"elts": fields["dims"]})
    return kind, fields


@functools.lru_cache(maxsize=None)
def _syntax_tree(code: CodeType) -> ast.Module:
    lines = inspect.findsource(code)[0][code.co_firstlineno - 1 :]
    # Python 3.8 ends a block at a lambda in a decorator, so it is given the lines from the def on.
    start = next((number for number, line in enumerate(lines) if line.lstrip().startswith("def ")), 0)
    return ast.parse(textwrap.dedent("".join(lines[:start] + inspect.getblock(lines[start:]))))


@functools.lru_cache(maxsize=None)
def digest(code: CodeType) -> str:
    """Tells one function's source from another's."""
    return hashlib.sha256(ascii(_outline(_syntax_tree(code).body)).encode()).hexdigest()[:12]


def _has_written_defaults(function: FunctionType) -> bool:
    """Whether each default that the source gives as a constant still has that value. A program may assign others."""
    written = _syntax_tree(function.__code__).body[0].args.defaults  # type: ignore[attr-defined]
    actual = function.__defaults__ or ()
    return len(written) == len(actual) and all(
        (type(value), value) == (type(node.value), node.value)
        for node, value in zip(written, actual)
        if isinstance(node, ast.Constant)
    )


@functools.lru_cache(maxsize=None)
def _known() -> dict[str, list[str]]:
    return dict(json.loads(KNOWN_CODE.read_bytes()))


def is_known(name: str, code: CodeType) -> bool:
    """Whether ``known_code.json`` lists this source for the function of that full name."""
    try:
        return digest(code) in _known().get(name, ())
    except (OSError, SyntaxError):  # there is no source to compare
        return False


def require_known(owner: Owner, *names: str) -> None:
    """Raise UnknownCodeError unless each of these functions is one that this package was tested against."""
    for name in names:
        function = require(owner, name)
        *_, body = layers(function)
        if not (
            is_library_code(function)
            and type(body) is FunctionType
            and is_known(label(owner, name), body.__code__)
            and _has_written_defaults(body)
        ):
            raise UnknownCodeError(f"{label(owner, name)} is not the code that this patch was written against")


class Untouched:
    """A quick test that the functions which a shortcut skips are still upstream's own."""

    def __init__(self, owner: Owner, *names: str) -> None:
        self._owner, self._names = owner, names
        self._read = attrgetter("__name__", *names)
        self._verified: object = None

    def require(self) -> None:
        """Raise UnknownCodeError unless they are upstream's own now."""
        require_known(self._owner, *self._names)

    def __call__(self, instance: object = None) -> bool:
        """With an `instance`: it must also be of exactly this class, and have none of the names itself."""
        if instance is not None and not (
            type(instance) is self._owner and vars(instance).keys().isdisjoint(self._names)
        ):
            return False
        try:
            current = self._read(self._owner)
            if current != self._verified:
                self.require()
                self._verified = current
        except (ShapeError, AttributeError):
            return False
        return True
