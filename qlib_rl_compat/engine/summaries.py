"""An evaluation that runs whole books, for writers that keep no more of an order than the means of its logs."""

from __future__ import annotations

import heapq
from collections import defaultdict
from typing import TYPE_CHECKING, Iterable, Iterator, NamedTuple, Sequence

import numpy as np
from qlib.rl.utils import LogWriter

from qlib_rl_compat.engine import logs, rollout
from qlib_rl_compat.engine.book import Book
from qlib_rl_compat.engine.parts import Parts
from qlib_rl_compat.engine.states import States
from qlib_rl_compat.envs.array_vector_env import actions_of
from qlib_rl_compat.provenance import is_library_code, runs_library_code_only

if TYPE_CHECKING:
    from tianshou.policy import BasePolicy

_OF_A_STEP = ("on_env_reset", "on_env_step", "log_step")


class Summary(NamedTuple):
    """The steps, logs and rewards of each order of a book, once all have ended."""

    steps: np.ndarray
    of_ended: logs.Columns
    of_reward: dict[str, np.ndarray]
    """Each name's mean over an order's steps."""
    paid: np.ndarray

    def episodes(self) -> Iterator[tuple[int, logs.Log]]:
        """Each order's length and one log, whose names are in the order in which a writer would first have met them."""
        of_first_step = dict.fromkeys([*self.of_reward, "reward"], (logs.PERIODIC, 0.0))
        columns = logs.of_last_step(self.of_ended, self.of_reward, self.steps, self.paid)
        for steps, log in zip(self.steps.tolist(), logs.by_row(columns)):
            yield steps, log if steps == 1 else {**of_first_step, **log}


def suffice_for(writer: LogWriter) -> bool:
    """Whether the writer is known not to look at single steps."""
    inherits = all(getattr(type(writer), name) is getattr(LogWriter, name) for name in _OF_A_STEP)
    return inherits and runs_library_code_only(writer) and is_library_code(getattr(writer, "callback", None))


def summarise(book: Book, policy: BasePolicy, parts: Parts) -> Summary:
    """Run the book's orders to their ends."""
    everyone = np.arange(len(book.orders))
    paid = np.zeros(len(everyone))
    sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(everyone)))
    counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(everyone)))

    def decide(states: States) -> np.ndarray:
        return parts.amounts(book, states.rows, actions_of(policy, parts.observe(book, states.rows)))

    def pay(rows: np.ndarray) -> None:
        rewards, logged = parts.pay(book, rows)
        paid[rows] += rewards
        for name, values in logged.items():
            sums[name][rows] += values
            counts[name][rows] += 1

    rollout.run(book, decide, pay)
    parts.observe(book, everyone)  # Qlib checks an order's last observation too
    if not all(count.all() for count in counts.values()):
        raise ValueError("The reward logs a name for some orders only, which one table cannot hold.")
    return Summary(book.steps, logs.of_ended(book, everyone), {name: sums[name] / counts[name] for name in sums}, paid)


def tell(writers: Sequence[LogWriter], summaries: Iterable[Summary], environments: int) -> None:
    """The writers hear of the orders in the order in which this many environments would have ended them."""
    under_way: list[tuple[int, int, int, logs.Log]] = []
    for summary in summaries:
        for steps, log in summary.episodes():
            now, slot = (0, len(under_way)) if len(under_way) < environments else _end_next(writers, under_way)
            heapq.heappush(under_way, (now + steps, slot, steps, log))
    while under_way:
        _end_next(writers, under_way)


def _end_next(writers: Sequence[LogWriter], under_way: list[tuple[int, int, int, logs.Log]]) -> tuple[int, int]:
    now, slot, steps, log = heapq.heappop(under_way)
    for writer in writers:
        writer.on_env_reset(slot, None)
        writer.global_step += steps - 1
        writer.step_count += steps - 1
        writer.episode_lengths[slot] = steps - 1
        writer.on_env_step(slot, None, log["reward"][1], True, {"log": log})
    return now, slot
