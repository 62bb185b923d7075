"""A policy among the objects that a config describes, built as Qlib's own training command builds them."""

from __future__ import annotations

import abc
import contextlib
import functools
from pathlib import Path
from typing import Any, Callable, Iterator

import numpy as np
import pandas as pd
import torch
from qlib.rl import ActionInterpreter, StateInterpreter
from qlib.rl.contrib.train_onpolicy import seed_everything
from qlib.rl.trainer import Trainer
from qlib.utils import init_instance_by_config
from tianshou.data import Batch
from tianshou.policy import BasePolicy

from qlib_rl_compat.engine import from_config
from qlib_rl_compat.engine.baselines import Baseline
from qlib_rl_compat.engine.loader import OrderLoader
from qlib_rl_compat.engine.parts.runner import PartRunner, by_state
from qlib_rl_compat.engine.policy_runner import PolicyRunner
from qlib_rl_compat.engine.simulation.rollout import Decide, States
from qlib_rl_compat.envs import random_state
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.project.config import checks, settings
from qlib_rl_compat.execution.project.config.settings import Config
from qlib_rl_compat.execution.project.store import own_code
from qlib_rl_compat.execution.project.store.runs import Fold, Run
from qlib_rl_compat.execution.workflows.qlib_setup import only_warnings
from qlib_rl_compat.execution.workflows.scoring import order_lists
from qlib_rl_compat.execution.workflows.scoring.order_lists import OrderList
from qlib_rl_compat.training import checkpoint_files


class BaseAgent(abc.ABC):
    """All that a policy is scored with: a config's simulator, interpreters, orders and baselines.

    Args:
        config: A config that has been through `settings.located`.
        seed: For the global generators, which are seeded before anything is built.
        fold: The walk-forward window whose orders are used, or None for the project's own splits.
    """

    def __init__(self, config: Config, seed: int, fold: Fold | None = None) -> None:
        seed_everything(seed)
        self.source, self.fold = config["data"]["source"], fold
        self.bar_size = config["simulator"].get("data_granularity", 1)
        self.bars_per_step = config["simulator"]["time_per_step"] // self.bar_size
        self.simulator = from_config.simulator_fn(config["simulator"], self.source)
        self.parts = {name: build(config[name]) for name in ("state_interpreter", "action_interpreter")}
        """The arguments that Qlib's vessel and its backtest have in common."""
        self.baselines: list[Baseline] = []
        """The user's own baselines, which the config lists."""
        for each in config.get("baselines") or ():
            with same_random_state(), naming_baseline_in_errors(each["class"]):
                self.baselines.append(build(each))

    @functools.cached_property
    def loader(self) -> OrderLoader:
        """Loads the batches of orders that the policy can be run on."""
        return OrderLoader(self.simulator, self.parts["state_interpreter"])

    def interpreters(self) -> PartRunner:
        """The two interpreters, without the reward, which no score needs."""
        return PartRunner(self.parts["state_interpreter"], self.parts["action_interpreter"])

    @abc.abstractmethod
    def decider(self) -> Decide:
        """A function that gives each step's amounts. It may keep a memory, so it serves one batch of orders."""

    def orders(self, split: str) -> OrderList:
        """The orders of train, valid or test."""
        return self.order_list(order_lists.read_split(self.source, split, self.fold))

    def order_list(self, table: pd.DataFrame) -> OrderList:
        """The orders in a table like those of Qlib's order files."""
        return OrderList(table, self.source, self.bar_size, self.loader.settings.risk_aversion)


class Agent(BaseAgent):
    """The config's own policy, with the reward that it is trained on. It takes the arguments of `BaseAgent`."""

    def __init__(self, config: Config, seed: int, fold: Fold | None = None) -> None:
        super().__init__(config, seed, fold)
        reward = config.get("reward")
        self.parts["reward"] = from_config.reward(config["simulator"], build(reward)) if reward else None
        given = {"obs_space": self.parts["state_interpreter"].observation_space}
        if config.get("network"):
            given["network"] = build(config["network"], **given)
        self.policy = build(config["policy"], action_space=self.parts["action_interpreter"].action_space, **given)
        if config["runtime"].get("use_cuda"):
            try:
                self.policy.cuda()
            except (AssertionError, RuntimeError) as error:
                raise InputError(
                    f"runtime.use_cuda is true, but torch cannot use a GPU ({error}). Set it to false."
                ) from None
        self.parts["policy"] = self.policy

    def decider(self) -> Decide:
        return PolicyRunner(self.policy, self.interpreters())


class ExternalAgent(BaseAgent):
    """A policy that `train` did not make, scored with a config's simulator, orders and baselines.

    Args:
        config: A config that has been through `settings.located`.
        policy: Any policy that `evaluate_policy` takes.
        state: Its state interpreter, or None for the config's.
        action: Its action interpreter, or None for the config's.
    """

    def __init__(
        self, config: Config, policy: object, state: StateInterpreter | None, action: ActionInterpreter | None
    ) -> None:
        super().__init__(config, config["runtime"].get("seed", 1))
        given = {"state_interpreter": state, "action_interpreter": action}
        self.parts.update({name: part for name, part in given.items() if part is not None})
        self._policy = policy
        if not (isinstance(policy, (BasePolicy, Baseline)) or hasattr(policy, "predict") or callable(policy)):
            raise InputError(
                f"policy is a {type(policy).__name__}, but must be a function of an order's state, a Baseline, a "
                "tianshou policy, or an object with predict()."
            )
        if any(given.values()) and not (isinstance(policy, BasePolicy) or hasattr(policy, "predict")):
            raise InputError(
                "A function or a Baseline gets the state and gives the amount, so it takes no interpreter."
            )

    def decider(self) -> Decide:
        policy = self._policy
        if isinstance(policy, Baseline):
            return policy.decider()
        if isinstance(policy, BasePolicy):
            return PolicyRunner(policy, self.interpreters())
        if hasattr(policy, "predict"):
            return self._by_prediction(policy.predict)
        assert callable(policy)
        return by_state(policy)

    def _by_prediction(self, predict: Callable[..., tuple[np.ndarray, object]]) -> Decide:
        """Decide by a ``predict`` like Stable-Baselines3's, which also returns the policy's recurrent state."""
        parts, memory = self.interpreters(), None

        def decide(states: States) -> np.ndarray:
            nonlocal memory
            # Orders that have ended are shown too, so that a policy's memory keeps its rows.
            seen = parts.observe(states.batch, np.arange(len(states.batch.orders)))
            remembered: dict[str, object] = {} if memory is None else {"state": memory}
            actions, memory = predict(
                dict(seen.items()) if isinstance(seen, Batch) else seen, deterministic=True, **remembered
            )
            return parts.amounts(states.batch, states.rows, np.asarray(actions)[states.rows])

        return decide


@contextlib.contextmanager
def trained_agent(run: Run, written: Config, data: Path | None = None) -> Iterator[Agent]:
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
        checks.check_components(config)
        agent = Agent(config, run.seed, None if data else run.fold)
        try:
            agent.policy.load_state_dict(Trainer.get_policy_state_dict(run.best))
        except FileNotFoundError:
            raise InputError(f"{run.best} is missing. Put back a copy, or train with --overwrite.") from None
        except (checkpoint_files.DamagedCheckpointError, checkpoint_files.UntrustedCheckpointError) as error:
            raise InputError(str(error)) from None
        agent.policy.eval()
        yield agent


def build(component: Config, **given: object) -> Any:
    """The object that a class, a module_path and kwargs describe, with the `given` arguments added."""
    return init_instance_by_config({**component, "kwargs": {**component.get("kwargs", {}), **given}})


@contextlib.contextmanager
def naming_baseline_in_errors(name: str) -> Iterator[None]:
    """Turn any error of the block into an InputError that names the baseline's class."""
    try:
        yield
    except Exception as error:  # A user's own class may fail in any way.
        raise InputError(
            f"baselines: {name} fails. {checks.describe_error(error)}. Mend it, or take it out of the config. "
            "A run that has begun keeps its copy of the code, and can be resumed without that baseline."
        ) from error


@contextlib.contextmanager
def same_random_state() -> Iterator[None]:
    """What the block draws does not move the global generators."""
    before = random_state.capture()
    try:
        yield
    finally:
        random_state.restore(before)


@contextlib.contextmanager
def torch_threads(count: int | None) -> Iterator[None]:
    """In the block, torch uses this many threads, or with None as many as before.

    They wait for one another after each small operation, which is very slow when a core is busy.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
