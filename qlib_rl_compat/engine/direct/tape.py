"""Orders recorded as tensors, on which the engine's formulas give a score with a gradient."""

from __future__ import annotations

import dataclasses
from typing import Iterable, NamedTuple, Sequence

import numpy as np
import torch

from qlib_rl_compat.engine import objectives
from qlib_rl_compat.engine.arrays import between
from qlib_rl_compat.engine.book import Book, Rules
from qlib_rl_compat.engine.costs import Costs
from qlib_rl_compat.engine.days import DAY_NANOSECONDS
from qlib_rl_compat.engine.direct.policy import KEYS
from qlib_rl_compat.engine.fills import fills
from qlib_rl_compat.engine.parts import Parts
from qlib_rl_compat.engine.rollout import run
from qlib_rl_compat.engine.states import States

_STAKES = [field.name for field in dataclasses.fields(objectives.Stakes)]
_BEYOND_ANY_FILL = 2.0  # of the order: stands for no limit, which as infinity would spoil the gradient
_SMALLEST_FILL = 1e-9  # of the order: the impact of a smaller one has no gradient that float32 can hold


class Outcome(NamedTuple):
    """How each order of a tape ended, in basis points."""

    score: torch.Tensor
    price: torch.Tensor
    """The part of the score that the prices gave."""


class Tape:
    """A batch of orders as tensors: their observations, and all that their score depends on.

    Amounts are shares of the order. Observations are shaped (order, step of the day, ...). Lots are not kept to.
    """

    def __init__(self, tensors: dict[str, torch.Tensor], rules: Rules) -> None:
        self.tensors, self.rules = tensors, rules

    def __len__(self) -> int:
        return len(self.tensors["day"])

    @classmethod
    def of(cls, books: Iterable[Book], parts: Parts, device: torch.device) -> Tape:
        """Record the books' orders, with the observations that they meet under VWAP."""
        recorded = []
        for book in books:
            rules = dataclasses.replace(book.rules, lot_size=None)
            recorded.append(_record(book if rules == book.rules else Book(book.orders, rules), parts))
        joined = {name: _joined([each.pop(name) for each in recorded]) for name in list(recorded[0])}
        return cls({name: torch.as_tensor(values, device=device) for name, values in joined.items()}, rules)

    def take(self, rows: torch.Tensor) -> Tape:
        """A copy of these orders."""
        return Tape({name: values[rows] for name, values in self.tensors.items()}, self.rules)

    def play(self, shares: torch.Tensor) -> Outcome:
        """In each step, each order trades its share of what is left."""
        given, size = self.tensors, self.rules.bars_per_step
        position, dealt = torch.ones_like(shares[:, 0]), []
        by_step = (given[name].split(size, 1) for name in ("even_split", "caps", "closing"))
        for share, even_split, caps, closing in zip(shares.unbind(1), *by_step):
            dealt.append(fills((share * position)[:, None] * even_split, position, caps, closing))
            position = (position - dealt[-1].sum(1)).clamp(min=0)
        filled = torch.cat(dealt, 1)
        filled = filled * (filled > _SMALLEST_FILL)
        costs = self.rules.costs or Costs(impact=0)
        cost_bp = costs.of_fills(filled, given["volume"], given["volatility"], given["fixed_bp"])
        stakes = objectives.Stakes(*(given[name] for name in _STAKES))
        price = stakes.price(filled)
        return Outcome(objectives.score(price, filled, cost_bp, given["penalty_bp"], stakes.risk(filled)), price)


def _record(book: Book, parts: Parts) -> dict[str, np.ndarray]:
    orders, size = book.orders, book.rules.bars_per_step
    count, width = orders.price.shape
    steps, rows, amount = -(-width // size), np.arange(count), orders.amount[:, None]
    window = between(orders.first, orders.stop, width)
    bars_in_step = np.add.reduceat(window, np.arange(0, width, size), axis=1, dtype=int).repeat(size, axis=1)[:, :width]
    numbers = {
        "even_split": window / np.maximum(bars_in_step, 1),
        "caps": np.where(window, np.minimum(book.caps / amount, _BEYOND_ANY_FILL), 0.0),
        "volume": np.where(book.rules.costs is None, 1.0, np.nan_to_num(orders.volume) / amount),
        "volatility": orders.from_history("volatility"),
        "fixed_bp": book.fixed_bp,
        "penalty_bp": book.penalty_bp,
        **vars(book.stakes(rows)),
    }
    recorded = {name: values.astype(np.float32) for name, values in numbers.items()}
    recorded["closing"] = np.arange(width) == orders.stop[:, None] - 1
    recorded["day"] = orders.times[:, 0] // DAY_NANOSECONDS
    recorded["is_observed"] = np.zeros((count, steps), bool)

    def observe(states: States) -> np.ndarray:
        seen, at = parts.observe(book, states.rows), (states.rows, states.tick // size)
        for key in KEYS:
            recorded.setdefault(key, np.zeros((count, steps, *seen[key].shape[1:]), np.float32))[at] = seen[key]
        recorded["is_observed"][at] = True
        return parts.amounts(book, states.rows, seen["vwap_share"])

    run(book, observe)
    return recorded


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """The arrays one below another, padded with zeros, since batches differ in width if their days do."""
    shape = np.max([each.shape for each in arrays], axis=0)
    return np.concatenate(
        [np.pad(each, [(0, 0), *((0, more) for more in (shape - each.shape)[1:])]) for each in arrays]
    )
