"""Import machinery: loaders that patch a module once it has run, or supply one that is missing."""

from __future__ import annotations

import ast
import importlib
import sys
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any, Sequence

from qlib_rl_compat.activation import registry
from qlib_rl_compat.patches._changes import applied

_being_found: set[str] = set()


class PatchingLoader:
    """Stands in for a module's real loader until the module has been executed."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_real"), name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._real
        if module.__spec__ is not None:
            module.__spec__.loader = self._real
        registry.before_import(module.__name__)
        self._real.exec_module(module)
        registry.after_import(module.__name__)

    def get_code(self, name: str) -> CodeType:
        # `python -m` asks for code and never calls exec_module.
        source = f"__import__('importlib').import_module({__name__!r}).run_as_main({name!r}, globals())"
        return compile(source, "<qlib-rl-compat>", "exec")


def run_as_main(name: str, namespace: dict[str, Any]) -> None:
    """Import a module, which patches it, then run only its ``if __name__ == "__main__"`` block."""
    module = importlib.import_module(name)
    namespace.update({key: value for key, value in vars(module).items() if not key.startswith("__")})
    loader: Any = module.__loader__
    tree = ast.parse(loader.get_source(name))
    tree.body = [node for node in tree.body if isinstance(node, ast.If) and "'__main__'" in ast.dump(node.test)]
    exec(compile(tree, str(module.__file__), "exec"), namespace)


def patched_spec(asking: object, name: str, path: Sequence[str] | None, target: ModuleType | None) -> ModuleSpec | None:
    """The module's usual spec with a `PatchingLoader`, or None if no row waits for it."""
    if name not in registry.TRIGGERS or name in _being_found:  # another tool's finder may ask this one in turn
        return None
    _being_found.add(name)
    try:
        finders = [finder for finder in sys.meta_path if finder is not asking and hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
    finally:
        _being_found.discard(name)
    if spec is not None and hasattr(spec.loader, "exec_module"):
        spec.loader = PatchingLoader(spec.loader)  # type: ignore[assignment]
    return spec


class _WatchedSpec(ModuleSpec):
    """Of a module that another tool's loader is running. Python notes on the spec when the module has finished."""

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name == "_initializing" and not value:
            self.__class__ = ModuleSpec  # type: ignore[assignment]
            if self.name in sys.modules:
                registry.after_import(self.name)


def catch_up() -> None:
    """Patch the modules that were imported without a `PatchingLoader`: now, or when they have finished."""
    # tianshou first: a patch of Qlib may import a module that needs ``tianshou.policy``.
    loaded = sorted(registry.TRIGGERS & set(sys.modules), key=lambda name: (name != "tianshou", name))
    specs = {name: getattr(sys.modules[name], "__spec__", None) for name in loaded}
    running = {name: spec for name, spec in specs.items() if getattr(spec, "_initializing", False)}
    for spec in running.values():
        if type(spec) is ModuleSpec:
            spec.__class__ = _WatchedSpec
    for name in loaded:
        if name not in running:
            registry.after_import(name)


class SupplyingLoader:
    """Makes ``tianshou.policy`` and the modules below it."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        from qlib_rl_compat.policies import policy_package

        policy_package.populate(module)


def supplied_spec(name: str) -> ModuleSpec | None:
    """A spec for a module that tianshou 0.4 had below ``tianshou.policy``, or None."""
    from qlib_rl_compat.policies import old_modules

    if "policy_package" not in applied or not old_modules.existed(name):
        return None
    return ModuleSpec(name, SupplyingLoader(), is_package=True)  # type: ignore[arg-type]
