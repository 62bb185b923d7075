"""Run Qlib's own notebook and RL tests, unchanged, from the checkout that ``QLIB_SRC`` names."""

import argparse
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

NOTEBOOK = "examples/rl/simple_example.ipynb"
TESTS = [f"tests/rl/test_{name}.py" for name in ("finite_env", "logger", "trainer", "data_queue")]
# Qlib's trainer tests assert on ten unseeded episodes, and so fail now and then on stock Qlib too.
SEEDING = """
import random, numpy, pytest, torch

@pytest.fixture(autouse=True)
def seeded():
    for seed in (random.seed, numpy.random.seed, torch.manual_seed):
        seed(0)
"""


def overlay(checkout: Path, folder: Path, rename_gym: bool) -> None:
    """The checkout's Python files over a copy of the installed Qlib, which has the compiled ones."""
    installed = Path(importlib.util.find_spec("qlib").origin).parent
    shutil.copytree(installed, folder / "qlib", ignore=shutil.ignore_patterns("__pycache__"))
    for source in (checkout / "qlib").rglob("*.py"):
        target = folder / source.relative_to(checkout)
        target.parent.mkdir(parents=True, exist_ok=True)
        text = source.read_text("utf-8")
        if rename_gym:
            text = re.sub(
                r"(?m)^from gym\b", "from gymnasium", re.sub(r"(?m)^import gym$", "import gymnasium as gym", text)
            )
        target.write_text(text, "utf-8")
    # Building Qlib writes this file.
    (folder / "qlib/_version.py").write_text('version = __version__ = "0.9.8.dev0"\n')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--qlib", choices=["installed", "checkout", "checkout-gymnasium"], default="installed")
    parser.add_argument("--notebook-only", action="store_true")
    args = parser.parse_args()
    checkout = Path(os.environ.get("QLIB_SRC", "")).resolve()
    if not (checkout / NOTEBOOK).exists():
        sys.exit("Set QLIB_SRC to a checkout of Qlib: git clone https://github.com/microsoft/qlib")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name in (NOTEBOOK, *TESTS):
            shutil.copy(checkout / name, folder)
        (folder / "conftest.py").write_text(SEEDING)
        if args.qlib != "installed":
            overlay(checkout, folder, args.qlib == "checkout-gymnasium")

        def run(*command: str) -> None:
            if subprocess.run([sys.executable, "-m", *command], cwd=folder).returncode:
                sys.exit(f"Failed: {' '.join(command)}")

        run("nbconvert", "--execute", "--to", "notebook", "--inplace", Path(NOTEBOOK).name)
        print("The notebook ran to its last cell.")
        if not args.notebook_only:
            run("pytest", "-q", "--disable-warnings", *(Path(name).name for name in TESTS))


if __name__ == "__main__":
    main()
