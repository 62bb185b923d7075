"""What Qlib's environment and simulator tell the log writers about a step."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from typing import TYPE_CHECKING, Any, Callable, ContextManager, Dict, Iterable, Iterator, NamedTuple, Sequence

import numpy as np
import pandas as pd
from qlib.backtest.decision import OrderDir
from qlib.rl.utils import LogWriter
from qlib.rl.utils.log import LogLevel
from tianshou.data import Batch

from qlib_rl_compat.engine.loader import OrderLoader
from qlib_rl_compat.engine.parts.runner import PartRunner
from qlib_rl_compat.engine.simulation import rollout, simulator
from qlib_rl_compat.engine.simulation.batch import OrderBatch
from qlib_rl_compat.engine.simulation.rollout import States
from qlib_rl_compat.envs import stacking
from qlib_rl_compat.envs.array_env import ArrayEnv, ArrayStep
from qlib_rl_compat.envs.array_env import Log as Log
from qlib_rl_compat.envs.array_vector_env import actions_of
from qlib_rl_compat.provenance import is_library_code, runs_library_code_only
from qlib_rl_compat.training.episode_minibatches import sharing_passes

if TYPE_CHECKING:
    from qlib.backtest import Order
    from tianshou.policy import BasePolicy

    from qlib_rl_compat.envs.workers.worker_group import WorkerGroup

Columns = Dict[str, Any]
"""Each name's array or index, with a value for each row."""
DEBUG, PERIODIC = int(LogLevel.DEBUG), int(LogLevel.PERIODIC)
_DIRECTIONS = stacking.object_array([OrderDir.SELL, OrderDir.BUY])


def final_metrics(batch: OrderBatch, rows: np.ndarray) -> Columns:
    """What the simulator logs when an order ends."""
    orders = batch.orders
    return {
        "stock_id": orders.symbol[rows],
        "datetime": pd.DatetimeIndex(orders.times[rows, 0].astype("M8[ns]")),
        "direction": _DIRECTIONS[orders.buying[rows].astype(int)],
        **batch.metrics(rows),
    }


def of_last_step(ended: Columns, of_reward: Columns, steps: np.ndarray, paid: np.ndarray) -> Columns:
    """In Qlib's order."""
    return {**ended, **of_reward, "steps_per_episode": steps.astype(float), "reward": paid}


def by_row(columns: Columns) -> Iterator[Log]:
    """A log for each row."""
    entries = (zip(itertools.repeat(PERIODIC), values.tolist()) for values in columns.values())
    return (dict(zip(columns, row)) for row in zip(*entries))


def logs_of_step(batch: OrderBatch, rows: np.ndarray, paid: np.ndarray, of_reward: Columns) -> list[Log]:
    """For the step that these rows have just taken."""
    logs = list(by_row({**of_reward, "reward": paid}))
    (last,) = np.nonzero(batch.done(rows))
    if len(last):
        of_theirs = {name: values[last] for name, values in of_reward.items()}
        columns = of_last_step(final_metrics(batch, rows[last]), of_theirs, batch.steps[rows[last]], paid[last])
        for position, log in zip(last.tolist(), by_row(columns)):
            logs[position] = log
    return logs


def add_details(
    logs: list[Log], batch: OrderBatch, rows: np.ndarray, observations: object, actions: np.ndarray
) -> None:
    """What only a writer at the DEBUG level gets: each observation and action, and an ended order's two tables."""
    for log, row, observation, action in zip(logs, rows, stacking.unstack(observations), stacking.unstack(actions)):
        if batch.done(row):
            (state,) = simulator.saoe_states(batch, np.array([row]), [simulator.StateCache(batch, row)])
            log.update(history_steps=(DEBUG, state.history_steps), history_exec=(DEBUG, state.history_exec))
        log.update(obs=(DEBUG, observation), policy_act=(DEBUG, action))


_OF_A_STEP = ("on_env_reset", "on_env_step", "log_step")


class Summary(NamedTuple):
    """The steps, logs and rewards of each order of a book, once all have ended."""

    steps: np.ndarray
    of_ended: Columns
    of_reward: dict[str, np.ndarray]
    """Each name's mean over an order's steps."""
    paid: np.ndarray

    def episodes(self) -> Iterator[tuple[int, Log]]:
        """Each order's length and one log, whose names are in the order in which a writer would first have met them."""
        of_first_step = dict.fromkeys([*self.of_reward, "reward"], (PERIODIC, 0.0))
        columns = of_last_step(self.of_ended, self.of_reward, self.steps, self.paid)
        for steps, log in zip(self.steps.tolist(), by_row(columns)):
            yield steps, log if steps == 1 else {**of_first_step, **log}


def suffice_for(writer: LogWriter) -> bool:
    """Whether the writer is known not to look at single steps."""
    inherits = all(getattr(type(writer), name) is getattr(LogWriter, name) for name in _OF_A_STEP)
    return inherits and runs_library_code_only(writer) and is_library_code(getattr(writer, "callback", None))


def summarise(batch: OrderBatch, policy: BasePolicy, parts: PartRunner) -> Summary:
    """Run the book's orders to their ends."""
    everyone = np.arange(len(batch.orders))
    paid = np.zeros(len(everyone))
    sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(everyone)))
    counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(everyone)))

    def decide(states: States) -> np.ndarray:
        return parts.amounts(batch, states.rows, actions_of(policy, parts.observe(batch, states.rows)))

    def pay(rows: np.ndarray) -> None:
        rewards, logged = parts.pay(batch, rows)
        paid[rows] += rewards
        for name, values in logged.items():
            sums[name][rows] += values
            counts[name][rows] += 1

    rollout.run(batch, decide, pay)
    parts.observe(batch, everyone)  # Qlib checks an order's last observation too
    if not all(count.all() for count in counts.values()):
        raise ValueError("The reward logs a name for some orders only, which one table cannot hold.")
    return Summary(
        batch.steps, final_metrics(batch, everyone), {name: sums[name] / counts[name] for name in sums}, paid
    )


def tell(writers: Sequence[LogWriter], summaries: Iterable[Summary], environments: int) -> None:
    """The writers hear of the orders in the order in which this many environments would have ended them."""
    under_way: list[tuple[int, int, int, Log]] = []
    for summary in summaries:
        for steps, log in summary.episodes():
            now, slot = (0, len(under_way)) if len(under_way) < environments else _end_next(writers, under_way)
            heapq.heappush(under_way, (now + steps, slot, steps, log))
    while under_way:
        _end_next(writers, under_way)


def _end_next(writers: Sequence[LogWriter], under_way: list[tuple[int, int, int, Log]]) -> tuple[int, int]:
    now, slot, steps, log = heapq.heappop(under_way)
    for writer in writers:
        writer.on_env_reset(slot, None)
        writer.global_step += steps - 1
        writer.step_count += steps - 1
        writer.episode_lengths[slot] = steps - 1
        writer.on_env_step(slot, None, log["reward"][1], True, {"log": log})
    return now, slot


class OrderEnv(ArrayEnv):
    """Steps orders with the results of Qlib's simple simulator.

    Args:
        engine: Loads the orders' bars.
        parts: The interpreters and the reward.
        loglevel: The lowest level that a writer wants.
    """

    def __init__(self, engine: OrderLoader, parts: PartRunner, loglevel: int) -> None:
        self.observation_space, self.action_space = parts.state.observation_space, parts.action.action_space
        self.read: Callable[[Any], Order] = lambda order: order
        """Makes an order of an initial state."""
        self.is_finite = False
        """Whether the initial states are known to end, and to run no code of a user's."""
        self._engine, self._parts, self._loglevel = engine, parts, loglevel
        self._batch: OrderBatch | None = None

    def during_stage(self) -> ContextManager[None]:
        return sharing_passes()

    def reset(self, rows: np.ndarray, initial_states: list[Any]) -> Batch | np.ndarray:
        return self._begin(rows, self._orders(initial_states))

    def _orders(self, initial_states: list[Any]) -> list[Order]:
        return [self.read(state) for state in initial_states]

    def _begin(self, rows: np.ndarray, orders: list[Order]) -> Batch | np.ndarray:
        new = self._engine.load(orders)
        if self._batch is None and np.array_equal(rows, np.arange(len(rows))):
            self._batch = new
        else:
            self._batch = self._batch or self._engine.load(orders)
            self._batch.put(rows, new)
        return self._observe(self._batch, rows)

    def step(self, rows: np.ndarray, actions: np.ndarray) -> ArrayStep:
        batch, parts = self._batch, self._parts
        assert batch is not None
        batch.step(rows, parts.amounts(batch, rows, actions))
        paid, of_reward = parts.pay(batch, rows)
        observations = self._observe(batch, rows)
        is_periodic = self._loglevel <= PERIODIC
        step_logs = logs_of_step(batch, rows, paid, of_reward) if is_periodic else [{} for _ in rows]
        for log, own in zip(step_logs, parts.own_logs(rows)):
            log.update(own)
        if self._loglevel <= DEBUG:
            add_details(step_logs, batch, rows, observations, actions)
        return ArrayStep(observations, paid, batch.done(rows), step_logs)

    def _observe(self, batch: OrderBatch, rows: np.ndarray) -> Batch | np.ndarray:
        observations = self._parts.observe(batch, rows)
        return observations if isinstance(observations, (Batch, np.ndarray)) else Batch(observations)

    def evaluate_at_once(self, group: WorkerGroup, policy: BasePolicy, writers: Sequence[LogWriter]) -> None:
        """Runs the orders in large batches, if the writers keep no more of each than the means of its logs."""
        is_fresh_list = self.is_finite and group.stage != "train" and group.filler is None
        is_plain = self._parts.on_arrays and self._loglevel == PERIODIC
        if group.initial_states is None or not (is_fresh_list and is_plain and all(map(suffice_for, writers))):
            return
        states = list(group.initial_states)
        try:
            batches = self._engine.batches(self._orders(states))
            summarised = [summarise(batch, policy, self._parts) for batch in batches]
        except Exception:  # a fault comes back step by step, after the writers have heard of the orders before it
            group.initial_states = iter(states)
        else:
            tell(writers, summarised, len(group.workers))
