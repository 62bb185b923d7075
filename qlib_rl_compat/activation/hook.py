"""What runs at interpreter start: two import finders that sleep until Qlib or tianshou is imported."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Sequence

started = False


class PatchFinder:
    """First on ``sys.meta_path``: has a module patched as it finishes importing."""

    @staticmethod
    def find_spec(
        name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if ("qlib" in sys.modules or "tianshou" in sys.modules) and PatchFinder in sys.meta_path[1:]:
            add_finders()
            from qlib_rl_compat.activation import loader

            loader.catch_up()  # with what the finders that were ahead of this one have loaded
        if not name.startswith(("qlib.", "tianshou.")) and name != "tianshou":
            return None
        from qlib_rl_compat.activation import loader

        return loader.patched_spec(PatchFinder, name, path, target)


class FallbackFinder:
    """Last on ``sys.meta_path``: supplies ``tianshou.policy`` where tianshou no longer has it."""

    @staticmethod
    def find_spec(
        name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if not name.startswith("tianshou.policy"):
            return None
        from qlib_rl_compat.activation import loader

        return loader.supplied_spec(name)


def add_finders() -> None:
    """Have modules patched from now on, as they are imported."""
    sys.meta_path[:] = [PatchFinder, *(finder for finder in sys.meta_path if finder is not PatchFinder)]
    if FallbackFinder not in sys.meta_path:
        sys.meta_path.append(FallbackFinder)


def remove_finders() -> None:
    """The reverse of `add_finders`."""
    sys.meta_path[:] = [finder for finder in sys.meta_path if finder not in (PatchFinder, FallbackFinder)]


def start() -> None:
    """The entry point of the ``.pth`` file, which a virtual environment runs twice."""
    global started
    if started:
        return
    started = True
    if os.environ.get("QLIB_RL_COMPAT"):
        from qlib_rl_compat.activation import switch

        try:
            if not switch.read().kinds:
                return
        except ValueError as error:
            print(f"qlib-rl-compat: {error} Until it is corrected, Qlib cannot be used.", file=sys.stderr)
    add_finders()
