"""A policy and TWAP on the same test orders, in the same simulator."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from qlib.rl.trainer import backtest

from qlib_rl_compat.execution.project.agent import Agent

ORDERS_AT_ONCE = 512
CONCURRENCY = 32
# Examples are picked by rank, so that they cannot flatter the policy.
EXAMPLES = {
    "Worst": 0.0,
    "Lower quartile": 0.25,
    "Median": 0.5,
    "Upper quartile": 0.75,
    "Ninth decile": 0.9,
    "Best": 1.0,
}


def evaluate(agent: Agent) -> tuple[pd.DataFrame, dict[str, Any]]:
    """A row for each order, and the schedules that a report draws."""
    orders = agent.orders("test")
    rows, traded = [], []
    for first in range(0, len(orders), ORDERS_AT_ONCE):
        batch = [orders[i] for i in range(first, min(first + ORDERS_AT_ONCE, len(orders)))]
        for order, by_policy in zip(batch, _run_policy(agent, batch)):
            by_twap = _run_twap(agent.simulator(order))
            rows.append(
                {
                    "date": str(order.start_time.date()),
                    "symbol": order.stock_id,
                    "direction": order.direction.name.lower(),
                    "amount": float(order.amount),
                    "pa": float(by_policy.metrics["pa"]),
                    "ffr": float(by_policy.metrics["ffr"]),
                    "twap_pa": float(by_twap.metrics["pa"]),
                    "twap_ffr": float(by_twap.metrics["ffr"]),
                }
            )
            traded.append(_shares(by_policy))
    table = pd.DataFrame(rows)
    ranking = np.argsort((table["pa"] - table["twap_pa"]).to_numpy(), kind="stable")
    picked = {int(ranking[round(rank * (len(ranking) - 1))]): label for label, rank in EXAMPLES.items()}
    examples = [{"label": label, **rows[i], **_example(agent, orders[i], traded[i])} for i, label in picked.items()]
    return table, {"examples": examples}


def _run_policy(agent: Agent, orders: list[Any]) -> list[Any]:
    """The finished simulator of each order. They stay in this process, where their histories can be read."""
    simulators = {}

    def start(position: int) -> Any:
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
    return [simulators[position] for position in range(len(orders))]


def _run_twap(simulator: Any) -> Any:
    """Spread what is left evenly over the bars that are left."""
    bars = simulator.ticks_for_order
    while not simulator.done():
        left = len(bars) - bars.get_loc(simulator.cur_time)
        in_step = (
            simulator.ticks_per_step - simulator.ticks_index.get_loc(simulator.cur_time) % simulator.ticks_per_step
        )
        simulator.step(simulator.position * min(in_step / left, 1.0))
    return simulator


def _shares(simulator: Any) -> Any:
    """The share of the order traded in each of its bars."""
    dealt = simulator.history_exec["deal_amount"].to_numpy(dtype=float) / simulator.order.amount
    return np.pad(dealt, (0, len(simulator.ticks_for_order) - len(dealt)))


def _example(agent: Agent, order: Any, shares: Any) -> dict[str, Any]:
    simulator = _run_twap(agent.simulator(order))
    bars = simulator.ticks_for_order
    return {
        "times": list(bars.strftime("%H:%M")),
        "prices": [float(f"{price:.7g}") for price in simulator.backtest_data.get_deal_price().loc[bars]],
        "policy": shares.round(6).tolist(),
        "twap": _shares(simulator).round(6).tolist(),
    }
