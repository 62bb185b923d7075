"""What can be checked exactly about a torch module."""

from __future__ import annotations

from torch import nn

from qlib_rl_compat.patches._upstream import is_library_code

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_GLOBAL_HOOKS = tuple(f"_global{name}" for name in _HOOKS)


def has_hooks(module: nn.Module) -> bool:
    """Whether anything watches this module's passes, or every module's."""
    return any(map(vars(module).get, _HOOKS)) or any(map(vars(nn.modules.module).get, _GLOBAL_HOOKS))


def is_plain(module: nn.Module, *kinds: type) -> bool:
    """Whether the module is exactly of one of these classes, runs that class's own `forward`, and has no hooks."""
    is_own = type(module) in kinds and "forward" not in vars(module)
    return is_own and is_library_code(type(module).forward) and not has_hooks(module)
