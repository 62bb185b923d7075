"""Runs a job in a new process, on one thread, and watches its memory."""

import json
import os
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]
DESCRIBE = """
from importlib.metadata import version
print(", ".join(f"{name} {version(name)}" for name in ("pyqlib", "tianshou", "numpy", "pandas", "torch")))
"""


@dataclass
class Stack:
    python: str
    switch: str
    """Its value of QLIB_RL_COMPAT."""
    folder: Path

    def describe(self):
        return subprocess.check_output([self.python, "-c", DESCRIBE], text=True).strip()

    def process(self, *arguments):
        """Wall time, CPU time and peak resident memory of a whole process."""
        variables = {
            **os.environ,
            **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
            "QLIB_RL_COMPAT": self.switch,
            "PYTHONPATH": str(ROOT),
            "MPLBACKEND": "Agg",
            "MLFLOW_DISABLE_TELEMETRY": "true",
        }
        log, peak = self.folder / "log.txt", 0
        wall, cpu = time.perf_counter(), sum(os.times()[2:4])
        with log.open("wb") as output:
            child = psutil.Popen(
                [self.python, *arguments], cwd=self.folder, env=variables, stdout=output, stderr=subprocess.STDOUT
            )
            while child.poll() is None:
                with suppress(psutil.Error):  # it has ended, or is still running
                    peak = max(peak, child.memory_info().rss)
                    child.wait(0.05)
        if child.returncode:
            raise SystemExit(f"{self.python} {' '.join(arguments)} failed:\n{log.read_text(errors='replace')[-3000:]}")
        return {"wall": time.perf_counter() - wall, "cpu": sum(os.times()[2:4]) - cpu, "memory": peak}

    def job(self, name, **options):
        """The job's own times and values, with its process's memory."""
        whole = self.process("-m", "benchmarks.jobs", name, str(self.folder), json.dumps(options))
        return {**whole, **json.loads((self.folder / "report.json").read_text())}
