"""Running Python afresh, for what only a new interpreter can show."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]


def environment(**variables):
    return {**os.environ, "PYTHONPATH": str(ROOT), **variables}


def python(*arguments, check=True, **variables):
    done = subprocess.run([sys.executable, *arguments], env=environment(**variables), capture_output=True, text=True)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def run(code, **variables):
    return python("-c", textwrap.dedent(code), **variables)
