"""The reward for the step just taken, for many orders at once."""

from __future__ import annotations

from typing import Callable, Dict

import numpy as np
from qlib.rl.order_execution.reward import PAPenaltyReward, PPOReward
from qlib.rl.reward import Reward, RewardCombination

from qlib_rl_compat.engine.book import DUST, Book
from qlib_rl_compat.engine.costs import BASIS_POINTS
from qlib_rl_compat.engine.net_rewards import NetPAReward, NetPPOReward, advantage_gained, verdict
from qlib_rl_compat.engine.orders import between

Logs = Dict[str, np.ndarray]


def pay(reward: Reward | None, book: Book, rows: np.ndarray, logs: Logs) -> np.ndarray:
    """Each order's reward. What the reward logs is added to `logs`."""
    return np.zeros(len(rows)) if reward is None else PAYERS[type(reward)](reward, book, rows, logs)


def _log(logs: Logs, name: str, values: np.ndarray) -> None:
    """Two parts of a combination may log the same name."""
    names = (name, *(f"{name}/{number}" for number in range(2, len(logs) + 3)))
    logs[next(each for each in names if each not in logs)] = values


def _concentration(book: Book, rows: np.ndarray) -> np.ndarray:
    in_step = between(book.previous_tick[rows], book.tick[rows], book.dealt.shape[1])
    return np.asarray(((book.dealt[rows] * in_step / book.orders.amount[rows, None]) ** 2).sum(axis=1))


def _penalised(reward: PAPenaltyReward, book: Book, rows: np.ndarray, logs: Logs) -> np.ndarray:
    asked = book.asked[rows, book.steps[rows] - 1]
    pa = book.metrics(rows, book.previous_tick[rows])["pa"] * asked / book.orders.amount[rows]
    penalty = -reward.penalty * _concentration(book, rows)
    _log(logs, "reward/pa", pa)
    _log(logs, "reward/penalty", penalty)
    return np.asarray((pa + penalty) * reward.scale)


def _against_twap(reward: PPOReward, book: Book, rows: np.ndarray, logs: Logs) -> np.ndarray:
    orders, paid = book.orders, np.zeros(len(rows))
    # Order by order: a tie with TWAP is decided by the last bit, so the sums must be Qlib's.
    for index in np.flatnonzero((book.steps[rows] == reward.max_step - 1) | (book.position[rows] < DUST)):
        row = rows[index]
        day: np.ndarray = orders.price[row, : orders.bars[row]].astype(
            np.float32 if orders.float32_price[row] else np.float64
        )
        twap = float(np.nansum(day) / day.dtype.type(np.count_nonzero(~np.isnan(day))))
        bars = slice(orders.first[row], book.tick[row])
        dealt = book.dealt[row, bars]
        price = float((day[bars] * dealt).sum() / dealt.sum() if dealt.any() else day[bars].mean())
        better, worse = (twap, price) if orders.buying[row] else (price, twap)
        paid[index] = verdict(np.asarray(better / worse if worse else 1.0))
    return paid


def _net(reward: NetPAReward, book: Book, rows: np.ndarray, logs: Logs) -> np.ndarray:
    orders, ended, before = book.orders, book.done(rows), book.previous_tick[rows]
    width = book.dealt.shape[1]
    price = np.where(between(orders.first[rows], orders.stop[rows], width), orders.price[rows], np.nan)
    shares = book.dealt[rows] / orders.amount[rows, None]
    pa = advantage_gained(price, shares, orders.buying[rows], before, np.where(ended, width, book.tick[rows]), ended)
    step = book.metrics(rows, before)
    cost = -(step["ffr"] * step["cost_bp"] + step["penalty_bp"])
    penalty = -reward.penalty * _concentration(book, rows)
    for name, values in (("pa", pa), ("cost", cost), ("penalty", penalty)):
        _log(logs, f"reward/{name}", values)
    return np.asarray((reward.price_weight * pa + cost + penalty) * reward.scale)


def _net_against_twap(reward: NetPPOReward, book: Book, rows: np.ndarray, logs: Logs) -> np.ndarray:
    figure = book.metrics(rows)["pa" if book.rules.costs is None else "net_pa"]
    return np.where(book.done(rows), verdict(1 + figure / BASIS_POINTS), 0.0)


def _combined(reward: RewardCombination, book: Book, rows: np.ndarray, logs: Logs) -> np.ndarray:
    total = np.zeros(len(rows))
    for name, (part, weight) in reward.rewards.items():
        weighted = pay(part, book, rows, logs) * weight
        total += weighted
        _log(logs, name, weighted)
    return total


PAYERS: dict[type, Callable[..., np.ndarray]] = {
    PAPenaltyReward: _penalised,
    PPOReward: _against_twap,
    NetPAReward: _net,
    NetPPOReward: _net_against_twap,
    RewardCombination: _combined,
}
