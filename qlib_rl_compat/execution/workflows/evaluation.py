"""A policy and TWAP on the same test orders, under the same costs and limits."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from qlib.backtest.decision import Order
from qlib.rl.order_execution import SingleAssetOrderExecutionSimple as Simulator
from qlib.rl.trainer import backtest

from qlib_rl_compat.execution.engine.book import Book
from qlib_rl_compat.execution.engine.parts import Parts
from qlib_rl_compat.execution.engine.rollout import run_policy, run_schedule
from qlib_rl_compat.execution.market.clock import hours_text
from qlib_rl_compat.execution.simulation.engine import Engine
from qlib_rl_compat.execution.workflows.agent import Agent

ORDERS_AT_ONCE = 512
CONCURRENCY = 32
# Examples are picked by rank, so that they cannot flatter the policy.
EXAMPLES = {"Worst": 0.0, **{f"{rank}th percentile": rank / 100 for rank in (20, 40, 60, 80)}, "Best": 1.0}


class Execution(NamedTuple):
    """How one order went. The arrays cover the bars of its window."""

    metrics: dict[str, Any]
    times: pd.DatetimeIndex
    prices: np.ndarray
    dealt: np.ndarray


def evaluate(agent: Agent, clock_shift: int) -> tuple[pd.DataFrame, list[dict[str, Any]]]:
    """A row for each order, and the examples that a report draws. Times are on the real clock."""
    orders, run_both = agent.orders("test"), _on_engine if agent.is_batched else _on_simulators
    measures = ("pa", "ffr", "cost_bp", "net_pa") if agent.has_costs else ("pa", "ffr")
    rows = []
    for first in range(0, len(orders), ORDERS_AT_ONCE):
        batch = [orders[i] for i in range(first, min(first + ORDERS_AT_ONCE, len(orders)))]
        for order, *pair in zip(batch, *run_both(agent, batch)):
            rows.append({**_row(order, pair, measures), **_window(pair[0].times, agent.bar_size, clock_shift)})
    table = pd.DataFrame(rows)
    ranking = np.argsort((table["pa"] - table["twap_pa"]).to_numpy(), kind="stable")
    labels = {int(ranking[round(rank * (len(ranking) - 1))]): label for label, rank in EXAMPLES.items()}
    chosen = [orders[i] for i in labels]
    return table, [
        {"label": label, **_row(order, pair, measures), **_schedules(order, pair, clock_shift)}
        for label, order, *pair in zip(labels.values(), chosen, *run_both(agent, chosen))
    ]


def _on_engine(agent: Agent, orders: list[Order]) -> list[list[Execution]]:
    parts = Parts(agent.parts["state_interpreter"], agent.parts["action_interpreter"])
    by_policy = run_policy(Engine(agent.simulator, parts.state).book(orders), agent.policy, parts)
    return [_from_book(by_policy), _from_book(run_schedule(Engine(agent.simulator).book(orders)))]


def _from_book(book: Book) -> list[Execution]:
    orders, metrics = book.orders, book.metrics(np.arange(len(book.orders)))
    return [
        Execution(
            {name: values[row] for name, values in metrics.items()},
            pd.DatetimeIndex(orders.times[row, bars].astype("M8[ns]")),
            orders.price[row, bars],
            book.dealt[row, bars],
        )
        for row, bars in enumerate(map(slice, orders.first, orders.stop))
    ]


def _on_simulators(agent: Agent, orders: list[Order]) -> list[list[Execution]]:
    """In this process, where the simulators' histories can be read."""
    simulators = {}

    def start(position: int) -> Simulator:
        simulators[position] = agent.simulator(orders[position])
        return simulators[position]

    backtest(
        simulator_fn=start,
        initial_states=list(range(len(orders))),
        logger=[],
        finite_env_type="dummy",
        concurrency=min(CONCURRENCY, len(orders)),
        **agent.parts,
    )
    by_policy = [simulators[position] for position in range(len(orders))]
    by_twap = [_run_twap(agent.simulator(order)) for order in orders]
    # Building a history is slow, and only the few examples need theirs.
    return [[_from_simulator(each, len(orders) <= len(EXAMPLES)) for each in side] for side in (by_policy, by_twap)]


def _run_twap(simulator: Simulator) -> Simulator:
    """Spread what is left evenly over the bars that are left."""
    bars = simulator.ticks_for_order
    while not simulator.done():
        left = len(bars) - bars.get_loc(simulator.cur_time)
        in_step = (
            simulator.ticks_per_step - simulator.ticks_index.get_loc(simulator.cur_time) % simulator.ticks_per_step
        )
        simulator.step(simulator.position * min(in_step / left, 1.0))
    return simulator


def _from_simulator(simulator: Simulator, with_bars: bool) -> Execution:
    bars = simulator.ticks_for_order
    if not with_bars:
        return Execution(simulator.metrics, bars, np.empty(0), np.empty(0))
    prices, dealt = simulator.backtest_data.get_deal_price().loc[bars], simulator.history_exec["deal_amount"]
    return Execution(
        simulator.metrics, bars, prices.to_numpy(), np.pad(dealt.to_numpy(float), (0, len(bars) - len(dealt)))
    )


def _row(order: Order, pair: list[Execution], measures: tuple[str, ...]) -> dict[str, Any]:
    return {
        "date": str(order.start_time.date()),
        "symbol": order.stock_id,
        "direction": order.direction.name.lower(),
        "amount": float(order.amount),
        **{prefix + name: float(side.metrics[name]) for prefix, side in zip(("", "twap_"), pair) for name in measures},
    }


def _window(bars: pd.DatetimeIndex, bar_size: int, clock_shift: int) -> dict[str, str]:
    first, last = (time.hour * 60 + time.minute - clock_shift for time in (bars[0], bars[-1]))
    return dict(zip(("start", "end"), hours_text([(first, last + bar_size)]).split("-")))


def _schedules(order: Order, pair: list[Execution], clock_shift: int) -> dict[str, Any]:
    return {
        "times": list((pair[0].times - pd.Timedelta(clock_shift, "min")).strftime("%H:%M")),
        "prices": [float(f"{price:.7g}") for price in pair[0].prices],
        **{name: (side.dealt / order.amount).round(6).tolist() for name, side in zip(("policy", "twap"), pair)},
    }
