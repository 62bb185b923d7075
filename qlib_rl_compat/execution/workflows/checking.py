"""Finding what is wrong with a config before any run starts."""

from __future__ import annotations

from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.project import components, folder, folds, stored_data
from qlib_rl_compat.execution.project.settings import Config
from qlib_rl_compat.execution.workflows.one_run import Job


def check(job: Job, config: Config, with_data: bool) -> None:
    """Its classes, their arguments and its data. `config` is the job's, located, and its own code is importable."""
    from qlib_rl_compat.execution.workflows.agent import Agent
    from qlib_rl_compat.training import checkpoint_files

    splits = folds.SPLITS if job.test else ("train", "valid")
    try:
        components.check_components(config)
        if with_data:
            stored_data.check_for_training(config, job.run.project, folder.read_manifest(job.run.project), splits)
        try:
            Agent({**config, "runtime": {}}, job.run.seed)  # on the CPU, since under Ray the GPU may be elsewhere
        except (
            InputError,
            checkpoint_files.DamagedCheckpointError,
            checkpoint_files.UntrustedCheckpointError,
        ) as error:
            raise InputError(str(error)) from None
        except Exception as error:  # A class may refuse its arguments, or another class, in any way.
            raise InputError(f"its parts cannot be built. {components.described(error)}") from error
    except InputError as error:
        raise InputError(f"{job.run.config_name}: {error}") from error.__cause__
