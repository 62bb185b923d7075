"""The agent of a finished run."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Iterator

from qlib.rl.trainer import Trainer

from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.project import components, own_code, settings
from qlib_rl_compat.execution.project.runs import Run
from qlib_rl_compat.execution.project.settings import Config
from qlib_rl_compat.execution.workflows.agent import Agent, same_random_state, torch_threads
from qlib_rl_compat.execution.workflows.qlib_logs import only_warnings
from qlib_rl_compat.training import checkpoint_files


@contextlib.contextmanager
def trained(run: Run, written: Config, data: Path | None = None) -> Iterator[Agent]:
    """A run's agent with its best weights, on the CPU, and on other `data` if given.

    The caller's random generators and torch's threads are as before once the block ends.

    Args:
        run: A finished run.
        written: The config that it was trained with, as stored.
        data: A folder that stands for the project's ``data``.

    Raises:
        InputError: The run's weights are missing or damaged.
    """
    config = settings.located(written, run.project)
    config = config if data is None else settings.on_data(config, run.project, data)
    config["runtime"]["use_cuda"] = False
    config["policy"].get("kwargs", {}).pop("weight_file", None)  # where training started from
    threads = config["runtime"].get("threads")
    with own_code.as_trained(run, config) as config, same_random_state(), torch_threads(threads), only_warnings():
        components.check_components(config)
        agent = Agent(config, run.seed, None if data else run.fold)
        try:
            agent.policy.load_state_dict(Trainer.get_policy_state_dict(run.best))
        except FileNotFoundError:
            raise InputError(f"{run.best} is missing. Put back a copy, or train with --overwrite.") from None
        except (checkpoint_files.DamagedCheckpointError, checkpoint_files.UntrustedCheckpointError) as error:
            raise InputError(str(error)) from None
        agent.policy.eval()
        yield agent
