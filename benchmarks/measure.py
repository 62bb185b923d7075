"""Runs a job in a new process and watches its memory."""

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
print(", ".join(f"{name} {version(name)}" for name in ("tianshou", "numpy", "pandas")))
"""


def _memory(process):
    """Of a process and its workers. Proportional set size, where the system has it, counts a shared page once."""
    total = 0
    with suppress(psutil.Error):
        for each in (process, *process.children(recursive=True)):
            info = each.memory_full_info()
            total += getattr(info, "pss", info.uss)
    return total


@dataclass
class Contender:
    python: str
    stock: bool
    folder: Path

    def __post_init__(self):
        self.folder.mkdir()
        versions = subprocess.check_output([self.python, "-c", DESCRIBE], text=True).strip()
        self.name = f"{'stock' if self.stock else 'patched'}: {versions}"

    def has(self, module):
        code = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({module!r}))"
        return subprocess.call([self.python, "-c", code]) == 0

    def process(self, *arguments):
        """Wall time, CPU time and peak memory of a whole process."""
        variables = {
            **os.environ,
            **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
            "QLIB_RL_COMPAT": "off" if self.stock else "all",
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
                peak = max(peak, _memory(child))
                with suppress(psutil.TimeoutExpired):
                    child.wait(0.25)
        if child.returncode:
            raise SystemExit(f"{' '.join(arguments)} failed ({self.name}):\n{log.read_text(errors='replace')[-3000:]}")
        return {"wall": time.perf_counter() - wall, "cpu": sum(os.times()[2:4]) - cpu, "memory": peak}

    def job(self, name, **options):
        """The job's own times. Its memory includes the stocks' array files, once."""
        if "stocks" in options and not (self.folder / "{stocks}x{days}".format(**options)).exists():
            self._start("prepare", stocks=options["stocks"], days=options["days"])
        memory = self._start(name, **options)["memory"]
        report = json.loads((self.folder / "report.json").read_text())
        return {**report, "memory": memory + report["arrays"]}

    def _start(self, name, **options):
        return self.process("-m", "benchmarks.jobs", name, str(self.folder), json.dumps(options))
