"""A policy and the baselines on the same orders, under the same costs and limits."""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple

import numpy as np
import pandas as pd
from qlib.backtest.decision import Order

from qlib_rl_compat.engine import baselines
from qlib_rl_compat.engine.book import Book
from qlib_rl_compat.engine.engine import Engine
from qlib_rl_compat.engine.executions import Executions
from qlib_rl_compat.engine.parts import Parts, UnsupportedPartError
from qlib_rl_compat.engine.rollout import run_policy, run_schedule
from qlib_rl_compat.engine.stored_days import DAY
from qlib_rl_compat.execution.market.clock import hours_text
from qlib_rl_compat.execution.project.folds import SPLITS
from qlib_rl_compat.execution.workflows import simulated
from qlib_rl_compat.execution.workflows.agent import Agent, same_random_state
from qlib_rl_compat.execution.workflows.order_lists import OrderList

ORDERS_AT_ONCE = 512
# Examples are picked by rank, so that they cannot flatter the policy.
EXAMPLES = {"Worst": 0.0, **{f"{rank}th percentile": rank / 100 for rank in (20, 40, 60, 80)}, "Best": 1.0}


class Scores(NamedTuple):
    """A row for each order of two splits, and what is added to a run's result.json."""

    test: pd.DataFrame
    valid: pd.DataFrame
    record: dict[str, Any]


def score(agent: Agent, clock_shift: int) -> Scores:
    """The policy's average schedule is taken from the validation days."""
    orders, mean = {split: agent.orders(split) for split in SPLITS}, baselines.MeanPaces(agent.bars_per_step)
    with same_random_state():
        for batch in _batches(orders["valid"]):
            mean.add(_by_policy(agent, batch))
        valid = order_table(agent, orders["valid"], mean.paces(), clock_shift)
    test = order_table(agent, orders["test"], mean.paces(), clock_shift)
    record = {
        "examples": examples(agent, orders["test"], test, clock_shift),
        "static": mean.paces(),
        "splits": {split: each.period() for split, each in orders.items()},
    }
    return Scores(test, valid, record)


def order_table(agent: Agent, orders: OrderList, paces: baselines.Paces, clock_shift: int) -> pd.DataFrame:
    """A row for each order. Times are on the real clock."""
    tables = []
    for batch in _batches(orders):
        done, others = _by_policy(agent, batch), _by_baselines(agent, batch, paces)
        columns: dict[str, object] = {**_figures(batch, done, others), **_windows(done, agent.bar_size, clock_shift)}
        columns.update(done.participation())
        steps = done.by_step(agent.bars_per_step)
        if "static" in others:
            columns["moved"] = np.abs(steps - others["static"].by_step(agent.bars_per_step)).sum(axis=1) / 2
        columns.update({f"step_{number}": shares for number, shares in enumerate(steps.round(6).T, 1)})
        tables.append(pd.DataFrame(columns))
    table = pd.concat(tables, ignore_index=True)
    # A short day has fewer steps, and a baseline counts only if it ran on all orders.
    return table.fillna(dict.fromkeys(table.filter(regex="^step_"), 0.0)).dropna(axis=1)


def examples(agent: Agent, orders: OrderList, table: pd.DataFrame, clock_shift: int) -> list[dict[str, Any]]:
    """The orders of an `order_table` that a report draws, bar by bar."""
    ranking = np.argsort((table["net_pa"] - table["twap_net_pa"]).to_numpy(), kind="stable")
    labels = {int(ranking[round(rank * (len(ranking) - 1))]): label for label, rank in EXAMPLES.items()}
    chosen = [orders[i] for i in labels]
    done, twap = _by_policy(agent, chosen), _by_baselines(agent, chosen, None)["twap"]
    found = pd.DataFrame({"label": list(labels.values()), **_figures(chosen, done, {"twap": twap})}).to_dict("records")
    for row, (example, bars) in enumerate(zip(found, map(slice, done.first, done.stop))):
        times = pd.DatetimeIndex(done.times[row, bars].astype("M8[ns]")) - pd.Timedelta(clock_shift, "min")
        example["times"] = list(times.strftime("%H:%M"))
        example["prices"] = [float(f"{price:.7g}") for price in done.price[row, bars]]
        example["policy"], example["twap"] = (each.shares[row, bars].round(6).tolist() for each in (done, twap))
    return list(found)


def _batches(orders: OrderList) -> Iterator[list[Order]]:
    for first in range(0, len(orders), ORDERS_AT_ONCE):
        yield [orders[i] for i in range(first, min(first + ORDERS_AT_ONCE, len(orders)))]


def _by_policy(agent: Agent, orders: list[Order]) -> Executions:
    if not agent.is_batched:
        return simulated.by_policy(agent, orders)
    parts = Parts(agent.parts["state_interpreter"], agent.parts["action_interpreter"])
    return Executions.of(run_policy(Engine(agent.simulator, parts.state).book(orders), agent.policy, parts))


def _by_baselines(agent: Agent, orders: list[Order], paces: baselines.Paces | None) -> dict[str, Executions]:
    """Only TWAP without `paces`, or if the engine cannot stand for this simulator or read its data."""
    try:
        engine = Engine(agent.simulator)
        loaded = engine.book(orders).orders
    except UnsupportedPartError:
        return {"twap": simulated.by_twap(agent, orders)}
    width = loaded.price.shape[1]
    schedules: dict[str, dict[str, np.ndarray]] = {"twap": {}}
    if paces is not None:
        stocks = {name: engine.quotes.stock(name) for name in set(loaded.symbol)}
        days = zip(loaded.symbol, loaded.times[:, 0] // DAY)
        schedules["vwap"] = {"weights": np.array([stocks[name].usual_volume(day, width) for name, day in days])}
        schedules["almgren_chriss"] = {"weights": baselines.almgren_chriss(loaded.first, loaded.stop, width)}
        schedules["static"] = {"paces": baselines.static(paces, loaded.buying, width)}
    return {name: Executions.of(run_schedule(Book(loaded, engine.rules), **each)) for name, each in schedules.items()}


def _figures(orders: list[Order], done: Executions, others: dict[str, Executions]) -> dict[str, object]:
    return {
        "date": [str(order.start_time.date()) for order in orders],
        "symbol": [order.stock_id for order in orders],
        "direction": np.where(done.buying, "buy", "sell"),
        "amount": done.amount,
        **done.figures(),
        **{f"{name}_{figure}": values for name, each in others.items() for figure, values in each.figures().items()},
    }


def _windows(done: Executions, bar_size: int, clock_shift: int) -> dict[str, list[str]]:
    rows = np.arange(len(done.first))
    first, last = (done.times[rows, bar] % DAY // (60 * 10**9) - clock_shift for bar in (done.first, done.stop - 1))
    hours = [hours_text([session]).split("-") for session in zip(first.tolist(), (last + bar_size).tolist())]
    return {"start": [start for start, _ in hours], "end": [end for _, end in hours]}
