"""One run of `train`: fitting it with its own code, and storing what it achieved."""

from __future__ import annotations

from typing import NamedTuple

from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.project import folder, own_code, settings
from qlib_rl_compat.execution.project.plans import Plan
from qlib_rl_compat.execution.project.results import write_result
from qlib_rl_compat.execution.project.runs import Run
from qlib_rl_compat.execution.workflows.qlib_logs import only_warnings


class Job(NamedTuple):
    """A run or its replacement, and how to train it."""

    run: Run
    plan: Plan
    afresh: bool
    test: bool


def finish(job: Job) -> None:
    """Train from the start or from the run's latest checkpoint, then score the best one."""
    from qlib_rl_compat.execution.workflows import fitting
    from qlib_rl_compat.training import checkpoint_files

    run = job.run
    try:
        with own_code.as_trained(run, settings.located(job.plan.config, run.project)) as config, only_warnings():
            if not run.result.exists():
                run.path.mkdir(parents=True, exist_ok=True)
                folder.write_text(run.config, job.plan.json_text())
            scores = fitting.fit(run, job.plan.config, config, job.afresh, job.test)
            own_code.keep(run, config)  # for what was imported late
        write_result(run, job.plan, scores.record, scores.valid, scores.test)
    except checkpoint_files.DamagedCheckpointError as error:
        raise InputError(f"{error}{'' if job.afresh else ' To start the run again, pass --overwrite.'}") from None
    except checkpoint_files.UntrustedCheckpointError as error:
        raise InputError(str(error)) from None
    except OSError as error:
        if error.errno and not error.filename:  # as from a writer on a full disk
            error.filename = str(run.path)
        raise
    if run.is_replacement:
        Run(run.project, run.name, run.seed).take_replacement()
