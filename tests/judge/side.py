"""One side of the comparison: an interpreter that runs programs on request."""

import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

from tests.judge import families
from tests.judge.program import Program

ROOT = Path(__file__).parents[2]


class Side(contextlib.ExitStack):
    """Keeps up to two servers, since some programs must run where only `qlib.backtest` was imported."""

    def __init__(self, python, is_stock=False, **variables):
        super().__init__()
        self.python, self.is_stock, self.servers = python, is_stock, {}
        self.environment = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0", **variables}
        self.environment.pop("QLIB_RL_COMPAT", None)
        if is_stock:
            self.environment["QLIB_RL_COMPAT"] = "off"

    def run(self, jobs):
        """The outcome of each job. A job is a dict with a `seed`, and perhaps `pins` and a `fault`."""
        outcomes = {}
        for with_rl in (False, True):
            places = [place for place, job in enumerate(jobs) if _needs_rl(job) == with_rl]
            if places:
                share = [{**jobs[place], "on_stock": self.is_stock} for place in places]
                outcomes.update(zip(places, self._ask(with_rl, share)))
        return [outcomes[place] for place in range(len(jobs))]

    def _ask(self, with_rl, jobs):
        if with_rl not in self.servers:
            self.servers[with_rl] = self._start(with_rl)
        server, log = self.servers[with_rl]
        # Stock spends seconds asleep in DataQueue, so more of its programs run at once.
        print(json.dumps({"jobs": jobs, "at_once": 8 if self.is_stock else 2}), file=server.stdin, flush=True)
        answer = server.stdout.readline()
        if not answer:
            log.seek(0)
            raise RuntimeError(f"{self.python} could not run programs:\n{log.read()[-3000:].decode(errors='replace')}")
        return json.loads(answer)

    def _start(self, with_rl):
        log = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        command = [self.python, "-m", "tests.judge.server", *(["rl"] if with_rl else [])]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        return self.enter_context(subprocess.Popen(command, cwd=ROOT, env=self.environment, text=True, **pipes)), log


def _needs_rl(job):
    return "scenario" in job or families.choose(Program(job["seed"], job.get("pins"))).with_rl
