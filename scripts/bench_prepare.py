"""Time and peak memory of `prepare` as its input grows: python scripts/bench_prepare.py [MILLIONS ...]

Writes one CSV of one-minute bars for each size, in a temporary folder. Needs Linux or macOS.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

DAYS, MINUTES = 417, [*range(571, 691), *range(781, 901)]  # 100,080 bars for each symbol


def write_bars(path, symbols):
    random = np.random.RandomState(0)
    days = np.busday_offset("2022-01-03", np.arange(DAYS))
    stamps = [f"{day} {minute // 60:02d}:{minute % 60:02d}:00" for day in days for minute in MINUTES]
    with path.open("w") as file:
        file.write("symbol,datetime,open,high,low,close,volume\n")
        for symbol in range(symbols):
            prices = (50 * np.exp(random.normal(0, 0.001, len(stamps)).cumsum())).tolist()
            volumes = random.randint(100, 100_000, len(stamps)).tolist()
            file.writelines(
                f"{symbol:06d},{stamp},{p:.2f},{p + 0.02:.2f},{p - 0.02:.2f},{p + 0.01:.2f},{volume}\n"
                for stamp, p, volume in zip(stamps, prices, volumes)
            )


def measure(millions):
    with tempfile.TemporaryDirectory() as folder:
        write_bars(Path(folder, "bars.csv"), round(10 * millions))
        command = [sys.executable, "-m", "qlib_rl_compat", "prepare", "bars.csv", "--out", "project"]
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("prepare failed")
        return time.perf_counter() - start, usage


if __name__ == "__main__":
    for millions in map(float, sys.argv[1:] or (1, 10)):
        seconds, usage = measure(millions)
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        cpu = usage.ru_utime + usage.ru_stime
        print(f"{millions:g} million bars: {seconds:.1f} s, {cpu:.1f} s of CPU, {peak / 1e9:.2f} GB", flush=True)
