"""Run the tests with tox, which this installs into an environment of its own: beside Qlib, their needs conflict.

python scripts/check.py            the core tests on the newest tianshou
python scripts/check.py --matrix   every release, with ruff and mypy
python scripts/check.py -e NAME    any other arguments go to tox
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLS = ROOT / ".venv-tox"
SHORTHANDS = {(): ["-e", "quick"], ("--matrix",): ["run-parallel", "--parallel-live", "--parallel-no-spinner"]}
COMPARED_WITH_STOCK = ("quick", "ts", "reference", "qlib", "gym")
"""The environments that need the results of the environment `stock`, by how their names begin."""


def main():
    scripts = TOOLS / ("Scripts" if os.name == "nt" else "bin")
    if not any(scripts.glob("tox*")):
        venv.create(TOOLS, with_pip=True)
        subprocess.run([scripts / "python", "-m", "pip", "install", "--quiet", "tox", "tox-uv"], check=True)
    variables = {**os.environ, "PATH": f"{scripts}{os.pathsep}{os.environ['PATH']}"}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # imports would take three times as long
    arguments = SHORTHANDS.get(tuple(sys.argv[1:]), sys.argv[1:])
    if "-e" in arguments[:-1]:
        position = arguments.index("-e") + 1
        if any(name.startswith(COMPARED_WITH_STOCK) for name in arguments[position].split(",")):
            arguments[position] = f"stock,{arguments[position]}"
    return subprocess.call([scripts / "python", "-m", "tox", *arguments], cwd=ROOT, env=variables)


if __name__ == "__main__":
    sys.exit(main())
