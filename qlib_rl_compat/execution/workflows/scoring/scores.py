"""A policy and the baselines on the same orders, under the same costs and limits."""

from __future__ import annotations

import contextlib
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qlib_rl_compat.engine.baselines import Baseline, TuningData, Twap, built_in
from qlib_rl_compat.engine.data.days import DAY_NANOSECONDS
from qlib_rl_compat.engine.loader import OrderLoader, sample
from qlib_rl_compat.engine.policy_runner import run_policy
from qlib_rl_compat.engine.simulation import metrics
from qlib_rl_compat.engine.simulation.batch import OrderBatch
from qlib_rl_compat.engine.simulation.rollout import run
from qlib_rl_compat.execution.market.clock import hours_text
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.workflows.scoring.agent import BaseAgent, naming_baseline_in_errors, same_random_state
from qlib_rl_compat.execution.workflows.scoring.order_lists import OrderList

BARS_TO_FIT_ON = 160_000
"""Baselines are fitted on as many training orders, and as many validation orders, as have this many bars."""
# Examples are picked by rank, so that they cannot flatter the policy.
EXAMPLES = {"Worst": 0.0, **{f"{rank}th percentile": rank / 100 for rank in (20, 40, 60, 80)}, "Best": 1.0}
_TAKEN_NAMES = ("net", "baseline", "step", "peak")
"""No baseline may have these names: with a figure's name after it, each would be another column."""


class ScoredOrders(NamedTuple):
    """A row for each order of two splits, and what is added to a run's result.json."""

    test: pd.DataFrame | None
    valid: pd.DataFrame
    record: dict[str, Any]


def score(agent: BaseAgent, clock_shift: int, test: bool = True) -> ScoredOrders:
    """Fit the baselines, and run them and the policy on the validation and test orders.

    Args:
        agent: The policy with its config's simulator and orders.
        clock_shift: The minutes by which the project's stored times are ahead of the real clock, for a night session.
        test: If false, the test orders are not even read.
    """
    splits = ("train", "valid", "test") if test else ("train", "valid")
    orders = {split: agent.orders(split) for split in splits}
    with same_random_state():
        baselines = fit_baselines(agent, orders["train"], orders["valid"])
        valid = score_table(agent, orders["valid"], baselines, clock_shift)
    table = score_table(agent, orders["test"], baselines, clock_shift) if test else None
    record = {
        "objective": agent.loader.settings.objective,
        "arrival": arrival_rule(agent, orders["valid"]),
        "baselines": [each.entry() for each in baselines],
        "examples": [] if table is None else examples(agent, orders["test"], table, clock_shift),
        "splits": {split: each.period() for split, each in orders.items()},
    }
    return ScoredOrders(table, valid, record)


def arrival_rule(agent: BaseAgent, orders: OrderList) -> str:
    """How the arrival price is taken, as result.json names it. Data without opening prices has only closes."""
    return "last close" if np.isnan(agent.loader.load([orders[0]]).orders.opening_price[0]) else "last price"


def _all_baselines(agent: BaseAgent) -> list[Baseline]:
    """The built-in ones and the config's own. Raises InputError for one that cannot have columns in a table."""
    baselines = [*built_in(), *agent.baselines]
    names: list[str] = []
    for each in baselines:
        if not isinstance(each, Baseline):
            raise InputError(
                f"baselines: {type(each).__name__} must be a subclass of qlib_rl_compat.execution.Baseline."
            )
        name = each.entry()["name"]
        if not re.fullmatch(r"[^\W\d]\w*", name) or name in (*names, *_TAKEN_NAMES) or name.endswith("_net"):
            raise InputError(f"baselines: the name {name!r} is taken, or is not one word. Give it another name.")
        names.append(name)
    return baselines


def fit_baselines(agent: BaseAgent, train: OrderList, valid: OrderList) -> list[Baseline]:
    """The built-in baselines and the config's own, ready to be judged."""
    baselines = _all_baselines(agent)
    _fit(baselines, agent, train, valid)
    return baselines


def try_own_baselines(agent: BaseAgent) -> None:
    """Fit the config's own baselines, and run them on the validation orders. Raises InputError for one that fails."""
    _all_baselines(agent)
    if agent.baselines:
        valid = agent.orders("valid")
        _fit(agent.baselines, agent, agent.orders("train"), valid)
        for batch in agent.loader.batches(valid):
            for each in agent.baselines:
                _run_baseline(each, batch)


def _run_baseline(baseline: Baseline, batch: OrderBatch) -> OrderBatch:
    with naming_baseline_in_errors(type(baseline).__name__):
        return run(batch.restarted(), baseline.decider())


def _fit(baselines: list[Baseline], agent: BaseAgent, train: OrderList, valid: OrderList) -> None:
    most = max(BARS_TO_FIT_ON // agent.loader.load([valid[0]]).orders.bars.item(), 2)
    training = OrderLoader(agent.simulator).load(sample(train, most))  # The policy is not run there: no features.
    validation = agent.loader.load(sample(valid, most))
    data = TuningData(training, validation, agent.decider, agent.parts["action_interpreter"])
    for each in baselines:
        with naming_baseline_in_errors(type(each).__name__) if each in agent.baselines else contextlib.nullcontext():
            each.fit(data)


def score_table(agent: BaseAgent, orders: OrderList, baselines: list[Baseline], clock_shift: int) -> pd.DataFrame:
    """A row for each order, with the figures of the policy and the baselines: a run's valid.csv or test.csv."""
    tables = []
    for batch in agent.loader.batches(orders):
        figures, others = _figures(agent, batch, baselines)
        steps = metrics.shares_by_step(batch)
        columns = {**figures, **_windows(batch, agent.bar_size, clock_shift), **metrics.order_sizes(batch)}
        columns["moved"] = np.abs(steps - metrics.shares_by_step(others["static"])).sum(axis=1) / 2
        columns.update({f"step_{number}": shares for number, shares in enumerate(steps.round(6).T, 1)})
        tables.append(pd.DataFrame(columns))
    table = pd.concat(tables, ignore_index=True)
    return table.fillna(dict.fromkeys(table.filter(regex="^step_"), 0.0))  # a short day has fewer steps


def examples(agent: BaseAgent, orders: OrderList, table: pd.DataFrame, clock_shift: int) -> list[dict[str, Any]]:
    """The orders of a `score_table` that a report draws, bar by bar."""
    ranking = np.argsort((table["score"] - table["twap_score"]).to_numpy(), kind="stable")
    labels = {int(ranking[round(rank * (len(ranking) - 1))]): label for label, rank in EXAMPLES.items()}
    batch = agent.loader.load([orders[index] for index in labels])
    figures, others = _figures(agent, batch, [Twap()])
    found = pd.DataFrame({"label": list(labels.values()), **figures}).to_dict("records")
    for row, (example, bars) in enumerate(zip(found, map(slice, batch.orders.first, batch.orders.stop))):
        times = pd.DatetimeIndex(batch.orders.times[row, bars].astype("M8[ns]")) - pd.Timedelta(clock_shift, "min")
        example["times"] = list(times.strftime("%H:%M"))
        example["prices"] = [float(f"{price:.7g}") for price in batch.orders.price[row, bars]]
        for name, each in (("policy", batch), ("twap", others["twap"])):
            example[name] = each.filled_shares()[row, bars].round(6).tolist()
    return list(found)


def _figures(
    agent: BaseAgent, batch: OrderBatch, baselines: list[Baseline]
) -> tuple[dict[str, object], dict[str, OrderBatch]]:
    """Run the policy and the baselines. Returns the columns of their figures, and each baseline's finished batch."""
    orders, order_metrics = batch.orders, metrics.OrderMetrics(batch.orders)
    figures: dict[str, object] = {
        "date": orders.times[:, 0].astype("M8[ns]").astype("M8[D]").astype(str),
        "symbol": orders.symbol,
        "direction": np.where(orders.buying, "buy", "sell"),
        "amount": orders.amount,
        **order_metrics.figures(run_policy(batch, agent.decider())),
    }
    others = {each.entry()["name"]: _run_baseline(each, batch) for each in baselines}
    for name, other in others.items():
        figures.update({f"{name}_{figure}": values for figure, values in order_metrics.figures(other).items()})
    return figures, others


def _windows(batch: OrderBatch, bar_size: int, clock_shift: int) -> dict[str, list[str]]:
    """The columns ``start`` and ``end``: each order's window on the real clock."""
    orders, rows = batch.orders, np.arange(len(batch.orders))
    times = (orders.times[rows, bar] % DAY_NANOSECONDS for bar in (orders.first, orders.stop - 1))
    first, last = (time // (60 * 10**9) - clock_shift for time in times)
    sessions = list(zip(first.tolist(), (last + bar_size).tolist()))
    texts = {session: hours_text([session]).split("-") for session in set(sessions)}
    return {"start": [texts[each][0] for each in sessions], "end": [texts[each][1] for each in sessions]}
