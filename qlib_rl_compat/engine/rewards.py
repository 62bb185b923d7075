"""Qlib's rewards on arrays."""

from __future__ import annotations

import numpy as np
from qlib.rl.order_execution.reward import PAPenaltyReward, PPOReward
from qlib.rl.reward import RewardCombination

from qlib_rl_compat.engine.book import DUST
from qlib_rl_compat.engine.protocol import StandIn, array_method
from qlib_rl_compat.engine.states import States


def concentration(shares: np.ndarray, in_step: np.ndarray) -> np.ndarray:
    """What ``PAPenaltyReward`` penalises: the squares of the order's shares in the step's bars."""
    return np.asarray(((shares * in_step) ** 2).sum(axis=1))


def verdict(ratio: np.ndarray) -> np.ndarray:
    """``PPOReward`` for a price that is `ratio` times as good as TWAP."""
    return np.where(ratio < 1.0, -1.0, np.where(ratio < 1.1, 0.0, 1.0))


class ArrayPAPenaltyReward(StandIn, PAPenaltyReward):
    """Qlib's class with ``on_arrays``, for a subclass to build on."""

    def on_arrays(self, states: States) -> np.ndarray:
        step, amount = states.last_step, states.amount
        pa = step["pa"] * step["amount"] / amount
        in_step = states.bars(states.previous_tick, states.tick)
        penalty = -self.penalty * concentration(states.dealt / amount[:, None], in_step)
        states.log("reward/pa", pa)
        states.log("reward/penalty", penalty)
        return np.asarray((pa + penalty) * self.scale)


class ArrayPPOReward(StandIn, PPOReward):
    """Qlib's class with ``on_arrays``, for a subclass to build on."""

    def on_arrays(self, states: States) -> np.ndarray:
        book, orders, paid = states.book, states.book.orders, np.zeros(len(states))
        # Order by order: a tie with TWAP is decided by the last bit, so the sums must be Qlib's.
        for index in np.flatnonzero((states.cur_step == self.max_step - 1) | (states.position < DUST)):
            row = states.rows[index]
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


class ArrayRewardCombination(StandIn, RewardCombination):
    """Qlib's class with ``on_arrays``."""

    def fits_arrays(self) -> bool:
        return all(array_method(part, "reward") for part, _ in self.rewards.values())

    def on_arrays(self, states: States) -> np.ndarray:
        total = np.zeros(len(states))
        for name, (part, weight) in self.rewards.items():
            method = array_method(part, "reward")
            if method is None:
                raise ValueError(f"{type(part).__name__} has no on_arrays, so its combination cannot have one.")
            weighted = method(states) * weight
            total += weighted
            states.log(name, weighted)
        return total
