"""Build the sdist and the wheel into ``dist/``, check them, and run the demo from each: ``tox -e release``.

pip installs each into this environment in turn, and the demo runs outside the checkout.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DIST = ROOT / "dist"
# Nothing is imported from this package, so this fails unless the start-up hook was installed too.
PLAIN_QLIB = "from qlib.rl.order_execution import PPO"


def python(*arguments, folder=ROOT):
    subprocess.run([sys.executable, *map(str, arguments)], cwd=folder, check=True)


def main():
    shutil.rmtree(DIST, ignore_errors=True)
    python("-m", "build", "--outdir", DIST)  # the wheel is built from the sdist
    files = [*DIST.glob("*.tar.gz"), *DIST.glob("*.whl")]
    python("-m", "twine", "check", "--strict", *files)
    for file in files:
        with tempfile.TemporaryDirectory() as folder:
            python("-m", "pip", "install", "--quiet", file, folder=folder)
            python("-c", PLAIN_QLIB, folder=folder)
            python("-m", "qlib_rl_compat", "demo", folder=folder)
            python("-m", "pip", "uninstall", "--quiet", "--yes", "qlib-rl-compat", folder=folder)


if __name__ == "__main__":
    main()
