"""Runs programs on one stack: imports once, then forks a process for each, so that none sees what another changed.

`python -m tests.judge.server [rl]` reads a line of JSON with a list of jobs, and answers with a line of outcomes.
"""

import contextlib
import gc
import importlib.metadata
import json
import logging
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

from tests.judge import families, tracing
from tests.judge.program import Program

TIME_LIMIT = 60
TIANSHOU = [int(part) for part in importlib.metadata.version("tianshou").split(".")[:2]]


def run_here(job, folder):
    """Run one job in this process, write its outcome into `folder`, and exit."""
    os.setsid()
    os.chdir(folder)
    program, error, trace = Program(job["seed"], job.get("pins"), job.get("on_stock")), None, None
    try:
        if job.get("fault"):
            getattr(importlib.import_module("tests.judge.faults"), job["fault"])()
        if job.get("traced"):
            tracing.start(Path(folder, "lines"))
        if job.get("scenario"):
            _run_scenario(job["scenario"])
        else:
            families.run(program)
    except BaseException as exception:
        error, trace = f"{type(exception).__name__}: {exception}"[:300], traceback.format_exc()
    outcome = {"error": error, "traceback": trace, "facts": sorted(program.facts), "seconds": sum(os.times()[:4])}
    outcome.update(values=program.values, choices=program.choices, plainest=program.plainest, failures=program.failures)
    if job.get("traced"):
        outcome["lines"] = Path(folder, "lines").read_text().splitlines()
    Path(folder, "outcome.json").write_text(json.dumps(outcome))
    os._exit(0)  # stock's DataQueue would sleep once more when it is collected


def _run_scenario(name):
    """One of the programs whose results `scripts/record_reference.py` records."""
    from tests.policies.overriding import SCENARIOS
    from tests.scenarios import outcome

    outcome(SCENARIOS[name])


def run_all(jobs, at_once):
    """The outcome of each job, in order."""
    waiting, running, outcomes = list(enumerate(jobs)), {}, [None] * len(jobs)
    while waiting or running:
        while waiting and len(running) < at_once:
            place, job = waiting.pop(0)
            folder = tempfile.TemporaryDirectory(prefix="judge-")
            process = multiprocessing.get_context("fork").Process(target=run_here, args=(job, folder.name))
            process.start()
            running[process] = place, folder, time.monotonic() + TIME_LIMIT
        # Workers that outlive a program hold its sentinel open, hence the short wait.
        multiprocessing.connection.wait([process.sentinel for process in running], timeout=0.02)
        for process, (place, folder, deadline) in list(running.items()):
            if not process.is_alive() or time.monotonic() > deadline:
                outcomes[place] = {**_finish(process, folder), "tianshou": TIANSHOU}
                del running[process]
    return outcomes


def _finish(process, folder):
    error = "the program hung" if process.is_alive() else f"the program died with status {process.exitcode}"
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.join()
    with folder:
        file = Path(folder.name, "outcome.json")
        if file.exists():
            return json.loads(file.read_text())
    nothing = {name: {} for name in ("values", "choices", "plainest", "failures")}
    return {"error": error, "traceback": "", "facts": [], "seconds": 0, **nothing}


def main():
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    multiprocessing.set_start_method("fork")  # the only method under which stock's workers start
    families.load(with_rl="rl" in sys.argv[1:])
    gc.freeze()
    for line in sys.stdin:
        request = json.loads(line)
        print(json.dumps(run_all(request["jobs"], request["at_once"])), file=answers, flush=True)


if __name__ == "__main__":
    main()
