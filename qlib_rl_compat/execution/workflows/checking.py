"""Finding what is wrong with a config before any run starts."""

from __future__ import annotations

from qlib_rl_compat.engine.errors import UnsupportedPartError
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.project import components, folder, folds, stored_data
from qlib_rl_compat.execution.project.settings import Config
from qlib_rl_compat.execution.workflows.one_run import Job


def check(job: Job, config: Config, with_data: bool) -> None:
    """Check a config's classes and their arguments, and build its parts once.

    Args:
        job: The run that is about to be trained.
        config: The job's config after `settings.located`. Its own modules must be importable.
        with_data: Whether to check the data too, and to try the config's own baselines on it.

    Raises:
        InputError: For the first fault, with the config's name.
    """
    splits = folds.SPLITS if job.test else ("train", "valid")
    try:
        components.check_components(config)
        if with_data:
            stored_data.check_for_training(config, job.run.project, folder.read_manifest(job.run.project), splits)
        _try_parts(job, config, with_data)
    except InputError as error:
        raise InputError(f"{job.run.config_name}: {error}") from error.__cause__


def _try_parts(job: Job, config: Config, with_data: bool) -> None:
    """What cannot be built or scored is better found before the training."""
    from qlib_rl_compat.engine.parts import Parts
    from qlib_rl_compat.execution.workflows import scoring
    from qlib_rl_compat.execution.workflows.agent import Agent, torch_threads
    from qlib_rl_compat.training.checkpoint_files import DamagedCheckpointError, UntrustedCheckpointError

    on_the_cpu = {**config, "runtime": {}}  # Under Ray the GPU may be elsewhere.
    try:
        agent = Agent(on_the_cpu, job.run.seed, job.run.fold)
    except InputError:
        raise
    except (DamagedCheckpointError, UntrustedCheckpointError) as error:
        raise InputError(str(error)) from None
    except Exception as error:  # A class may refuse its arguments, or another class, in any way.
        raise InputError(f"its parts cannot be built. {components.described(error)}") from error
    if not with_data:
        return
    try:
        Parts(*(agent.parts[name] for name in ("state_interpreter", "action_interpreter", "reward")))
        agent.engine.book([agent.orders("valid")[0]])
        with torch_threads(config["runtime"].get("threads")):
            scoring.try_own_baselines(agent)
    except UnsupportedPartError as error:
        raise InputError(f"A project's runs are scored on arrays, which cannot run {error.part}.") from None
    except InputError:
        raise
    except ValueError as error:
        raise InputError(str(error)) from None
