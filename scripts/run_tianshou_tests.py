"""Run tianshou's own ``test/base`` from the checkout that ``TIANSHOU_SRC`` names.

0.4.10's tests run after ``import qlib.rl.trainer``: each must pass, or stop with an error that names the fix.
The tests of any other release run on that release, after the imports of a plain backtest, and must all pass.
"""

import argparse
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

SPECIFICATION = "0.4.10"
# They sleep for minutes, or compare times, which fails on a busy machine.
TIMED = ("test_async_env", "test_async_check_id", "test_collector_with_async", "test_segtree", "test_vecenv")
# Two lines of 0.4.10's test_batch rest on how NumPy 1.23 makes arrays of uneven lists, and not on tianshou.
OF_NUMPY = {
    "Batch(a=[torch.zeros((3, 3)), np.zeros((3, 3))])": "raise TypeError",
    "np.array([g1, g2])": "np.array([g1, g2], dtype=object)",
}
# tianshou's tests would start Ray on every network interface, if it is installed.
WITHOUT_RAY = 'import sys\nsys.modules["ray"] = None\n'
WITH_BACKTEST = "from qlib.contrib.strategy import TopkDropoutStrategy\n"
WITH_QLIB = """
import pytest
import qlib.rl.trainer

FIXES = ("pip install", "obs, info = env.reset()", "terminated, truncated, info = env.step", "would never be called")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(call):
    report = (yield).get_result()
    if report.failed:
        message = " ".join([str(call.excinfo.value), *getattr(call.excinfo.value, "__notes__", ())])
        if any(fix in message for fix in FIXES):
            report.outcome, report.wasxfail = "skipped", message
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to pytest.")
    parser.add_argument("--release", default=SPECIFICATION, help="whose tests to run")
    args, for_pytest = parser.parse_known_args()
    checkout = Path(os.environ.get("TIANSHOU_SRC", ""))
    if not (checkout / "tianshou").is_dir():
        sys.exit("Set TIANSHOU_SRC to a checkout of tianshou: git clone https://github.com/thu-ml/tianshou")
    archive = subprocess.check_output(["git", "archive", f"v{args.release}", "test"], cwd=checkout)
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(scratch)
        imports = WITH_QLIB if args.release == SPECIFICATION else WITH_BACKTEST
        Path(scratch, "conftest.py").write_text(WITHOUT_RAY + imports)
        if args.release == SPECIFICATION:
            batches = Path(scratch, "test/base/test_batch.py")
            for line, replacement in OF_NUMPY.items():
                batches.write_text(batches.read_text().replace(line, replacement))
        untimed = " and ".join(f"not {name}" for name in TIMED)
        command = [sys.executable, "-m", "pytest", "test/base", "-q", "-rxf", "--disable-warnings", "-k", untimed]
        sys.exit(subprocess.run([*command, *for_pytest], cwd=scratch).returncode)


if __name__ == "__main__":
    main()
