"""Executions on Qlib's simulators, one order at a time, for what the engine does not cover."""

from __future__ import annotations

import numpy as np
from qlib.backtest.decision import Order, OrderDir
from qlib.rl.order_execution import SingleAssetOrderExecutionSimple as Simulator
from qlib.rl.trainer import backtest

from qlib_rl_compat.engine.executions import MEASURES, Executions
from qlib_rl_compat.execution.workflows.agent import Agent

CONCURRENCY = 32


def by_policy(agent: Agent, orders: list[Order]) -> Executions:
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
    return _executions([simulators[position] for position in range(len(orders))])


def by_twap(agent: Agent, orders: list[Order]) -> Executions:
    """Spread what is left evenly over the bars that are left."""
    simulators = [agent.simulator(order) for order in orders]
    for simulator in simulators:
        bars, size = simulator.ticks_for_order, simulator.ticks_per_step
        while not simulator.done():
            left = len(bars) - bars.get_loc(simulator.cur_time)
            in_step = size - simulator.ticks_index.get_loc(simulator.cur_time) % size
            simulator.step(simulator.position * min(in_step / left, 1.0))
    return _executions(simulators)


def _executions(simulators: list[Simulator]) -> Executions:
    shape = len(simulators), max(len(each.ticks_index) for each in simulators)
    first = np.array([each.ticks_index.get_loc(each.ticks_for_order[0]) for each in simulators])
    stop = first + np.array([len(each.ticks_for_order) for each in simulators])
    times, (price, volume, dealt) = np.zeros(shape, np.int64), np.zeros((3, *shape))
    size = simulators[0].ticks_per_step
    asked = np.zeros((shape[0], -(-shape[1] // size)))
    for row, each in enumerate(simulators):
        asked[row, first[row] // size :][: len(each.history_steps)] = each.history_steps["amount"]
        day, fills = slice(len(each.ticks_index)), each.history_exec["deal_amount"].to_numpy(float)
        times[row, day] = each.ticks_index.to_numpy().astype("M8[ns]").view(np.int64)
        price[row, day], volume[row, day] = each.backtest_data.get_deal_price(), each.backtest_data.get_volume()
        dealt[row, first[row] : first[row] + len(fills)] = fills
    free = [{"cost_bp": 0, "net_pa": each.metrics["pa"] * each.metrics["ffr"], **each.metrics} for each in simulators]
    metrics = {name: np.array([float(each[name]) for each in free]) for name in MEASURES}
    buying = np.array([each.order.direction == OrderDir.BUY for each in simulators])
    amount = np.array([each.order.amount for each in simulators], float)
    return Executions(metrics, buying, amount, first, stop, times, price, volume, dealt, asked)
