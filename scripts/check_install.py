"""Install with plain pip into the Qlib environment that runs this, and check that nothing in it is harmed.

It installs and removes packages, so run it through tox, which builds such an environment: ``-e pip-reference``.
Its arguments are the extras to try.
"""

import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
STACK = ("numpy", "pandas", "torch", "tianshou", "pyqlib", "numba", "scipy")
PREPARE = ("prepare", "bars.csv", "--exchange", "XNYS", "--out", "project", "--overwrite")
WRITE_BARS = """
import numpy as np, pandas as pd
days = pd.bdate_range("2024-07-08", periods=40)
times = [day + pd.Timedelta(minutes=minute) for day in days for minute in range(570, 960, 5)]
close = 100 + np.random.default_rng(0).normal(0, 0.05, len(times)).cumsum()
pd.DataFrame({"symbol": "AAA", "time": times, "close": close, "volume": 5000}).to_csv("bars.csv", index=False)
"""


def expect(condition: object, failure: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {failure}")


class Environment:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.original = self.freeze()

    def python(self, *arguments: str, works: bool = True) -> str:
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run([sys.executable, *arguments], cwd=self.folder, text=True, **streams)
        failure = f"python {' '.join(arguments)} gave {done.returncode}:\n{done.stdout[-3000:]}"
        expect((done.returncode == 0) == works, failure)
        return done.stdout

    def pip(self, *arguments: str) -> str:
        print("pip", *arguments, flush=True)
        return self.python("-m", "pip", *arguments)

    def command(self, *arguments: str, works: bool = True) -> str:
        print("qlib-rl-compat", *arguments, flush=True)
        return self.python("-m", "qlib_rl_compat", *arguments, works=works)

    def follow_advice(self, output: str) -> None:
        advice = re.search(r"pip (install .*)", output)
        expect(advice and "Traceback" not in output, f"no plain advice in:\n{output}")
        self.pip(*shlex.split(advice[1]))

    def freeze(self) -> dict:
        lines = self.python("-m", "pip", "list", "--format=freeze").splitlines()
        return dict(line.lower().replace("_", "-").split("==") for line in lines if "==" in line)

    def compare(self, held: tuple) -> list:
        """Stop if a held package has moved. Returns the added ones."""
        now = self.freeze()
        moved = {
            name: f"{name} {old} to {now.get(name)}" for name, old in self.original.items() if now.get(name) != old
        }
        added = sorted(set(now) - set(self.original))
        print(f"  added: {', '.join(added) or 'nothing'}\n  changed: {', '.join(moved.values()) or 'nothing'}")
        expect(not set(moved) & set(held), "pip changed a package that was there")
        return added

    def expect_unchanged(self) -> list:
        return self.compare(tuple(self.original))


def check_install(env: Environment) -> None:
    env.pip("install", str(ROOT))
    env.expect_unchanged()
    score = re.search(r"after training +([\d.]+)", env.command("demo"))
    expect(score and float(score[1]) > 0.95, "the demo did not learn")


def check_doctor_mends_numpy(env: Environment) -> None:
    """Put NumPy 2 under the stack, as installing another package might."""
    env.pip("install", "--no-deps", "--no-compile", "numpy>=2")
    env.follow_advice(env.command("doctor", works=False))
    env.command("doctor")
    env.compare(tuple(set(env.original) - {"numpy"}))
    env.pip("install", "--no-deps", "--no-compile", f"numpy=={env.original['numpy']}")


def check_uninstall(env: Environment) -> None:
    env.pip("uninstall", "--yes", *env.expect_unchanged())
    expect(env.freeze() == env.original, "the environment is not as it was")
    left = list(Path(sysconfig.get_path("purelib")).glob("qlib_rl_compat*"))
    expect(not left, f"left behind: {left}")
    env.python("-c", "import qlib.backtest, tianshou")


def check_extras(env: Environment) -> None:
    """By the command that an error gives, and by their names."""
    env.pip("install", f"{ROOT}[workflow]")
    env.python("-c", WRITE_BARS)
    env.follow_advice(env.command(*PREPARE, works=False))
    env.compare(STACK)
    env.command(*PREPARE)
    env.pip("uninstall", "--yes", "exchange-calendars")
    env.pip("install", f"{ROOT}[{','.join(sys.argv[1:])}]")
    env.compare(STACK)
    for module in {"gymnasium", "ray"}.intersection(sys.argv):
        env.python("-c", f"import {module}")
    env.command(*PREPARE)
    env.command("train", "project", "--config", "direct")
    env.command("report", "project")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        env = Environment(folder)
        expect("qlib-rl-compat" not in env.original, "this environment has the package already")
        print(", ".join(f"{name} {env.original[name]}" for name in STACK))
        for check in (check_install, check_doctor_mends_numpy, check_uninstall, check_extras):
            check(env)
    print("pip harmed nothing.")


if __name__ == "__main__":
    main()
