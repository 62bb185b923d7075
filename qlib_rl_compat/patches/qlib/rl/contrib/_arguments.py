"""Adds a YAML's further keys to the arguments with which Qlib's training command calls `train` and `backtest`."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Iterator

from qlib.rl.contrib import train_onpolicy as upstream

from qlib_rl_compat import stack
from qlib_rl_compat.attributes import shadowing


@contextlib.contextmanager
def editing_arguments(function: str, edit: Callable[[dict[str, Any]], None], keys: str) -> Iterator[None]:
    """Within the block, have `edit` change the keyword arguments that the command gives one of its functions.

    Args:
        function: ``train`` or ``backtest``.
        edit: Changes the arguments in place.
        keys: The YAML's keys that ask for the change, for the error.

    Raises:
        RuntimeError: The block ended without calling the function, so the keys had no effect.
    """
    original = getattr(upstream, function)
    was_called = False

    def edited(**arguments: object) -> object:
        nonlocal was_called
        was_called = True
        edit(arguments)
        return original(**arguments)

    with shadowing(upstream, function, edited):
        yield
    if not was_called:
        raise RuntimeError(
            f"This train_onpolicy does not call its `{function}` as Qlib's does, so {keys} had no effect. "
            f"Remove those keys, or use Qlib's own command: {stack.known_good_command()}"
        )
