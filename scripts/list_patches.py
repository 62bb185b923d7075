"""Rewrite the list at the end of docs/patches.md from the patch table."""

from pathlib import Path

from qlib_rl_compat.activation.table import PATCHES

PAGE = Path(__file__).resolve().parents[1] / "docs/patches.md"
HEADER = "| Name | Kind | Module | Only where | Why |\n|---|---|---|---|---|\n"

if __name__ == "__main__":
    rows = "".join(
        f"| `{patch.name}` | {patch.kind} | `{patch.target}` | {patch.condition} | {patch.reason} |\n"
        for patch in PATCHES
    )
    PAGE.write_text(PAGE.read_text("utf-8").partition(HEADER)[0] + HEADER + rows, "utf-8")
