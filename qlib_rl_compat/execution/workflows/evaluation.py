"""A policy and TWAP on the same test orders, in the same simulator."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from qlib.backtest.decision import Order
from qlib.rl.order_execution import SingleAssetOrderExecutionSimple as Simulator
from qlib.rl.trainer import backtest

from qlib_rl_compat.execution.market.clock import hours_text
from qlib_rl_compat.execution.workflows.agent import Agent

ORDERS_AT_ONCE = 512
CONCURRENCY = 32
# Examples are picked by rank, so that they cannot flatter the policy.
EXAMPLES = {"Worst": 0.0, **{f"{rank}th percentile": rank / 100 for rank in (20, 40, 60, 80)}, "Best": 1.0}


def evaluate(agent: Agent, clock_shift: int) -> tuple[pd.DataFrame, list[dict[str, Any]]]:
    """A row for each order, and the examples that a report draws. Times are on the real clock."""
    orders = agent.orders("test")
    rows = []
    for first in range(0, len(orders), ORDERS_AT_ONCE):
        batch = [orders[i] for i in range(first, min(first + ORDERS_AT_ONCE, len(orders)))]
        rows += [{**_row(*pair), **_window(pair[0], agent.bar_size, clock_shift)} for pair in _run_both(agent, batch)]
    table = pd.DataFrame(rows)
    ranking = np.argsort((table["pa"] - table["twap_pa"]).to_numpy(), kind="stable")
    labels = {int(ranking[round(rank * (len(ranking) - 1))]): label for label, rank in EXAMPLES.items()}
    pairs = _run_both(agent, [orders[i] for i in labels])
    return table, [
        {"label": label, **_row(*pair), **_schedules(*pair, clock_shift)} for label, pair in zip(labels.values(), pairs)
    ]


def _run_both(agent: Agent, orders: list[Order]) -> list[tuple[Simulator, Simulator]]:
    return list(zip(_run_policy(agent, orders), (_run_twap(agent.simulator(order)) for order in orders)))


def _run_policy(agent: Agent, orders: list[Order]) -> list[Simulator]:
    """The finished simulator of each order. They stay in this process, where their histories can be read."""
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
    return [simulators[position] for position in range(len(orders))]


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


def _row(by_policy: Simulator, by_twap: Simulator) -> dict[str, Any]:
    order = by_policy.order
    return {
        "date": str(order.start_time.date()),
        "symbol": order.stock_id,
        "direction": order.direction.name.lower(),
        "amount": float(order.amount),
        **{name: float(by_policy.metrics[name]) for name in ("pa", "ffr")},
        **{f"twap_{name}": float(by_twap.metrics[name]) for name in ("pa", "ffr")},
    }


def _window(simulator: Simulator, bar_size: int, clock_shift: int) -> dict[str, str]:
    bars = simulator.ticks_for_order
    first, last = (time.hour * 60 + time.minute - clock_shift for time in (bars[0], bars[-1]))
    return dict(zip(("start", "end"), hours_text([(first, last + bar_size)]).split("-")))


def _schedules(by_policy: Simulator, by_twap: Simulator, clock_shift: int) -> dict[str, Any]:
    bars = by_policy.ticks_for_order

    def shares(simulator: Simulator) -> list[float]:
        dealt = simulator.history_exec["deal_amount"].to_numpy(dtype=float) / simulator.order.amount
        return list(map(float, np.pad(dealt, (0, len(bars) - len(dealt))).round(6)))

    return {
        "times": list((bars - pd.Timedelta(minutes=clock_shift)).strftime("%H:%M")),
        "prices": [float(f"{price:.7g}") for price in by_policy.backtest_data.get_deal_price().loc[bars]],
        "policy": shares(by_policy),
        "twap": shares(by_twap),
    }
