"""The engine as an environment for Qlib's trainer, with the logs that Qlib's own environment would write."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from typing import TYPE_CHECKING, Any, Callable, ContextManager, Dict, Iterable, Iterator, NamedTuple, Sequence

import numpy as np
import pandas as pd
from qlib.backtest.decision import OrderDir
from qlib.rl.utils import LogLevel, LogWriter
from tianshou.data import Batch

from qlib_rl_compat.engine.loader import OrderLoader
from qlib_rl_compat.engine.parts.runner import PartRunner
from qlib_rl_compat.engine.simulation import rollout
from qlib_rl_compat.engine.simulation.batch import OrderBatch
from qlib_rl_compat.engine.simulation.rollout import States
from qlib_rl_compat.engine.simulation.simulator import StateCache, saoe_states
from qlib_rl_compat.envs import stacking
from qlib_rl_compat.envs.array_env import ArrayEnv, ArrayStep, Log
from qlib_rl_compat.envs.array_vector_env import actions_of
from qlib_rl_compat.provenance import is_library_code, runs_library_code_only
from qlib_rl_compat.training.episode_minibatches import sharing_passes

if TYPE_CHECKING:
    from qlib.backtest import Order
    from tianshou.policy import BasePolicy

    from qlib_rl_compat.envs.workers.worker_group import WorkerGroup

_Columns = Dict[str, Any]
"""What several orders log: for each name, an array or an index with a value for each order."""
_DEBUG, _PERIODIC = int(LogLevel.DEBUG), int(LogLevel.PERIODIC)
_DIRECTIONS = stacking.object_array([OrderDir.SELL, OrderDir.BUY])
_STEP_METHODS = ("on_env_reset", "on_env_step", "log_step")
"""The methods through which a ``LogWriter`` can see single steps."""


class OrderEnv(ArrayEnv):
    """Steps orders with the results of Qlib's simple simulator. Each row holds one order.

    Args:
        loader: Loads the orders' bars.
        parts: The interpreters and the reward.
        loglevel: The lowest level that a writer wants.
    """

    def __init__(self, loader: OrderLoader, parts: PartRunner, loglevel: int) -> None:
        self.observation_space = parts.state.observation_space
        self.action_space = parts.action.action_space
        self.read: Callable[[Any], Order] = lambda order: order
        """Turns an initial state, which may be a position in a data set, into an order."""
        self.is_finite = False
        """Whether the initial states are known to end, and to run no code of a user's."""
        self._loader = loader
        self._parts = parts
        self._loglevel = loglevel
        self._batch: OrderBatch | None = None

    def during_stage(self) -> ContextManager[None]:
        return sharing_passes()

    def reset(self, rows: np.ndarray, initial_states: list[Any]) -> Batch | np.ndarray:
        return self._begin(rows, self._orders(initial_states))

    def _orders(self, initial_states: list[Any]) -> list[Order]:
        return [self.read(state) for state in initial_states]

    def _begin(self, rows: np.ndarray, orders: list[Order]) -> Batch | np.ndarray:
        """Put the orders in these rows, and return their first observations."""
        new = self._loader.load(orders)
        if self._batch is None and np.array_equal(rows, np.arange(len(rows))):
            self._batch = new
        else:
            self._batch = self._batch or self._loader.load(orders)
            self._batch.put(rows, new)
        return self._observe(self._batch, rows)

    def step(self, rows: np.ndarray, actions: np.ndarray) -> ArrayStep:
        batch, parts = self._batch, self._parts
        assert batch is not None
        batch.step(rows, parts.amounts(batch, rows, actions))
        rewards, reward_logs = parts.rewards(batch, rows)
        observations = self._observe(batch, rows)
        logs = _step_logs(batch, rows, rewards, reward_logs) if self._loglevel <= _PERIODIC else [{} for _ in rows]
        for log, of_parts in zip(logs, parts.per_order_logs(rows)):
            log.update(of_parts)
        if self._loglevel <= _DEBUG:
            _add_debug_logs(logs, batch, rows, observations, actions)
        return ArrayStep(observations, rewards, batch.done(rows), logs)

    def _observe(self, batch: OrderBatch, rows: np.ndarray) -> Batch | np.ndarray:
        observations = self._parts.observe(batch, rows)
        return observations if isinstance(observations, (Batch, np.ndarray)) else Batch(observations)

    def evaluate_at_once(self, group: WorkerGroup, policy: BasePolicy, writers: Sequence[LogWriter]) -> None:
        """Run the stage's orders in large batches, if the writers keep only the means of each order's logs."""
        is_fresh_list = self.is_finite and group.stage != "train" and group.placeholder is None
        needs_only_means = self._loglevel == _PERIODIC and all(map(_ignores_steps, writers))
        if group.initial_states is None or not (is_fresh_list and needs_only_means and self._parts.on_arrays):
            return
        states = list(group.initial_states)
        try:
            batches = self._loader.batches(self._orders(states))
            summaries = [summarise(batch, policy, self._parts) for batch in batches]
        except Exception:  # a fault comes back step by step, after the writers have heard of the orders before it
            group.initial_states = iter(states)
        else:
            _tell_writers(writers, summaries, len(group.workers))


def _step_logs(batch: OrderBatch, rows: np.ndarray, rewards: np.ndarray, reward_logs: _Columns) -> list[Log]:
    """What Qlib would log for each of these rows, which have just taken a step."""
    logs = list(_by_row({**reward_logs, "reward": rewards}))
    (ended,) = np.nonzero(batch.done(rows))
    if len(ended):
        of_ended = {name: values[ended] for name, values in reward_logs.items()}
        columns = _last_step_columns(batch, rows[ended], rewards[ended], of_ended)
        for index, log in zip(ended.tolist(), _by_row(columns)):
            logs[index] = log
    return logs


def _last_step_columns(batch: OrderBatch, rows: np.ndarray, rewards: np.ndarray, reward_logs: _Columns) -> _Columns:
    """What is logged when an order ends, in Qlib's sequence: by the simulator, the reward and the environment."""
    orders = batch.orders
    return {
        "stock_id": orders.symbol[rows],
        "datetime": pd.DatetimeIndex(orders.times[rows, 0].astype("M8[ns]")),
        "direction": _DIRECTIONS[orders.buying[rows].astype(int)],
        **batch.metrics(rows),
        **reward_logs,
        "steps_per_episode": batch.steps[rows].astype(float),
        "reward": rewards,
    }


def _by_row(columns: _Columns) -> Iterator[Log]:
    """A log for each row of the columns, at the level PERIODIC."""
    entries = (zip(itertools.repeat(_PERIODIC), values.tolist()) for values in columns.values())
    return (dict(zip(columns, row)) for row in zip(*entries))


def _add_debug_logs(
    logs: list[Log], batch: OrderBatch, rows: np.ndarray, observations: object, actions: np.ndarray
) -> None:
    """Add what only a writer at the DEBUG level gets: each observation and action, and an ended order's two tables."""
    for log, row, observation, action in zip(logs, rows, stacking.unstack(observations), stacking.unstack(actions)):
        if batch.done(row):
            (state,) = saoe_states(batch, np.array([row]), [StateCache(batch, row)])
            log.update(history_steps=(_DEBUG, state.history_steps), history_exec=(_DEBUG, state.history_exec))
        log.update(obs=(_DEBUG, observation), policy_act=(_DEBUG, action))


def _ignores_steps(writer: LogWriter) -> bool:
    """Whether the writer is known not to look at single steps."""
    inherits = all(getattr(type(writer), name) is getattr(LogWriter, name) for name in _STEP_METHODS)
    return inherits and runs_library_code_only(writer) and is_library_code(getattr(writer, "callback", None))


class EpisodeSummaries(NamedTuple):
    """What the writers keep of each order of a batch that has ended."""

    steps: np.ndarray
    columns: _Columns
    """The logs of each order's last step, but with the sum of its rewards and the means of what its reward logged."""
    reward_names: list[str]
    """The names that the reward logged."""

    def episodes(self) -> Iterator[tuple[int, Log]]:
        """Each order's length and one log, whose names are in the order in which a writer would first have met them."""
        of_first_step = dict.fromkeys([*self.reward_names, "reward"], (_PERIODIC, 0.0))
        for steps, log in zip(self.steps.tolist(), _by_row(self.columns)):
            yield steps, log if steps == 1 else {**of_first_step, **log}


def summarise(batch: OrderBatch, policy: BasePolicy, parts: PartRunner) -> EpisodeSummaries:
    """Run the batch's orders to their ends under the policy, without a log for each step."""
    count = len(batch.orders)
    all_rows = np.arange(count)
    total_rewards = np.zeros(count)
    sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(count))
    times_logged: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(count))

    def decide(states: States) -> np.ndarray:
        actions = actions_of(policy, parts.observe(batch, states.rows))
        return parts.amounts(batch, states.rows, actions)

    def add_rewards(rows: np.ndarray) -> None:
        rewards, logs = parts.rewards(batch, rows)
        total_rewards[rows] += rewards
        for name, values in logs.items():
            sums[name][rows] += values
            times_logged[name][rows] += 1

    rollout.run(batch, decide, add_rewards)
    parts.observe(batch, all_rows)  # Qlib checks an order's last observation too
    if not all(times.all() for times in times_logged.values()):
        raise ValueError("The reward logs a name for some orders only, which one table cannot hold.")
    means = {name: sums[name] / times_logged[name] for name in sums}
    return EpisodeSummaries(batch.steps, _last_step_columns(batch, all_rows, total_rewards, means), list(means))


class _Episode(NamedTuple):
    """An order in one of the environments. Episodes sort by when they end."""

    end: int
    """Counted in steps of the vector env."""
    env_id: int
    steps: int
    log: Log


def _tell_writers(writers: Sequence[LogWriter], summaries: Iterable[EpisodeSummaries], environments: int) -> None:
    """Tell the writers of the orders in the sequence in which this many environments would have ended them."""
    under_way: list[_Episode] = []
    for summary in summaries:
        for steps, log in summary.episodes():
            start, env_id = 0, len(under_way)
            if len(under_way) == environments:
                start, env_id = _end_episode(writers, heapq.heappop(under_way))
            heapq.heappush(under_way, _Episode(start + steps, env_id, steps, log))
    while under_way:
        _end_episode(writers, heapq.heappop(under_way))


def _end_episode(writers: Sequence[LogWriter], episode: _Episode) -> tuple[int, int]:
    """Tell the writers of a whole episode as of one step. Returns when its environment is free, and which that is."""
    end, env_id, steps, log = episode
    for writer in writers:
        writer.on_env_reset(env_id, None)
        # Qlib's LogWriter would have counted these at each of the earlier steps.
        writer.global_step += steps - 1
        writer.step_count += steps - 1
        writer.episode_lengths[env_id] = steps - 1
        writer.on_env_step(env_id, None, log["reward"][1], True, {"log": log})
    return end, env_id
